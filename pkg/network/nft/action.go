package nft

import (
	"net/netip"
	"time"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"skerry/pkg/network/ipfamily"
)

// Verdict is where a map sends a packet.
type Verdict struct {
	kind  expr.VerdictKind
	chain string
}

// JumpTo is the verdict that runs a chain and comes back.
func JumpTo(chain string) Verdict { return Verdict{expr.VerdictJump, chain} }

// GoTo is the verdict that runs a chain in place of the rest of this one.
func GoTo(chain string) Verdict { return Verdict{expr.VerdictGoto, chain} }

// Jump runs a chain and comes back.
func Jump(chain string) Step { return do(&expr.Verdict{Kind: expr.VerdictJump, Chain: chain}) }

// Goto runs a chain in place of the rest of this one.
func Goto(chain string) Step { return do(&expr.Verdict{Kind: expr.VerdictGoto, Chain: chain}) }

// Actions without arguments.
var (
	Accept     = do(&expr.Verdict{Kind: expr.VerdictAccept})
	Drop       = do(&expr.Verdict{Kind: expr.VerdictDrop})
	Return     = do(&expr.Verdict{Kind: expr.VerdictReturn})
	Count      = do(&expr.Counter{})
	NoTrack    = do(&expr.Notrack{})
	Masquerade = do(&expr.Masq{FullyRandom: true})
	// Trace has the kernel report each rule that the packet meets from here on.
	Trace = do(&expr.Immediate{Register: first, Data: []byte{1}}, &expr.Meta{Key: expr.MetaKeyNFTRACE, SourceRegister: true, Register: first})
	// Reject answers that the port is unreachable.
	Reject = do(&expr.Reject{Type: unix.NFT_REJECT_ICMPX_UNREACH, Code: unix.NFT_REJECT_ICMPX_PORT_UNREACH})
	// ResetTCP answers a TCP packet with a reset, and does not match other packets.
	ResetTCP = Key{Protocol}.then(compare(expr.CmpOpEq, TCP), &expr.Reject{Type: unix.NFT_REJECT_TCP_RST})
)

// DNAT sends the connection to target, or with port 0 to its address. It does not match packets of the other family.
func DNAT(target netip.AddrPort) Step {
	family := ipfamily.Of(target.Addr())
	step := OfFamily(family)
	step.exprs = []expr.Any{
		&expr.Immediate{Register: first, Data: []byte(Addr(target.Addr()))},
		&expr.Immediate{Register: second, Data: []byte(Port(target.Port()))},
		&expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(familyNumber(family)), RegAddrMin: first, RegProtoMin: second, Specified: true},
	}
	if target.Port() == 0 {
		step.exprs = []expr.Any{step.exprs[0], &expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(familyNumber(family)), RegAddrMin: first}}
	}
	return step
}

// SNATTo gives the connection the source address that a field holds. With SrcAddr that changes
// nothing, and keeps later NAT chains from changing it.
func SNATTo(addr Field) Step {
	return Key{addr}.then(&expr.NAT{Type: expr.NATTypeSourceNAT, Family: uint32(addr.needs.value[0]), RegAddrMin: first})
}

// SNAT gives the connection this source address. It does not match packets of the other family.
func SNAT(addr netip.Addr) Step {
	family := ipfamily.Of(addr)
	step := OfFamily(family)
	step.exprs = []expr.Any{
		&expr.Immediate{Register: first, Data: []byte(Addr(addr))},
		&expr.NAT{Type: expr.NATTypeSourceNAT, Family: uint32(familyNumber(family)), RegAddrMin: first},
	}
	return step
}

// SetSrcAddr changes one packet, unknown to connection tracking. It does not match packets of the other family.
func SetSrcAddr(addr netip.Addr) Step {
	write := &expr.Payload{
		OperationType: expr.PayloadWrite, SourceRegister: first, Base: expr.PayloadBaseNetworkHeader,
		Offset: 8, Len: uint32(addr.BitLen() / 8), CsumFlags: unix.NFT_PAYLOAD_L4CSUM_PSEUDOHDR,
	}
	if addr.Is4() {
		write.Offset, write.CsumType, write.CsumOffset = 12, expr.CsumTypeInet, 10
	}
	step := OfFamily(ipfamily.Of(addr))
	step.exprs = []expr.Any{&expr.Immediate{Register: first, Data: []byte(Addr(addr))}, write}
	return step
}

// SetPacketMark sets the bits of mask in the packet's mark to those of bits.
func SetPacketMark(mask, bits uint32) Step {
	return Key{PacketMark}.then(replaceBits(mask, bits), &expr.Meta{Key: expr.MetaKeyMARK, Register: first, SourceRegister: true})
}

// SetConnMark sets the bits of mask in the connection's mark to those of bits.
func SetConnMark(mask, bits uint32) Step {
	return Key{ConnMark}.then(replaceBits(mask, bits), &expr.Ct{Key: expr.CtKeyMARK, Register: first, SourceRegister: true})
}

func replaceBits(mask, bits uint32) expr.Any {
	return keepAndFlip([]byte(Bits(^mask)), []byte(Bits(bits&mask)))
}

// Remember puts the key into the named dynamic set until it has not been seen for lifetime.
func (k Key) Remember(set string, lifetime time.Duration) Step {
	return k.then(&expr.Dynset{SrcRegKey: first, SetName: set, Operation: unix.NFT_DYNSET_OP_UPDATE, Timeout: lifetime})
}

// ClampMSS lowers the segment size that a TCP SYN offers to mss. It does not match other packets.
func ClampMSS(mss uint16) Step {
	return clampMSS(&expr.Immediate{Register: first, Data: []byte(Port(mss))})
}

// ClampMSSToRoute is ClampMSS with what the routes to both of the packet's ends carry.
var ClampMSSToRoute = clampMSS(
	&expr.Rt{Register: first, Key: expr.RtTCPMSS},
	&expr.Byteorder{SourceRegister: first, DestRegister: first, Op: expr.ByteorderHton, Len: 2, Size: 2},
)

func clampMSS(loadSize ...expr.Any) Step {
	const flagsOffset, syn, optionMSS = 13, 0x02, 2
	step := Key{Protocol}.then(
		compare(expr.CmpOpEq, TCP),
		&expr.Payload{DestRegister: first, Base: expr.PayloadBaseTransportHeader, Offset: flagsOffset, Len: 1},
		keepAndFlip([]byte{syn}, []byte{0}),
		compare(expr.CmpOpNeq, "\x00"),
	)
	step.exprs = append(append(step.exprs, loadSize...),
		&expr.Exthdr{SourceRegister: first, Op: expr.ExthdrOpTcpopt, Type: optionMSS, Offset: 2, Len: 2})
	return step
}

// SetOriginalZone tracks the original direction of a connection in a zone of its own, so that it
// is not taken for another with the same addresses and ports. Its chain must run before -200.
func SetOriginalZone(zone uint16) Step {
	step := do(&expr.Immediate{Register: first, Data: nativeUint16(zone)})
	step.raw = attributes{}.text(unix.NFTA_EXPR_NAME, "ct").nest(unix.NFTA_EXPR_DATA, attributes{}.
		number(unix.NFTA_CT_KEY, unix.NFT_CT_ZONE).
		bytes(unix.NFTA_CT_DIRECTION, []byte{0}).
		number(unix.NFTA_CT_SREG, first))
	return step
}
