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
	// ReturnPathPort is that of ReturnPathDevice.
	ReturnPathPort = 8473
	// GossipPort is where nodes agree on who announces a floating address.
	GossipPort = 8474
)

// Listeners are the TCP ports of the node's programs, or 0 for one that does not run. APIProxy is on loopback only.
type Listeners struct{ API, Etcd, Kubelet, APIProxy uint16 }

// Callers says who must be able to reach a port.
type Callers int

// The kinds of callers.
const (
	AllNodes Callers = iota
	OtherServers
	// PodNetwork reaches the port inside its encryption, so the host's firewall need not be opened.
	PodNetwork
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
	if len(p.Cluster.ServiceLBPool) > 0 && p.Cluster.Enabled(config.ServiceLB) {
		for _, protocol := range []corev1.Protocol{tcp, udp} {
			ports = append(ports, Port{GossipPort, protocol, "floating addresses", "the gossip about floating addresses", AllNodes})
		}
	}
	return slices.DeleteFunc(ports, func(port Port) bool { return port.Number == 0 })
}

// Balances reports whether the load balancer has rules in the node's kernel.
func (p Plan) Balances() bool { return p.RunsBalancer() && p.Firewall.NFTables }

// RunsBalancer reports whether the node's part of the load balancer has work: Services of that type, or the endpoints of
// other sites.
func (p Plan) RunsBalancer() bool {
	return p.Cluster.Enabled(config.ServiceLB) ||
		p.Firewall.NFTables && (p.Overlay.Backend == config.BackendWireGuard || p.Cluster.FlannelExternalIP)
}
