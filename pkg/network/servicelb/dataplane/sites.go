package dataplane

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/nft"
	"skerry/pkg/network/servicelb/model"
)

const (
	// These bits of a connection's mark say that it leaves with this node's address, and that it came to an alias.
	hiddenMark, aliasMark uint32 = 0x100, 0x200
	// askedFor is how long after a datagram its replies are recognised: as long as connection tracking does.
	askedFor = 3 * time.Minute
)

func hasConnMark(bit uint32) nft.Step { return nft.ConnMark.Masked(nft.Bits(bit)).IsNot(nft.Bits(0)) }

func socketSet(name string, family ipfamily.Family, sockets []model.Socket) nft.Set {
	set := nft.Set{Name: named(name, family), Key: socketKey(family)}
	for _, s := range sockets {
		if ipfamily.Of(s.Addr) == family {
			set.Elements = append(set.Elements, nft.Element{Key: nft.Concat(nft.Addr(s.Addr), nft.Protocols[s.Protocol], nft.Port(s.Number))})
		}
	}
	return set
}

func addrsOf(sockets []model.Socket) (addrs []netip.Addr) {
	for _, s := range sockets {
		addrs = append(addrs, s.Addr)
	}
	return slices.Compact(addrs)
}

// resolveAliases gives a connection that a peer has sent to an alias its real destination.
func (b *builder) resolveAliases() (rules []nft.Rule) {
	for _, addr := range addrsOf(slices.Concat(b.state.Sites.OnHost, b.state.Sites.Devices)) {
		rules = append(rules, nft.Rule{
			fromPath, nft.DstAddr(ipfamily.Of(addr)).Is(nft.Addr(model.Alias(addr))),
			nft.SetConnMark(aliasMark, aliasMark), nft.DNAT(netip.AddrPortFrom(addr, 0)),
		})
	}
	return rules
}

// hideSources replaces those that a receiver could not answer. A device would send its replies to its router.
func (b *builder) hideSources() (rules []nft.Rule) {
	sites := b.state.Sites
	for _, gateway := range sites.Gateways {
		family := ipfamily.Of(gateway)
		rules = append(rules, nft.Rule{toPath, hasConnMark(hiddenMark), nft.SNAT(gateway)},
			nft.Rule{nft.OutInterface.IsNot(pathName), socketKey(family).In(named("devices", family)),
				socketKey(family).NotIn(named("unmasked", family)), nft.Masquerade})
		for _, clash := range sites.Clashes {
			if ipfamily.Of(clash.Addr) == family {
				rules = append(rules, nft.Rule{
					nextHop.Is(nft.Bits(clash.Peer.Mark())), toPath, nft.SrcAddr(family).Is(nft.Addr(clash.Addr)), nft.SNAT(gateway),
				})
			}
		}
	}
	return rules
}

func (b *builder) addSites() {
	sites := b.state.Sites
	var leaving, arriving []nft.Rule
	for _, gateway := range sites.Gateways {
		family := ipfamily.Of(gateway)
		far, devices := socketSet("far", family, sites.Far), socketSet("devices", family, sites.Devices)
		b.Sets = append(b.Sets, far, devices, socketSet("unmasked", family, sites.Unmasked))
		// kube-proxy would send it in clear, to whatever has that address at this site.
		leaving = append(leaving, nft.Rule{notBalanced, nft.ConnDNATed, far.Key.In(far.Name), nft.Goto(refuseChain)})
		if pods, ok := family.Prefix(b.state.PodRanges); ok {
			// The rest of this LAN is none of another site's business.
			arriving = append(arriving, nft.Rule{fromPath, nft.NotTo(pods), devices.Key.NotIn(devices.Name), nft.Drop})
		}
	}
	if len(sites.Gateways) > 0 {
		b.chain("sites-forward", nft.Filter(nft.Forward, beforeFilters), nft.Rule{nft.ConnNew, nft.Goto("sites")})
		b.chain("sites", nft.Hook{}, append(arriving, leaving...)...)
		b.chain("sites-output", nft.Filter(nft.Output, beforeFilters), leaving...)
	}
	b.addRepliesAsAsked()
}

// addRepliesAsAsked corrects the source of a UDP program's replies. One that listens on every address answers from
// the one that its route to the client has, and that reply would belong to no connection.
func (b *builder) addRepliesAsAsked() {
	sockets := slices.DeleteFunc(slices.Clone(b.state.Sites.OnHost), func(s model.Socket) bool { return s.Protocol != corev1.ProtocolUDP })
	if len(sockets) == 0 {
		return
	}
	var asking, replying []nft.Rule
	isUDP := nft.Protocol.Is(nft.UDP)
	for _, addr := range addrsOf(sockets) {
		family := ipfamily.Of(addr)
		ports := socketSet("on-host", family, sockets)
		asked := nft.Set{
			Name: "asked/" + strings.ReplaceAll(addr.String(), ":", "-"), Dynamic: true,
			Key: nft.Key{nft.SrcAddr(family), nft.SrcPort, nft.DstPort},
		}
		b.share(ports)
		b.share(asked)
		asking = append(asking, nft.Rule{
			isUDP, nft.DstAddr(family).Is(nft.Addr(addr)), ports.Key.In(ports.Name), asked.Key.Remember(asked.Name, askedFor),
		})
		replying = append(replying, nft.Rule{
			isUDP, nft.Key{nft.DstAddr(family), nft.DstPort, nft.SrcPort}.In(asked.Name), nft.SetSrcAddr(addr),
		})
	}
	b.chain("asking", nft.Filter(nft.Input, beforeFilters), asking...)
	b.chain("replying", nft.Filter(nft.Output, beforeConntrack), replying...)
}
