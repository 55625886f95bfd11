package plan

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/config"
)

// The ports that no key changes.
const (
	// EtcdPeerPort is where the members of embedded etcd reach each other.
	EtcdPeerPort = 2380
	// EtcdMetricsPort is used under etcd-expose-metrics.
	EtcdMetricsPort = 2381
	// ReturnPathPort and ReturnPathVNI are those of ReturnPathDevice.
	ReturnPathPort, ReturnPathVNI = 8473, 83
	// GossipPort is where nodes agree on who announces a floating address.
	GossipPort = 8474
)

// Listeners are the TCP ports of the node's programs, or 0 for one that does not run. APIProxy is on loopback only.
type Listeners struct{ API, Etcd, Kubelet, APIProxy, Metrics uint16 }

// Callers says who must be able to reach a port.
type Callers int

// The kinds of callers.
const (
	AllNodes Callers = iota
	OtherServers
	// PodNetwork reaches the port inside its encryption, so the host's firewall need not be opened.
	PodNetwork
	// Monitoring is no node.
	Monitoring
	// ThisHost reaches the port on loopback.
	ThisHost
)

// Port is one on which a node serves other nodes.
type Port struct {
	Number   uint16
	Protocol corev1.Protocol
	// Purpose is a word or two, and Holder the name of what listens.
	Purpose, Holder string
	Callers         Callers
}

func (p Port) String() string {
	return fmt.Sprintf("%d/%s", p.Number, strings.ToLower(string(p.Protocol)))
}

// Ports lists those of a node with this plan.
func (p Plan) Ports() []Port {
	const tcp, udp = corev1.ProtocolTCP, corev1.ProtocolUDP
	ports := []Port{
		{p.Listeners.API, tcp, "API", "the API", AllNodes},
		{p.Listeners.Etcd, tcp, "etcd", "embedded etcd", OtherServers},
		{p.Listeners.Kubelet, tcp, "kubelet", "the kubelet", AllNodes},
	}
	for _, number := range slices.Concat(p.Overlay.Ports()) {
		ports = append(ports, Port{number, udp, "pod network", "the pod network", AllNodes})
	}
	if p.Balances() {
		returnPath := Port{ReturnPathPort, udp, "load balancer", "the load balancer's return path", PodNetwork}
		if p.Overlay.Backend == config.BackendVXLAN || p.Overlay.Backend == config.BackendHostGW {
			returnPath.Callers = AllNodes
		}
		ports = append(ports, returnPath)
	}
	if slices.ContainsFunc(p.Cluster.Pools(), config.Pool.OnLink) && p.Cluster.Enabled(config.ServiceLB) {
		for _, protocol := range []corev1.Protocol{tcp, udp} {
			ports = append(ports, Port{GossipPort, protocol, "floating addresses", "the gossip about floating addresses", AllNodes})
		}
	}
	return slices.DeleteFunc(ports, func(port Port) bool { return port.Number == 0 })
}

// Reserved adds to Ports all others of skerry's and Kubernetes's programs. No Service or pod is given any.
func (p Plan) Reserved() []Port {
	ports := p.Ports()
	add := func(runs bool, number uint16, holder string, callers Callers) {
		if runs && number != 0 {
			ports = append(ports, Port{Number: number, Protocol: corev1.ProtocolTCP, Holder: holder, Callers: callers})
		}
	}
	node, server := p.Listeners.Kubelet != 0, p.Listeners.API != 0
	add(true, p.Listeners.Metrics, "skerry's metrics", Monitoring)
	add(p.Listeners.Etcd != 0, EtcdMetricsPort, "etcd's metrics", Monitoring)
	add(true, p.Listeners.APIProxy, "the node's API proxy", ThisHost)
	add(node, 10010, "containerd", ThisHost)
	add(node, 10248, "the kubelet", ThisHost)
	add(node, 10249, "kube-proxy", ThisHost)
	add(node, 10256, "kube-proxy", ThisHost)
	add(server, 10257, "the controller manager", ThisHost)
	add(server, 10259, "the scheduler", ThisHost)
	return ports
}

// Balances reports whether the load balancer has rules in the node's kernel.
func (p Plan) Balances() bool { return p.RunsBalancer() && p.Firewall.NFTables }

// RunsBalancer reports whether the node's part of the load balancer has work: Services of that type, or the endpoints of
// other sites.
func (p Plan) RunsBalancer() bool {
	return p.Cluster.Enabled(config.ServiceLB) ||
		p.Firewall.NFTables && (p.Overlay.Backend == config.BackendWireGuard || p.Cluster.FlannelExternalIP)
}
