package firewall

import (
	"fmt"
	"slices"

	"skerry/pkg/config"
	"skerry/pkg/network/plan"
)

// PeerPort is a port of a node that other nodes must reach.
type PeerPort struct {
	Number            uint16
	Protocol, Purpose string
	// ServersOnly is true of a port that no agent calls.
	ServersOnly bool
}

func (p PeerPort) String() string { return fmt.Sprintf("%d/%s", p.Number, p.Protocol) }

// PeerPorts lists those of a node with this plan.
func PeerPorts(p plan.Plan) []PeerPort {
	ports := []PeerPort{
		{Number: p.Listeners.API, Protocol: "tcp", Purpose: "API"},
		{Number: p.Listeners.Etcd, Protocol: "tcp", Purpose: "etcd", ServersOnly: true},
		{Number: p.Listeners.Kubelet, Protocol: "tcp", Purpose: "kubelet"},
	}
	add := func(number uint16, protocol, purpose string) {
		ports = append(ports, PeerPort{Number: number, Protocol: protocol, Purpose: purpose})
	}
	for _, port := range slices.Concat(p.Overlay.Ports()) {
		add(port, "udp", "pod network")
	}
	// An encrypted pod network carries the load balancer's traffic inside it.
	if backend := p.Overlay.Backend; balances(p) && (backend == config.BackendVXLAN || backend == config.BackendHostGW) {
		add(balancerPort, "udp", "load balancer")
	}
	if len(p.Cluster.ServiceLBPool) > 0 && p.Cluster.Enabled(config.ServiceLB) {
		add(gossipPort, "tcp", "floating addresses")
		add(gossipPort, "udp", "floating addresses")
	}
	return slices.DeleteFunc(ports, func(port PeerPort) bool { return port.Number == 0 })
}
