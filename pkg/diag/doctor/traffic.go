package doctor

import (
	"skerry/pkg/network/ruleset"
	"skerry/pkg/network/servicelb/model"
)

func (e exam) site() ruleset.Node { return ruleset.Node{Plan: e.Plan, Nodes: e.Nodes, Facts: e.facts} }

func (e exam) podTraffic() []ruleset.Packet {
	if !e.networked() {
		return nil
	}
	node := e.site()
	if !e.changedHost() { // There are no routes to peers yet.
		node.Nodes = nil
	}
	return node.PodTraffic()
}

// published is a port that the load balancer serves to other machines.
type published struct {
	model.Socket
	model.Target
}

// publishedPorts leaves out addresses that the host lacks: a NAT's arrive at its own.
func (e exam) publishedPorts() (ports []published) {
	for _, f := range e.Balancer.Frontends {
		if _, held := e.facts.InterfaceWith(f.Addr); held && f.Outside != "" && f.Addr.IsGlobalUnicast() {
			ports = append(ports, published{f.Socket, e.Balancer.Targets[f.Outside]})
		}
	}
	return ports
}

// balanced returns a client's packet as the load balancer sends it on to the first endpoint.
func (p published) balanced(packet ruleset.Packet) (ruleset.Packet, bool) {
	if len(p.Endpoints) == 0 {
		return packet, false
	}
	return packet.Balanced(p.Endpoints[0]), true
}
