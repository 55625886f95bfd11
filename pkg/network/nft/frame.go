package nft

import (
	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"skerry/pkg/network/ipfamily"
)

func ofEtherType(number uint16) precondition { return precondition{expr.MetaKeyPROTOCOL, Port(number)} }

// FrameSrcAddr is SrcAddr in a bridge's table.
func FrameSrcAddr(family ipfamily.Family) Field {
	field := SrcAddr(family)
	if field.needs = ofEtherType(unix.ETH_P_IPV6); family == ipfamily.IPv4 {
		field.needs = ofEtherType(unix.ETH_P_IP)
	}
	return field
}

var (
	// FrameIsICMPv6 comes before a look at ICMPv6Type in a bridge's table.
	FrameIsICMPv6 = Step{needs: []precondition{ofEtherType(unix.ETH_P_IPV6), {expr.MetaKeyL4PROTO, ICMPv6}}}
	// FrameARPSender is the IPv4 address that an ARP message claims for its sender.
	FrameARPSender = payloadField(expr.PayloadBaseNetworkHeader, 14, nftables.TypeIPAddr, ofEtherType(unix.ETH_P_ARP))
	// NeighbourTarget is the address that a neighbour advertisement claims.
	NeighbourTarget = payloadField(expr.PayloadBaseTransportHeader, 8, nftables.TypeIP6Addr, precondition{})
)
