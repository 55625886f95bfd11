package nft

import (
	"net"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"skerry/pkg/network/plan"
)

// NewDeviceWriter returns the writer of the netdev table with this name. Its chains are hooked to
// devices, and know nothing of connections or routes.
func NewDeviceWriter(name string) *Writer { return &Writer{name: name, family: unix.NFPROTO_NETDEV} }

// Ingress hooks a chain that sees what a device receives, before a bridge or a route does.
func Ingress(device string) Hook { return Hook{"filter", unix.NF_NETDEV_INGRESS, 0, device} }

// Egress hooks a chain that sees what a device is about to send. It needs Linux 5.16.
func Egress(device string) Hook { return Hook{"filter", unix.NF_NETDEV_EGRESS, 0, device} }

// inTableOf respells the check of a packet's family: a device knows only the frame's type.
func (p precondition) inTableOf(family byte) precondition {
	if family != unix.NFPROTO_NETDEV || p.key != expr.MetaKeyNFPROTO {
		return p
	}
	if p == ofFamily(plan.IPv4) {
		return precondition{expr.MetaKeyPROTOCOL, Port(unix.ETH_P_IP)}
	}
	return precondition{expr.MetaKeyPROTOCOL, Port(unix.ETH_P_IPV6)}
}

// ForwardableTCP matches the TCP packets that are whole and may make another hop.
func ForwardableTCP(family plan.Family) Rule {
	header := func(offset uint32, datatype nftables.SetDatatype) Field {
		return payloadField(expr.PayloadBaseNetworkHeader, offset, datatype, ofFamily(family))
	}
	const lastHop = "\x01"
	if family == plan.IPv6 {
		nextHeader, hopLimit := header(6, nftables.TypeInetProto), header(7, nftables.TypeInetProto)
		return Rule{nextHeader.Is(TCP), Key{hopLimit}.then(compare(expr.CmpOpGt, lastHop))}
	}
	fragment, ttl := header(6, nftables.TypeInetService), header(8, nftables.TypeInetProto)
	return Rule{fragment.Masked("\x3f\xff").Is("\x00\x00"), Key{ttl}.then(compare(expr.CmpOpGt, lastHop))}
}

// OpensOrCloses matches a packet with SYN, FIN or RST. Its rule must match TCP first.
var OpensOrCloses = payloadField(expr.PayloadBaseTransportHeader, 13, nftables.TypeTCPFlag, precondition{}).Masked("\x07").IsNot("\x00")

// ForwardOnLink sends the packet, as a router would, to its destination on the device with this index.
func ForwardOnLink(family plan.Family, device int) Step {
	return forward(Key{DstAddr(family)}.then(loadDevice(device)), family)
}

// ForwardToPort is ForwardOnLink to the Device that the named map has for the destination. It does
// not match where the map has none.
func ForwardToPort(family plan.Family, ports string) Step {
	lookup := &expr.Lookup{SourceRegister: first, SetName: ports, IsDestRegSet: true, DestRegister: second}
	// The nft command cannot list a rule that reads one loaded value twice.
	return forward(Key{DstAddr(family)}.then(lookup, DstAddr(family).load(first)), family)
}

// ForwardByMap is ForwardOnLink to the neighbour that the named map has for the destination's first
// bits. It does not match where the map has none.
func ForwardByMap(family plan.Family, device, bits int, neighbours string) Step {
	destination := DstAddr(family)
	network := destination.Masked(Value(net.CIDRMask(bits, 8*int(destination.datatype.Bytes))))
	return forward(network.then(&expr.Lookup{SourceRegister: first, SetName: neighbours, IsDestRegSet: true, DestRegister: first},
		loadDevice(device)), family)
}

func loadDevice(index int) expr.Any {
	return &expr.Immediate{Register: second, Data: []byte(Device(index))}
}

// forward ends a step that has put the neighbour in the first register, and the device in the second.
func forward(step Step, family plan.Family) Step {
	const neighbourRegister, neighbourFamily = 2, 3 // NFTA_FWD_SREG_ADDR, NFTA_FWD_NFPROTO
	step.raw = attributes{}.text(unix.NFTA_EXPR_NAME, "fwd").nest(unix.NFTA_EXPR_DATA, attributes{}.
		number(unix.NFTA_FWD_SREG_DEV, second).
		number(neighbourRegister, first).
		number(neighbourFamily, uint32(familyNumber(family))))
	return step
}
