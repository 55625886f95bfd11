package main

import (
	"fmt"
	"net/netip"

	corev1 "k8s.io/api/core/v1"

	"skerry/tests/lab"
)

func showSites(t lab.T) *lab.Node {
	step("Making an internet with a VPS and a visitor, and a home behind a NAT with a machine and a laptop")
	l := openLab(t)
	internet, lan := l.LAN(t, "203.0.113.0/24"), l.LAN(t, "192.168.1.0/24")
	vps, visitor := l.Host(t, "vps", internet), l.Host(t, "visitor", internet)
	router := l.Router(t, "router", lan, internet, lab.PortRandomisingNAT)
	machine, laptop := l.Host(t, "home", lan), l.Host(t, "laptop", lan)

	step("Starting skerry server on the VPS, " + vps.IP().String())
	cluster := lab.StartServer(t, vps, lab.Options{Config: "flannel-backend: wireguard-native\nnode-site: cloud\ndisable: traefik"})
	step("Starting skerry agent at home, " + machine.IP().String())
	home := cluster.Join(t, machine, lab.Options{Config: "node-site: home"})
	cluster.WaitReady(t)

	step("Deploying a web server at home, behind a LoadBalancer Service on port 80")
	ns := cluster.Namespace(t)
	ns.Service(t, "web", corev1.ServiceTypeLoadBalancer, 80)
	ns.Pod(t, "web", home)
	fmt.Printf("\n%s\n", cluster.Kubectl(t, "get", "nodes", "--label-columns", corev1.LabelTopologyZone))
	call := func(name string, client *lab.Host, target netip.Addr) {
		seen := lab.Reach(t, client, "tcp", lab.At(target, 80)).Client
		fmt.Printf("        %s, %s, calls http://%s, and the pod sees %s\n", name, client.IP(), target, seen)
		if seen != client.IP() {
			t.Fatalf("the pod did not see the client's own address")
		}
	}
	call("The visitor", visitor, vps.IP())
	call("The laptop", laptop, home.IP())
	home.AwaitCached(t, "web")

	step("Cutting the home's line, and then its power")
	router.NICs[0].Unplug(t)
	home.Reboot(t)
	home.Up(t)
	call("The laptop", laptop, home.IP())

	step("Bringing the line back")
	router.NICs[0].Plug(t)
	call("The visitor", visitor, vps.IP())
	return cluster.Server
}
