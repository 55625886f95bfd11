package doctor

import (
	"net/netip"
	"slices"

	"skerry/pkg/config"
	"skerry/pkg/network/host"
	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/plan"
	"skerry/pkg/network/ruleset"
	"skerry/pkg/network/servicelb/model"
)

// stranger returns an address that stands for any client on the internet. Nothing is sent there.
func stranger(like netip.Addr) netip.Addr {
	if like.Is4() {
		return netip.MustParseAddr("198.51.100.254")
	}
	return netip.MustParseAddr("2001:db8:ffff::fe")
}

// neighbour returns an address that another machine on the link of own could have.
func (e exam) neighbour(own netip.Addr) (netip.Addr, bool) {
	device, _ := e.facts.InterfaceWith(own)
	for _, addr := range device.Addrs {
		if addr.Prefix.Addr() != own {
			continue
		}
		for other := addr.Prefix.Masked().Addr().Next(); addr.Prefix.Contains(other); other = other.Next() {
			if _, held := e.facts.InterfaceWith(other); !held {
				return other, true
			}
		}
	}
	return netip.Addr{}, false
}

// arriving returns a packet from elsewhere to one of the node's addresses.
func (e exam) arriving(from, to netip.Addr, protocol string, port uint16) ruleset.Packet {
	device, _ := e.facts.InterfaceWith(to)
	return ruleset.Packet{Src: ruleset.Host(from), Dst: ruleset.Host(to), Protocol: protocol, Port: port, In: device.Name, ToHost: true}
}

// stopped returns the rule of the host's that surely stops a packet at one of the hooks.
func (e exam) stopped(packet ruleset.Packet, hooks ...ruleset.Hook) (ruleset.Hit, bool) {
	hosts := e.rules().Where(func(c *ruleset.Chain) bool { return !c.Own() })
	for _, hook := range hooks {
		if hit, certain := ruleset.Certain(hosts.Filter(hook, &packet)); certain {
			return hit, true
		}
	}
	return ruleset.Hit{}, false
}

// podTraffic returns, for each family, the packets from this node's pods to pods here, and to
// pods behind each interface that leads to a peer.
func (e exam) podTraffic() (packets []ruleset.Packet) {
	if !e.networked() || e.Plan.Cluster.Backend == config.BackendNone {
		return nil
	}
	for _, all := range e.Plan.Cluster.PodRanges {
		family := ipfamily.Of(all.Addr())
		own, assigned := family.Prefix(e.Plan.PodRanges)
		if !assigned {
			own = all
		}
		packets = append(packets, ruleset.Packet{Src: own, Dst: own, In: plan.PodBridge, Out: plan.PodBridge})
		seen := []string{plan.PodBridge}
		for _, node := range e.Nodes {
			theirs, ok := family.Prefix(node.PodRanges)
			if !ok || !e.changedHost() || theirs == own {
				continue
			}
			if way, err := host.WayTo(plan.Gateway(theirs), netip.Addr{}); err == nil && !slices.Contains(seen, way.Interface) {
				seen = append(seen, way.Interface)
				packets = append(packets, ruleset.Packet{Src: own, Dst: theirs, In: plan.PodBridge, Out: way.Interface})
			}
		}
	}
	return packets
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
	endpoint := p.Endpoints[0]
	packet = packet.Redirected(ruleset.Host(endpoint.Addr.Addr()), endpoint.Addr.Port(), false)
	if packet.ConnMark, packet.Out = endpoint.Way.Mark(), model.Device; endpoint.Way > model.LastPeer {
		packet.Out = plan.PodBridge
	}
	return packet, true
}
