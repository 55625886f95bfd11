package firewall

import "skerry/pkg/network/plan"

// PeerPort is a port of a node that other nodes must reach.
type PeerPort struct {
	Number            uint16
	Protocol, Purpose string
}

// PeerPorts lists those of a node with this plan. apiPort is 0 on an agent.
func PeerPorts(p plan.Plan, apiPort uint16) []PeerPort {
	in := inputs{plan: p, apiPort: apiPort}
	var ports []PeerPort
	for _, port := range peerPorts(in, desiredState(in)) {
		ports = append(ports, PeerPort{Number: port.number, Protocol: port.protocol, Purpose: port.purpose})
	}
	return ports
}
