package fastpath

import (
	"fmt"
	"slices"
	"time"

	"skerry/pkg/network/nft"
	"skerry/pkg/network/plan"
)

const (
	// lifetime is how long a connection stays on the fast path before it must be accepted again.
	lifetime = time.Second
	// sampling keeps most short connections out of the sets.
	sampling = 16
	// pickPriority comes before NetworkPolicy, which takes the mark off an isolated pod's packets.
	pickPriority = -10

	// The directions, as the node's pods see them.
	outbound, inbound = "out", "in"
)

var isTCP = nft.Protocol.Is(nft.TCP)

// pickerTable marks a sample of the packets that could do without the ordinary path. A mark takes
// effect only if its packet then passes every chain and reaches the device.
func pickerTable(l layout) nft.Table {
	pick := nft.Chain{Name: "pick"}
	bridge, mark := nft.Interface(plan.PodBridge), nft.SetPacketMark(plan.FastPathMark, plan.FastPathMark)
	for _, pods := range l.cluster {
		for _, device := range l.devices() {
			between := func(in, out nft.Value) nft.Rule {
				return nft.Rule{nft.InInterface.Is(in), nft.OutInterface.Is(out), nft.From(pods), nft.To(pods), mark}
			}
			pick.Rules = append(pick.Rules, between(bridge, nft.Interface(device)))
			if l.inbound {
				pick.Rules = append(pick.Rules, between(nft.Interface(device), bridge))
			}
		}
	}
	untouched := nft.Rule{
		isTCP, nft.OneIn(sampling), nft.ConnEstablished, nft.ConnNotNATed,
		nft.ConnMark.Is(nft.Bits(0)), nft.PacketMark.Is(nft.Bits(0)), nft.Goto(pick.Name),
	}
	return nft.Table{Chains: []nft.Chain{pick, {Name: "forward", Hook: nft.Filter(nft.Forward, pickPriority), Rules: []nft.Rule{untouched}}}}
}

// carrierTable notes the connections of marked packets as they leave, and forwards their later
// packets as they arrive.
func carrierTable(l layout) nft.Table {
	var c carrier
	for _, pods := range l.cluster {
		family := plan.FamilyOf(pods.Addr())
		c.families = append(c.families, family)
		var onward []nft.Step
		for _, w := range l.ways {
			if w.family == family {
				onward = append(onward, nft.ForwardByMap(family, w.index, w.bits, c.addNeighbours(w)))
			}
		}
		c.addConnections(outbound, family, onward...)
		c.addConnections(inbound, family, nft.ForwardToPort(family, c.addPorts(family, l.pods)), nft.ForwardOnLink(family, l.bridge))
	}
	c.hook(outbound, l.ports, l.devices())
	if l.inbound {
		c.hook(inbound, l.devices(), []string{plan.PodBridge})
	}
	return c.Table
}

type carrier struct {
	nft.Table
	families []plan.Family
}

func connection(family plan.Family) nft.Key {
	return nft.Key{nft.SrcAddr(family), nft.DstAddr(family), nft.SrcPort, nft.DstPort}
}

// nameOf names both the set of a direction's connections and the chain that forwards them.
func nameOf(direction string, family plan.Family) string { return direction + "-" + string(family) }

func (c *carrier) addNeighbours(w way) string {
	address := nft.Key{nft.DstAddr(w.family)}
	set := nft.Set{Name: fmt.Sprintf("neighbours-%s-%s-%d", w.device, w.family, w.bits), Key: address, Values: address, Hot: true}
	for _, h := range w.hops {
		set.Elements = append(set.Elements, nft.Element{Key: nft.Addr(h.network), Value: nft.Addr(h.neighbour)})
	}
	c.Sets = append(c.Sets, set)
	return set.Name
}

func (c *carrier) addPorts(family plan.Family, pods []pod) string {
	set := nft.Set{Name: "ports-" + string(family), Key: nft.Key{nft.DstAddr(family)}, Values: nft.Key{nft.OutDevice}, Hot: true}
	for _, p := range pods {
		if plan.FamilyOf(p.addr) == family {
			set.Elements = append(set.Elements, nft.Element{Key: nft.Addr(p.addr), Value: nft.Device(p.port)})
		}
	}
	c.Sets = append(c.Sets, set)
	return set.Name
}

func (c *carrier) addConnections(direction string, family plan.Family, onward ...nft.Step) {
	name := nameOf(direction, family)
	c.Sets = append(c.Sets, nft.Set{Name: name, Key: connection(family), Dynamic: true})
	// A new connection with the same ports is judged afresh, and tracking must see an old one end.
	rules := []nft.Rule{{isTCP, nft.OpensOrCloses, connection(family).Forget(name), nft.Accept}}
	for _, step := range onward {
		rules = append(rules, slices.Concat(nft.ForwardableTCP(family), nft.Rule{step}))
	}
	c.Chains = append(c.Chains, nft.Chain{Name: name, Rules: rules})
}

// hook gives each device a chain of its own, as older kernels cannot change a chain's devices.
func (c *carrier) hook(direction string, entrances, exits []string) {
	var take []nft.Rule
	note := nft.Chain{Name: "note-" + direction, Rules: []nft.Rule{
		{nft.SetPacketMark(plan.FastPathMark, 0)},
		{isTCP, nft.OpensOrCloses, nft.Accept},
	}}
	for _, family := range c.families {
		name := nameOf(direction, family)
		take = append(take, nft.Rule{nft.OfFamily(family), isTCP, connection(family).In(name), nft.Goto(name)})
		note.Rules = append(note.Rules, nft.Rule{isTCP, connection(family).Note(name, lifetime)})
	}
	c.Chains = append(c.Chains, note)
	for _, device := range entrances {
		c.Chains = append(c.Chains, nft.Chain{Name: "from-" + device, Hook: nft.Ingress(device), Rules: take})
	}
	marked := nft.Rule{nft.PacketMark.Masked(nft.Bits(plan.FastPathMark)).IsNot(nft.Bits(0)), nft.Goto(note.Name)}
	for _, device := range exits {
		c.Chains = append(c.Chains, nft.Chain{Name: "to-" + device, Hook: nft.Egress(device), Rules: []nft.Rule{marked}})
	}
}
