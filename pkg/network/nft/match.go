package nft

import (
	"encoding/binary"
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"skerry/pkg/network/ipfamily"
)

// Step is a match or an action.
type Step struct {
	needs []precondition
	exprs []expr.Any
	// raw follows exprs: an encoded expression that package expr has no way to say.
	raw []byte
}

// The two 16-byte registers that steps use. No step reads what another has left.
const (
	first  = unix.NFT_REG_1
	second = unix.NFT_REG_2
)

func do(exprs ...expr.Any) Step { return Step{exprs: exprs} }

func compare(op expr.CmpOp, value Value) expr.Any {
	return &expr.Cmp{Op: op, Register: first, Data: []byte(value)}
}

func keepAndFlip(keep, flip []byte) expr.Any {
	return &expr.Bitwise{SourceRegister: first, DestRegister: first, Len: uint32(len(keep)), Mask: keep, Xor: flip}
}

// Is matches when the field has this value.
func (f Field) Is(value Value) Step { return Key{f}.then(compare(expr.CmpOpEq, value)) }

// IsNot matches when the field has another value.
func (f Field) IsNot(value Value) Step { return Key{f}.then(compare(expr.CmpOpNeq, value)) }

// In matches when the field is in the named set.
func (f Field) In(set string) Step { return Key{f}.In(set) }

// NotIn matches when the field is not in the named set.
func (f Field) NotIn(set string) Step { return Key{f}.NotIn(set) }

// Masked is the field with only the bits of mask.
func (f Field) Masked(mask Value) MaskedField { return MaskedField{f, mask} }

// MaskedField is some bits of a field.
type MaskedField struct {
	field Field
	mask  Value
}

func (m MaskedField) then(use expr.Any) Step {
	return Key{m.field}.then(keepAndFlip([]byte(m.mask), make([]byte, len(m.mask))), use)
}

// Is matches when the bits have this value.
func (m MaskedField) Is(value Value) Step { return m.then(compare(expr.CmpOpEq, value)) }

// IsNot matches when the bits have another value.
func (m MaskedField) IsNot(value Value) Step { return m.then(compare(expr.CmpOpNeq, value)) }

// Dispatch follows the verdict that the named map has for the bits, if it has one.
func (m MaskedField) Dispatch(verdicts string) Step { return m.then(dispatch(verdicts)) }

// In matches when the key is in the named set.
func (k Key) In(set string) Step { return k.then(&expr.Lookup{SourceRegister: first, SetName: set}) }

// NotIn matches when the key is not in the named set.
func (k Key) NotIn(set string) Step {
	return k.then(&expr.Lookup{SourceRegister: first, SetName: set, Invert: true})
}

// Dispatch follows the verdict that the named map has for the key, if it has one.
func (k Key) Dispatch(verdicts string) Step { return k.then(dispatch(verdicts)) }

func dispatch(verdicts string) expr.Any {
	return &expr.Lookup{SourceRegister: first, SetName: verdicts, IsDestRegSet: true, DestRegister: unix.NFT_REG_VERDICT}
}

// OfFamily matches the packets of one family.
func OfFamily(family ipfamily.Family) Step { return Step{needs: []precondition{ofFamily(family)}} }

// From matches packets whose source is in prefix.
func From(prefix netip.Prefix) Step { return within(SrcAddr, prefix, expr.CmpOpEq) }

// NotFrom matches packets of prefix's family whose source is outside it.
func NotFrom(prefix netip.Prefix) Step { return within(SrcAddr, prefix, expr.CmpOpNeq) }

// To matches packets whose destination is in prefix.
func To(prefix netip.Prefix) Step { return within(DstAddr, prefix, expr.CmpOpEq) }

// NotTo matches packets of prefix's family whose destination is outside it.
func NotTo(prefix netip.Prefix) Step { return within(DstAddr, prefix, expr.CmpOpNeq) }

func within(field func(ipfamily.Family) Field, prefix netip.Prefix, op expr.CmpOp) Step {
	masked := field(ipfamily.Of(prefix.Addr())).Masked(Value(ipfamily.IPNet(prefix).Mask))
	return masked.then(compare(op, Addr(prefix.Masked().Addr())))
}

const statusSNAT, statusDNAT = 1 << 4, 1 << 5 // IPS_SRC_NAT, IPS_DST_NAT

var (
	connState     = connField(expr.CtKeySTATE, nftables.TypeCTState)
	connStatus    = connField(expr.CtKeySTATUS, nftables.TypeCTStatus)
	connDirection = connField(expr.CtKeyDIRECTION, nftables.TypeCTDir)
)

// Matches on a packet's connection.
var (
	ConnNew            = connState.Masked(Bits(expr.CtStateBitNEW)).IsNot(Bits(0))
	ConnEstablished    = connState.Masked(Bits(expr.CtStateBitESTABLISHED | expr.CtStateBitRELATED)).IsNot(Bits(0))
	ConnNotEstablished = connState.Masked(Bits(expr.CtStateBitESTABLISHED | expr.CtStateBitRELATED)).Is(Bits(0))
	ConnDNATed         = connStatus.Masked(Bits(statusDNAT)).IsNot(Bits(0))
	ConnNotDNATed      = connStatus.Masked(Bits(statusDNAT)).Is(Bits(0))
	ConnNotNATed       = connStatus.Masked(Bits(statusSNAT | statusDNAT)).Is(Bits(0))
	ConnOriginal       = connDirection.Is("\x00")
	ConnReply          = connDirection.Is("\x01")
)

// Matches that ask the routing tables.
var (
	ToLocal   = do(&expr.Fib{Register: first, FlagDADDR: true, ResultADDRTYPE: true}, compare(expr.CmpOpEq, Bits(unix.RTN_LOCAL)))
	FromLocal = do(&expr.Fib{Register: first, FlagSADDR: true, ResultADDRTYPE: true}, compare(expr.CmpOpEq, Bits(unix.RTN_LOCAL)))
	// OffReversePath matches, in prerouting, a packet that came in by another interface than its
	// source is routed to.
	OffReversePath = do(&expr.Fib{Register: first, FlagSADDR: true, FlagIIF: true, ResultOIF: true}, compare(expr.CmpOpEq, Bits(0)))
)

// NotDecrypted matches a packet that did not arrive by IPsec.
var NotDecrypted = metaField(metaSecurityPath, nftables.TypeInteger).Is("\x00")

const metaSecurityPath expr.MetaKey = 25 // NFT_META_SECPATH

// VXLAN matches the datagrams to port that start with the header of this network.
func VXLAN(port uint16, vni int) Rule {
	word := func(offset uint32, value int) Step {
		field := payloadField(expr.PayloadBaseTransportHeader, offset, nftables.TypeInteger, precondition{})
		return field.Is(Value(binary.BigEndian.AppendUint32(nil, uint32(value))))
	}
	const hasVNI = 0x08 << 24
	return Rule{Protocol.Is(UDP), DstPort.Is(Port(port)), word(8, hasVNI), word(12, vni<<8)}
}

// OneIn matches at random, once in n times.
func OneIn(n int) Step {
	return do(&expr.Numgen{Register: first, Type: unix.NFT_NG_RANDOM, Modulus: uint32(n)}, compare(expr.CmpOpEq, Bits(0)))
}
