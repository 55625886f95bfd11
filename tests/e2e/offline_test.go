package e2e

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"skerry/tests/lab"
)

// mustServeItself checks a pod's Service, the cluster's DNS and the path from a pod to the API.
func mustServeItself(t *testing.T, server *lab.Node, pod *lab.Pod, service *corev1.Service) {
	t.Helper()
	lab.Reach(t, server, "tcp", lab.ParseAddrs(service.Spec.ClusterIP).At(80))
	lab.Eventually(t, "a pod to find and reach the API", func() error {
		_, err := pod.Exec("sh", "-c", "nc -w 2 kubernetes.default.svc.cluster.local 443 </dev/null")
		return err
	})
}

// bootWithoutALink takes a server through a start with no link, and then gives it one.
func bootWithoutALink(t *testing.T, subnet, config string, firstStart, renumber bool) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN(t, subnet)
	host := l.Host(t, "server", lan)
	nic := host.NICs[0]
	if firstStart {
		nic.Delete(t)
	}
	cluster := lab.StartServer(t, host, lab.Options{Config: strings.ReplaceAll(config, "ADDRESS", host.IP().String())})
	cluster.WaitReady(t)
	server, ns := cluster.Server, cluster.Namespace(t)
	service := ns.Service(t, "web", corev1.ServiceTypeClusterIP, 80)
	web := ns.Pod(t, "web", server)
	if !firstStart {
		server.Reboot(t)
		nic.Delete(t)
		server.Up(t)
		server.WaitStarted(t)
	}
	mustMention(t, server.Skerry.Output(), "no other machine can reach; connect the host")
	mustServeItself(t, server, web, service)
	pid := server.PID(t, "probe serve")

	if renumber {
		nic.Addrs = lan.Allocate()
	}
	nic.Create(t)
	server.Skerry.WaitFor(t, "cleared: ")
	cluster.WaitNode(t, "server", "take the host's address", func(node *corev1.Node) error {
		addresses := node.Status.Addresses
		return lab.Expect(len(addresses) > 0 && addresses[0].Address == host.IP().String(), "it has %v", addresses)
	})
	server.Run(t, "test ! -e /sys/class/net/skerry-standin")
	mustServeItself(t, server, web, service)
	if now := server.PID(t, "probe serve"); now != pid {
		t.Error("the pod was restarted")
	}
	cluster.URL = "https://" + host.Addrs().At(6443)
	agent := cluster.Join(t, l.Host(t, "agent", lan), lab.Options{})
	agent.WaitStarted(t)
	lab.Reach(t, agent, "tcp", lab.ParseAddrs(service.Spec.ClusterIP).At(80))
}

func TestAServerBootsWithoutALink(t *testing.T) {
	bootWithoutALink(t, "192.168.1.0/24", "", false, true)
}

func TestRecoveryFromABootWithoutALink(t *testing.T) {
	longRecoveryTest(t)
	t.Run("at its first start", func(t *testing.T) { bootWithoutALink(t, "192.168.1.0/24", "", true, false) })
	t.Run("on IPv6 and etcd", func(t *testing.T) {
		bootWithoutALink(t, "2001:db8:1::/64", "cluster-init: true", false, true)
	})
	t.Run("with its address configured", func(t *testing.T) {
		const config = "node-ip: ADDRESS\nbind-address: ADDRESS\nflannel-backend: host-gw"
		bootWithoutALink(t, "192.168.1.0/24", config, false, false)
	})
}
