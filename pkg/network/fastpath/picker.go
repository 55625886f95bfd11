package fastpath

import (
	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/nft"
	"skerry/pkg/network/plan"
)

const (
	tableName = "skerry-fast"
	// sampling keeps most short connections out of the maps.
	sampling = 16
	// pickPriority comes before NetworkPolicy, which takes the mark off an isolated pod's packets.
	pickPriority = -10
)

// pickerTable marks a sample of the packets that could do without the ordinary path. A mark takes
// effect only if its packet then passes every chain and reaches the device.
func pickerTable(l layout) nft.Table {
	var sets []nft.Set
	pick := nft.Chain{Name: "pick"}
	bridge, mark := nft.Interface(plan.PodBridge), nft.SetPacketMark(plan.FastPathMark, plan.FastPathMark)
	for _, own := range l.local {
		family := ipfamily.Of(own.Addr())
		remote := nft.PrefixSet("remote-"+string(family), family, l.remote)
		sets = append(sets, remote)
		for _, name := range l.exits {
			exit := nft.Interface(name)
			pick.Rules = append(pick.Rules,
				nft.Rule{nft.InInterface.Is(bridge), nft.OutInterface.Is(exit), nft.From(own), nft.DstAddr(family).In(remote.Name), mark},
				nft.Rule{nft.InInterface.Is(exit), nft.OutInterface.Is(bridge), nft.SrcAddr(family).In(remote.Name), nft.To(own), mark})
		}
	}
	untouched := nft.Rule{
		nft.Protocol.Is(nft.TCP), nft.OneIn(sampling), nft.ConnEstablished, nft.ConnNotNATed, nft.NotDecrypted,
		nft.ConnMark.Is(nft.Bits(0)), nft.PacketMark.Is(nft.Bits(0)), nft.Goto(pick.Name),
	}
	forward := nft.Chain{Name: "forward", Hook: nft.Filter(nft.Forward, pickPriority), Rules: []nft.Rule{untouched}}
	return nft.Table{Sets: sets, Chains: []nft.Chain{pick, forward}}
}
