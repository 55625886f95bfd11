package ruleset

import (
	"cmp"
	"net/netip"
	"slices"

	"skerry/pkg/config"
	"skerry/pkg/network/host"
	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/plan"
)

// Node is the machine whose rules are judged.
type Node struct {
	Plan  plan.Plan
	Nodes []plan.Node
	Facts host.Facts
}

// OutsideClient returns an address that stands for any client on the internet. Nothing is sent there.
func OutsideClient(like netip.Addr) netip.Addr {
	if like.Is4() {
		return netip.MustParseAddr("198.51.100.254")
	}
	return netip.MustParseAddr("2001:db8:ffff::fe")
}

// Arriving returns a packet from elsewhere to one of the node's addresses.
func (n Node) Arriving(from, to netip.Addr, protocol string, port uint16) Packet {
	device, _ := n.Facts.InterfaceWith(to)
	return Packet{Src: ipfamily.Host(from), Dst: ipfamily.Host(to), Protocol: protocol, Port: port, In: device.Name, ToHost: true}
}

// PodTraffic returns, for each family, the packets from this node's pods to pods here, and to
// pods behind each interface that leads to a peer.
func (n Node) PodTraffic() (packets []Packet) {
	if n.Plan.Cluster.Backend == config.BackendNone {
		return nil
	}
	for _, all := range n.Plan.Cluster.PodRanges {
		family := ipfamily.Of(all.Addr())
		own, assigned := family.Prefix(n.Plan.PodRanges)
		if !assigned {
			own = all
		}
		packets = append(packets, Packet{Src: own, Dst: own, In: plan.PodBridge, Out: plan.PodBridge})
		seen := []string{plan.PodBridge}
		for _, node := range n.Nodes {
			theirs, ok := family.Prefix(node.PodRanges)
			if !ok || theirs == own {
				continue
			}
			if hop, err := host.NextHopTo(plan.Gateway(theirs), netip.Addr{}); err == nil && !slices.Contains(seen, hop.Interface) {
				seen = append(seen, hop.Interface)
				packets = append(packets, Packet{Src: own, Dst: theirs, In: plan.PodBridge, Out: hop.Interface})
			}
		}
	}
	return packets
}

// call is the address that another node sends from, and the one of this node that it calls.
type call struct{ from, to netip.Addr }

// calls takes a neighbour, or else an outside client, for the first peer of a node that is alone.
func (n Node) calls(callers plan.Callers) (calls []call) {
	serversOnly := callers == plan.OtherServers
	for _, node := range n.Nodes {
		for _, family := range []ipfamily.Family{ipfamily.IPv4, ipfamily.IPv6} {
			own, weHave := family.Addr(n.Plan.Internal)
			theirs, theyHave := family.Addr(node.Internal)
			if !weHave || !theyHave || node.Name == n.Plan.NodeName || serversOnly && !node.Server {
				continue
			}
			if external, ok := family.Addr(node.External); ok && !n.onLink(own, theirs) {
				theirs = external
			}
			calls = append(calls, call{theirs, own})
			break
		}
	}
	if len(calls) == 0 && len(n.Plan.Internal) > 0 && (!serversOnly || len(n.Nodes) <= 1) {
		own := n.Plan.Internal[0]
		neighbour, _ := n.Neighbour(own)
		calls = append(calls, call{cmp.Or(neighbour, OutsideClient(own)), own})
	}
	return calls
}

func (n Node) onLink(own, other netip.Addr) bool {
	device, _ := n.Facts.InterfaceWith(own)
	return slices.ContainsFunc(device.Addrs, func(a host.Addr) bool { return a.Prefix.Contains(other) })
}

// Neighbour returns an address that another machine on the link of own could have.
func (n Node) Neighbour(own netip.Addr) (netip.Addr, bool) {
	device, _ := n.Facts.InterfaceWith(own)
	for _, addr := range device.Addrs {
		if addr.Prefix.Addr() != own {
			continue
		}
		for other := addr.Prefix.Masked().Addr().Next(); addr.Prefix.Contains(other); other = other.Next() {
			if _, held := n.Facts.InterfaceWith(other); !held {
				return other, true
			}
		}
	}
	return netip.Addr{}, false
}
