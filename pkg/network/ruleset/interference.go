package ruleset

import (
	"math"
	"net/netip"
	"slices"

	"skerry/pkg/network/host"
	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/plan"
	"skerry/pkg/network/servicelb/model"
	"skerry/pkg/nodemeta"
)

// maxGuests bounds the annotation.
const maxGuests = 32

// Interference is what a node tells the others of its host's rules, so that a trace elsewhere knows when it cannot
// speak for this node. Its JSON form is a stored format.
type Interference struct {
	// Pods and Host say that a rule may stop or translate some of what other nodes send to pods, or to the node itself.
	Pods bool `json:"pods,omitempty"`
	Host bool `json:"host,omitempty"`
	// Guests are the networks of the host's own containers and virtual machines, which it usually masquerades.
	Guests []netip.Prefix `json:"guests,omitempty"`
}

// InterferenceOf returns what a node has told, or nil.
func InterferenceOf(node plan.Node) *Interference {
	return nodemeta.Decode[*Interference](nodemeta.HostRules, node.Annotations)
}

// Guests returns Interference.Guests.
func Guests(facts host.Facts) (networks []netip.Prefix) {
	for _, device := range facts.Interfaces {
		for _, addr := range device.Addrs {
			if device.ForGuests() && len(networks) < maxGuests {
				networks = append(networks, addr.Prefix.Masked())
			}
		}
	}
	return networks
}

// Interference judges the host's rules. It leaves Guests empty.
func (r Ruleset) Interference(n Node) Interference {
	if len(r.Unread) > 0 {
		return Interference{Pods: true, Host: true}
	}
	hosts := r.Where(func(c *Chain) bool { return !c.Own() })
	if !slices.ContainsFunc(r.Tables, (*Table).canInterfere) {
		return Interference{}
	}
	return Interference{
		Pods: slices.ContainsFunc(n.towardsPods(), func(p Packet) bool {
			return hosts.mayTake(n, p, Prerouting, Forward, Postrouting)
		}),
		Host: slices.ContainsFunc(n.towardsHost(), func(p Packet) bool { return hosts.mayTake(n, p, Prerouting, Input) }),
	}
}

func (t *Table) canInterfere() bool {
	return t.canStop() || slices.ContainsFunc(t.Chains, func(c *Chain) bool {
		return !c.Own() && slices.ContainsFunc(c.Rules, func(r Rule) bool {
			return r.Verdict == DNAT || r.Verdict == SNAT || r.Verdict == Divert
		})
	})
}

func (r Ruleset) mayTake(n Node, packet Packet, hooks ...Hook) bool {
	for _, hook := range hooks {
		hits := r.Filter(hook, &packet)
		if hook == Postrouting && n.Plan.Overlay.Backend == plan.BackendTailscale {
			packet.Mark = 0 // Skerry's own table takes off the one by which Tailscale masquerades.
		}
		translating := r
		if hook != Prerouting && packet.In == plan.ReturnPathDevice {
			translating = r.Between(math.MinInt, SNATPriority-1) // The load balancer has chosen the source by then.
		}
		hits = append(hits, translating.Translate(hook, &packet)...)
		if slices.ContainsFunc(hits, func(h Hit) bool { return !h.Chain.Own() }) {
			return true
		}
	}
	return false
}

func anyone(like netip.Addr) netip.Prefix { return netip.PrefixFrom(like, 0).Masked() }

// byReturnPath returns a client's packet that another node has balanced.
func byReturnPath(from, to netip.Prefix) Packet {
	return Packet{Src: from, Dst: to, In: plan.ReturnPathDevice, Out: plan.PodBridge, ConnMark: model.NextHop(1).Mark()}
}

// towardsPods returns the kinds of packets that other nodes send to this one's pods, or through it as a relay.
func (n Node) towardsPods() (packets []Packet) {
	for _, out := range n.PodTraffic() {
		all, _ := out.family().Prefix(n.Plan.Cluster.PodRanges)
		if out.Out == plan.PodBridge {
			packets = append(packets, byReturnPath(anyone(all.Addr()), out.Src))
			continue
		}
		packets = append(packets, Packet{Src: all, Dst: out.Src, In: out.Out, Out: plan.PodBridge})
		if out.Out == plan.WireGuardDevice {
			packets = append(packets, Packet{Src: all, Dst: all, In: out.Out, Out: out.Out})
		}
		for _, node := range n.Nodes {
			if theirs, ok := ipfamily.Of(all.Addr()).Addr(node.Internal); ok && node.Name != n.Plan.NodeName {
				packets = append(packets, Packet{Src: ipfamily.Host(theirs), Dst: out.Src, In: out.Out, Out: plan.PodBridge})
			}
		}
	}
	return packets
}

func (n Node) towardsHost() (packets []Packet) {
	for _, own := range n.Plan.Internal {
		direct, balanced := n.Arriving(own, own, "", 0), byReturnPath(anyone(own), ipfamily.Host(own))
		direct.Src, balanced.Out, balanced.ToHost = anyone(own), "", true
		packets = append(packets, direct, balanced)
	}
	return packets
}
