package nft

import (
	"encoding/binary"
	"net"
	"net/netip"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/network/ipfamily"
)

// Value is the content of a field, or of a Key, as the kernel compares it.
type Value string

// Transport protocols, as values of the Protocol field.
const (
	TCP  Value = "\x06"
	UDP  Value = "\x11"
	SCTP Value = "\x84"
)

// Protocols are those values by Kubernetes's names.
var Protocols = map[corev1.Protocol]Value{corev1.ProtocolTCP: TCP, corev1.ProtocolUDP: UDP, corev1.ProtocolSCTP: SCTP}

// Addr is a value of SrcAddr and DstAddr.
func Addr(addr netip.Addr) Value { return Value(addr.Unmap().AsSlice()) }

// Port is a value of DstPort.
func Port(port uint16) Value { return Value(binary.BigEndian.AppendUint16(nil, port)) }

// MAC is a value of SrcMAC.
func MAC(addr net.HardwareAddr) Value { return Value(addr) }

// Bits is a value of PacketMark and ConnMark.
func Bits(bits uint32) Value { return Value(binary.NativeEndian.AppendUint32(nil, bits)) }

// Interface is a value of InInterface and OutInterface.
func Interface(name string) Value {
	padded := make([]byte, unix.IFNAMSIZ)
	copy(padded, name)
	return Value(padded)
}

// InterfacePrefix matches, in Is and IsNot, every interface whose name starts with prefix.
func InterfacePrefix(prefix string) Value { return Value(prefix) }

// Concat is a value of a Key of several fields.
func Concat(values ...Value) Value {
	var joined strings.Builder
	for _, value := range values {
		joined.WriteString(string(value))
		joined.WriteString("\x00\x00\x00"[:-len(value)&3])
	}
	return Value(joined.String())
}

// Field is something that a rule can read from a packet or its connection.
type Field struct {
	datatype  nftables.SetDatatype
	hostOrder bool
	needs     precondition
	load      func(register uint32) expr.Any
}

// The fields that both families have. A rule that reads a port must match a Protocol first, or
// have it in the same Key.
var (
	Protocol     = metaField(expr.MetaKeyL4PROTO, nftables.TypeInetProto)
	SrcPort      = payloadField(expr.PayloadBaseTransportHeader, 0, nftables.TypeInetService, precondition{})
	DstPort      = payloadField(expr.PayloadBaseTransportHeader, 2, nftables.TypeInetService, precondition{})
	InInterface  = metaField(expr.MetaKeyIIFNAME, nftables.TypeIFName)
	OutInterface = metaField(expr.MetaKeyOIFNAME, nftables.TypeIFName)
	SrcMAC       = payloadField(expr.PayloadBaseLLHeader, 6, nftables.TypeEtherAddr, onEthernet)
	PacketMark   = metaField(expr.MetaKeyMARK, nftables.TypeMark)
	ConnMark     = connField(expr.CtKeyMARK, nftables.TypeMark)
)

// SrcAddr is the source address. A rule that reads it ends for packets of the other family.
func SrcAddr(family ipfamily.Family) Field { return addrField(family, 12, 8) }

// DstAddr is the destination address. A rule that reads it ends for packets of the other family.
func DstAddr(family ipfamily.Family) Field { return addrField(family, 16, 24) }

func addrField(family ipfamily.Family, offset4, offset6 uint32) Field {
	if family == ipfamily.IPv4 {
		return payloadField(expr.PayloadBaseNetworkHeader, offset4, nftables.TypeIPAddr, ofFamily(family))
	}
	return payloadField(expr.PayloadBaseNetworkHeader, offset6, nftables.TypeIP6Addr, ofFamily(family))
}

func payloadField(base expr.PayloadBase, offset uint32, datatype nftables.SetDatatype, needs precondition) Field {
	return Field{datatype: datatype, needs: needs, load: func(register uint32) expr.Any {
		return &expr.Payload{DestRegister: register, Base: base, Offset: offset, Len: datatype.Bytes}
	}}
}

func metaField(key expr.MetaKey, datatype nftables.SetDatatype) Field {
	return Field{datatype: datatype, hostOrder: true, load: func(register uint32) expr.Any {
		return &expr.Meta{Key: key, Register: register}
	}}
}

func connField(key expr.CtKey, datatype nftables.SetDatatype) Field {
	return Field{datatype: datatype, hostOrder: true, load: func(register uint32) expr.Any {
		return &expr.Ct{Key: key, Register: register}
	}}
}

// precondition is what must be true of a packet before a field means anything.
type precondition struct {
	key   expr.MetaKey
	value Value
}

var onEthernet = precondition{expr.MetaKeyIIFTYPE, Value(binary.NativeEndian.AppendUint16(nil, unix.ARPHRD_ETHER))}

func ofFamily(family ipfamily.Family) precondition {
	return precondition{expr.MetaKeyNFPROTO, Value([]byte{familyNumber(family)})}
}

func familyNumber(family ipfamily.Family) byte {
	if family == ipfamily.IPv4 {
		return unix.NFPROTO_IPV4
	}
	return unix.NFPROTO_IPV6
}

// Key is one or more fields that are looked up together.
type Key []Field

func (k Key) datatype() nftables.SetDatatype {
	if len(k) == 1 {
		return k[0].datatype
	}
	types := make([]nftables.SetDatatype, len(k))
	for i, field := range k {
		types[i] = field.datatype
	}
	return nftables.MustConcatSetType(types...)
}

// then loads the fields side by side, from the first register on, and runs use.
func (k Key) then(use ...expr.Any) Step {
	var step Step
	words := uint32(0)
	for _, field := range k {
		if field.needs != (precondition{}) {
			step.needs = append(step.needs, field.needs)
		}
		step.exprs = append(step.exprs, field.load(unix.NFT_REG32_00+words))
		words += (field.datatype.Bytes + 3) / 4
	}
	step.exprs = append(step.exprs, use...)
	return step
}
