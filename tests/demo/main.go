// Command demo shows, on a cluster in the lab, that a pod behind the load balancer sees each
// client's own address. `make demo` runs it.
package main

import (
	"flag"
	"fmt"
	"net/netip"
	"os"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skerry/tests/lab"
)

func main() {
	keep := flag.Bool("keep", false, "leave the cluster up")
	detached := flag.Bool("detached", false, "be the process that -keep leaves behind")
	sites := flag.Bool("sites", false, "show a home behind a VPS")
	flag.Parse()
	if *keep {
		os.Exit(detach(*sites))
	}
	c := newConsole(*detached)
	demonstrate := showClients
	if *sites {
		demonstrate = showSites
	}
	server := demonstrate(c)
	if *detached {
		sudo := ""
		if os.Getenv("SUDO_UID") != "" {
			sudo = "sudo "
		}
		fmt.Printf("\nThe cluster is still up. To use kubectl on it:\n  %snsenter -a -t %d skerry kubectl get pods -A -o wide\n", sudo, server.InitPID())
		fmt.Printf("To end it and remove everything:\n  %skill %d\n", sudo, os.Getpid())
		c.linger()
	}
	c.exit(0)
}

var start = time.Now()

func step(text string) { fmt.Printf("[%4.1fs] %s\n", time.Since(start).Seconds(), text) }

func openLab(t lab.T) *lab.Lab {
	l := lab.Open(t)
	t.Cleanup(func() {
		if err := l.Close(); err != nil {
			fmt.Println("Removing the lab:", err)
			return
		}
		fmt.Println("\nEverything is removed.")
	})
	l.KeepLogsOnFailure(t)
	return l
}

func showClients(t lab.T) *lab.Node {
	step("Making a LAN, a VPN and four hosts, each in a network namespace of its own")
	l := openLab(t)
	lan, vpn := l.LAN(t, "192.168.1.0/24"), l.VPN(t, "vpn0", "100.64.0.0/10")
	serverHost, agentHost := l.Host(t, "server", lan), l.Host(t, "agent", lan)
	lanClient, vpnClient := l.Host(t, "lan-client", lan), l.Host(t, "vpn-client")
	agentOnVPN, clientOnVPN := vpn.Join(t, agentHost)[0], vpn.Join(t, vpnClient)[0]

	step("Starting skerry server on " + serverHost.IP().String())
	cluster := lab.StartServer(t, serverHost, lab.Options{})
	step("Starting skerry agent on " + agentHost.IP().String())
	agent := cluster.Join(t, agentHost, lab.Options{})
	cluster.WaitReady(t)

	step("Deploying a web server on the agent, behind a LoadBalancer Service on port 80")
	ns := cluster.Namespace(t)
	ns.Service(t, "web", corev1.ServiceTypeLoadBalancer, 80)
	ns.Pod(t, "web", agent)
	ns.WaitService(t, "web", "get both nodes' addresses", func(service *corev1.Service) error {
		return lab.Expect(len(service.Status.LoadBalancer.Ingress) == 2, "it has %v", service.Status.LoadBalancer.Ingress)
	})
	fmt.Printf("\n%s\n", cluster.Kubectl(t, "get", "service", "--namespace", ns.Name))

	const row = "%-17v %-15v %-22v %v\n"
	fmt.Printf(row, "CLIENT", "ITS ADDRESS", "IT CALLED", "THE POD SAW")
	for _, client := range []struct {
		name        string
		host        *lab.Host
		own, target netip.Addr
	}{
		{"on the LAN", lanClient, lanClient.IP(), agent.IP()},
		{"on the VPN", vpnClient, clientOnVPN, agentOnVPN},
		{"the node itself", agent.Host, agent.IP(), agent.IP()},
	} {
		seen := lab.Reach(t, client.host, "tcp", lab.At(client.target, 80)).Client
		fmt.Printf(row, client.name, client.own, "http://"+client.target.String(), seen)
		if seen != client.own {
			t.Fatalf("the pod did not see the client's own address")
		}
	}
	return cluster.Server
}
