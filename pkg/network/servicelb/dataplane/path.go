package dataplane

import (
	"fmt"
	"net/netip"
	"slices"

	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/nft"
	"skerry/pkg/network/plan"
	"skerry/pkg/network/servicelb/model"
)

const (
	beforeConntrack = -300
	afterDNAT       = -90
	beforeFilters   = -10
	afterSNAT       = 200
	// afterFilters keeps the mark from firewalld's reverse-path check, which would look for the sender on the return path.
	afterFilters = 200

	// zoneBase is far from the small numbers that other users of conntrack zones take.
	zoneBase = 0x5300
)

// addSteering gives a packet the mark that routes it to a peer: on the entry node those from the
// client, and on the backend's node the replies.
func (b *builder) addSteering() {
	path := b.state.Path
	sender := nft.Key{nft.SrcMAC}
	arrivals := nft.Set{Name: "arrivals", Key: sender, Verdicts: true}
	senders := nft.Set{Name: "senders", Key: sender, Verdicts: true}
	hops := nft.Set{Name: "ways", Key: nft.Key{nft.ConnMark}, Verdicts: true}
	for _, peer := range path.Peers {
		from, via := fmt.Sprint("from-", peer.Number), fmt.Sprint("via-", peer.Number)
		mac, mark := nft.MAC(model.MAC(peer.Name)), peer.Number.Mark()
		// The zone keeps apart two connections from one client port that entered by two nodes.
		// The packet's mark lets the reverse-path check find a route to any client.
		b.chain(from, nft.Hook{}, nft.Rule{nft.SetOriginalZone(zoneBase + uint16(peer.Number)), nft.SetPacketMark(model.MarkMask, mark)})
		b.chain(via, nft.Hook{}, nft.Rule{nft.SetConnMark(model.MarkMask, mark), nft.SetPacketMark(model.MarkMask, mark)})
		arrivals.Elements = append(arrivals.Elements, nft.Element{Key: mac, Verdict: nft.GoTo(from)})
		senders.Elements = append(senders.Elements, nft.Element{Key: mac, Verdict: nft.GoTo(via)})
		hops.Elements = append(hops.Elements, nft.Element{Key: nft.Bits(mark), Verdict: nft.GoTo(via)})
	}
	b.Sets = append(b.Sets, arrivals, senders, hops)

	b.chain("arrive", nft.Filter(nft.Prerouting, beforeConntrack), nft.Rule{fromPath, nft.Goto("identify")})
	b.chain("identify", nft.Hook{}, nft.Rule{sender.Dispatch(arrivals.Name)}, nft.Rule{nft.Drop})
	b.addTurningBack()
	b.chain("steer-balanced", nft.Hook{},
		nft.Rule{nextHop.Is(nft.Bits(model.OnThisNode.Mark())), nft.Return},
		nft.Rule{nft.ConnNew, nft.ConnDNATed, nft.Jump("turn-back")},
		nft.Rule{nft.ConnOriginal, nft.ConnDNATed, nextHop.Dispatch(hops.Name)},
		nft.Rule{nft.OfFamily(ipfamily.IPv6), nft.Protocol.Is(nft.UDP), nft.ConnReply, nft.ConnNotDNATed, nft.SetPacketMark(model.NarrowMark, model.NarrowMark)},
		nft.Rule{nft.ConnReply, nft.ConnNotDNATed, nextHop.Dispatch(hops.Name)},
		nft.Rule{nft.ConnReply, hasConnMark(aliasMark), nextHop.Dispatch(hops.Name)})
	steer := nft.Rule{nextHop.IsNot(nft.Bits(0)), nft.Goto("steer-balanced")}
	b.chain("steer", nft.Filter(nft.Prerouting, afterFilters), nft.Rule{fromPath, nft.Goto("remember")}, steer)
	b.chain("remember", nft.Hook{}, nft.Rule{nft.ConnNew, sender.Dispatch(senders.Name)})
	b.chain("steer-own", nft.Reroute(afterDNAT), steer)

	// A tunnel's outer packet inherits the mark, and would be routed into the return path.
	b.chain("leave", nft.Filter(nft.Postrouting, afterSNAT),
		nft.Rule{nft.PacketMark.Masked(nft.Bits(model.MarkMask)).IsNot(nft.Bits(0)), nextHop.IsNot(nft.Bits(0)), nft.Goto("unmark")})
	const headers4, headers6 = 40, 60
	b.chain("unmark", nft.Hook{},
		nft.Rule{nft.SetPacketMark(model.MarkMask|model.NarrowMark, 0)},
		nft.Rule{toPath, nft.OfFamily(ipfamily.IPv4), nft.ClampMSS(uint16(path.MTU - headers4))},
		nft.Rule{toPath, nft.OfFamily(ipfamily.IPv6), nft.ClampMSS(uint16(path.MTU - headers6))})
}

// addTurningBack masquerades the connections of model.State.TurnsBack. Nodes may share an address, as Docker's bridges do.
func (b *builder) addTurningBack() {
	var all []netip.Addr
	from := map[model.NextHop][]nft.Rule{}
	for _, own := range b.state.PeerAddrs {
		all = append(all, own.Addr)
		from[own.Peer] = append(from[own.Peer], nft.Rule{nft.SrcAddr(ipfamily.Of(own.Addr)).Is(nft.Addr(own.Addr)), nft.Goto("turning-back")})
	}
	slices.SortFunc(all, netip.Addr.Compare)
	all = slices.Compact(all)
	var rules []nft.Rule
	masquerade := nft.SetConnMark(model.MarkMask, model.Masqueraded.Mark())
	for _, pods := range b.state.PodRanges {
		family := ipfamily.Of(pods.Addr())
		set := nft.AddrSet(named("peers", family), family, all)
		b.Sets = append(b.Sets, set)
		rules = append(rules, nft.Rule{nft.To(pods), masquerade}, nft.Rule{nft.DstAddr(family).In(set.Name), masquerade})
	}
	b.chain("turning-back", nft.Hook{}, rules...)
	hops := nft.Set{Name: "backs", Key: nft.Key{nft.ConnMark}, Verdicts: true}
	for _, peer := range b.state.Path.Peers {
		name := fmt.Sprint("back-", peer.Number)
		b.chain(name, nft.Hook{}, from[peer.Number]...)
		hops.Elements = append(hops.Elements, nft.Element{Key: nft.Bits(peer.Number.Mark()), Verdict: nft.GoTo(name)})
	}
	b.Sets = append(b.Sets, hops)
	b.chain("turn-back", nft.Hook{}, nft.Rule{nextHop.Dispatch(hops.Name)})
}

// addGuard lets only nodes send to the return path's port, since a frame on it names any client it
// likes. A pod's datagram to another node would be masqueraded as its own node's, so no other is forwarded.
func (b *builder) addGuard() {
	path := b.state.Path
	family := ipfamily.Of(path.Local)
	remotes := make([]netip.Addr, len(path.Peers))
	for i, peer := range path.Peers {
		remotes[i] = peer.Remote
	}
	b.Sets = append(b.Sets, nft.AddrSet("carriers", family, remotes))
	toPort := func(then ...nft.Step) nft.Rule {
		return append(nft.Rule{nft.Protocol.Is(nft.UDP), nft.DstPort.Is(nft.Port(plan.ReturnPathPort))}, then...)
	}
	b.chain("guard-input", nft.Filter(nft.Input, beforeFilters), toPort(nft.Goto("guard")))
	b.chain("guard", nft.Hook{},
		nft.Rule{fromBridge, nft.Drop},
		nft.Rule{nft.DstAddr(family).Is(nft.Addr(path.Local)), nft.SrcAddr(family).In("carriers"), nft.Accept},
		nft.Rule{nft.Drop})
	if path.Authenticated {
		// A peer's address proves something only on the tunnel that it is routed to.
		b.chain("guard-tunnel", nft.Filter(nft.Prerouting, beforeFilters), toPort(nft.ToLocal, nft.OffReversePath, nft.Drop))
	}
	// A relay passes the return path on. WireGuard has checked who sent it.
	relayed := nft.Interface(plan.WireGuardDevice)
	forwarded := []nft.Rule{
		toPort(nft.InInterface.Is(relayed), nft.OutInterface.Is(relayed), nft.SrcAddr(family).In("carriers"), nft.Accept),
	}
	for _, family := range families {
		set := nft.AddrSet(named("nodes", family), family, path.Nodes)
		b.Sets = append(b.Sets, set)
		forwarded = append(forwarded, toPort(nft.DstAddr(family).In(set.Name), nft.Drop))
	}
	b.chain("guard-forward", nft.Filter(nft.Forward, beforeFilters), forwarded...)
}
