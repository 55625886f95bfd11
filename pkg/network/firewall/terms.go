package firewall

import (
	"encoding/binary"
	"net"
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"skerry/pkg/network/plan"
)

// term is one condition or action of an nftables rule.
type term = []expr.Any

var (
	masquerade = term{&expr.Masq{FullyRandom: true}}
	accept     = term{&expr.Verdict{Kind: expr.VerdictAccept}}
	drop       = term{&expr.Verdict{Kind: expr.VerdictDrop}}
	toLocal    = term{&expr.Fib{Register: 1, FlagDADDR: true, ResultADDRTYPE: true}, equals(binary.NativeEndian.AppendUint32(nil, unix.RTN_LOCAL))}
	fromPods   = term{&expr.Meta{Key: expr.MetaKeyIIFNAME, Register: 1}, equals([]byte(plan.PodBridge + "\x00"))}
)

func equals(data []byte) expr.Any { return &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: data} }

func jump(chain string) term { return term{&expr.Verdict{Kind: expr.VerdictJump, Chain: chain}} }

func masked(mask []byte) expr.Any {
	return &expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: uint32(len(mask)), Mask: mask, Xor: make([]byte, len(mask))}
}

func port(number uint16) []byte { return binary.BigEndian.AppendUint16(nil, number) }

func nfproto(family plan.Family) byte {
	if family == plan.IPv4 {
		return unix.NFPROTO_IPV4
	}
	return unix.NFPROTO_IPV6
}

func ofFamily(family plan.Family) term {
	return term{&expr.Meta{Key: expr.MetaKeyNFPROTO, Register: 1}, equals([]byte{nfproto(family)})}
}

func ofProtocol(number uint8) term {
	return term{&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}, equals([]byte{number})}
}

func toPort(protocol uint8, number uint16) term {
	return append(ofProtocol(protocol), &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2}, equals(port(number)))
}

// end is a packet's source or destination address. Its terms must follow ofFamily.
type end int

const (
	source end = iota
	destination
)

func (e end) load(family plan.Family) expr.Any {
	offset, size := uint32(12), uint32(4)
	if family == plan.IPv6 {
		offset, size = 8, 16
	}
	return &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: offset + uint32(e)*size, Len: size}
}

func (e end) is(addr netip.Addr) term {
	return term{e.load(plan.FamilyOf(addr)), equals(addr.AsSlice())}
}

func (e end) in(prefix netip.Prefix) term    { return e.compare(expr.CmpOpEq, prefix) }
func (e end) notIn(prefix netip.Prefix) term { return e.compare(expr.CmpOpNeq, prefix) }

func (e end) compare(op expr.CmpOp, prefix netip.Prefix) term {
	addr := prefix.Masked().Addr()
	return term{e.load(plan.FamilyOf(addr)), masked(net.CIDRMask(prefix.Bits(), addr.BitLen())), &expr.Cmp{Op: op, Register: 1, Data: addr.AsSlice()}}
}

func (e end) inSet(family plan.Family, set *nftables.Set) term {
	return term{e.load(family), &expr.Lookup{SourceRegister: 1, SetName: set.Name}}
}

// redirected matches a connection whose destination was translated, or with false any other.
func redirected(was bool) term {
	const statusDNAT = 1 << 5
	op := expr.CmpOpEq
	if was {
		op = expr.CmpOpNeq
	}
	return term{&expr.Ct{Key: expr.CtKeySTATUS, Register: 1}, masked(binary.NativeEndian.AppendUint32(nil, statusDNAT)), &expr.Cmp{Op: op, Register: 1, Data: make([]byte, 4)}}
}

func redirectTo(target netip.AddrPort) term {
	return term{
		&expr.Immediate{Register: 1, Data: target.Addr().AsSlice()},
		&expr.Immediate{Register: 2, Data: port(target.Port())},
		&expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(nfproto(plan.FamilyOf(target.Addr()))), RegAddrMin: 1, RegProtoMin: 2, Specified: true},
	}
}

var opensTCP = append(ofProtocol(unix.IPPROTO_TCP),
	&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 13, Len: 1},
	masked([]byte{0x02}), &expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: []byte{0}})

// fitSegments lowers a SYN's MSS option to what the routes to both ends carry.
var fitSegments = term{
	&expr.Rt{Register: 1, Key: expr.RtTCPMSS},
	&expr.Byteorder{SourceRegister: 1, DestRegister: 1, Op: expr.ByteorderHton, Len: 2, Size: 2},
	&expr.Exthdr{SourceRegister: 1, Type: unix.TCP_MAXSEG, Offset: 2, Len: 2, Op: expr.ExthdrOpTcpopt},
}
