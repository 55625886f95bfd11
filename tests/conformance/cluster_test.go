package conformance

import (
	"fmt"
	"strings"
	"testing"

	"skerry/tests/lab"
)

const (
	registryPort = 5000
	kubeconfig   = "/etc/kubeconfig"
	kubectl      = "/usr/local/bin/kubectl"
)

// startCluster returns a host on the nodes' LAN that holds their images and may administer them.
func startCluster(t *testing.T, f families) *lab.Host {
	l := lab.New(t)
	home := l.LAN(t, f.lan...)
	router := l.Router(t, "router", home, l.LAN(t, "203.0.113.0/24", "2001:db8::/64"), lab.PortPreservingNAT)
	router.ServeDNS(t, home.Gateway()[0], nil)
	server, agent, client := l.Host(t, "server", home), l.Host(t, "agent", home), l.Host(t, "client", home)

	client.Handle(t, registryPort, nil, lab.NewShelf(images(t)))
	for _, node := range []*lab.Host{server, agent} {
		node.WriteFile(t, "/etc/skerry/registries.yaml",
			fmt.Sprintf("mirrors:\n  registry.k8s.io:\n    endpoint: [%q]\n", "http://"+client.Addrs().At(registryPort)))
	}
	// Traefik's chart is on the internet, which the lab is not.
	cluster := lab.StartServer(t, server, lab.Options{Config: f.config + "disable: traefik\n"})
	cluster.Join(t, agent, lab.Options{})
	cluster.WaitReady(t)
	cluster.Kubectl(t, "rollout", "status", "--namespace=kube-system", "deployment/coredns")

	client.WriteFile(t, kubeconfig, strings.Replace(server.ReadFile(t, lab.Kubeconfig), cluster.Config.Host, cluster.URL, 1))
	client.Run(t, "ln -sf skerry "+kubectl)
	return client
}
