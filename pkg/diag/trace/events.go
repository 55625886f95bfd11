package trace

import (
	"encoding/binary"
	"net"
	"net/netip"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"skerry/pkg/network/ruleset"
)

// The verdicts of linux/netfilter.h that end a packet's path through a chain.
const (
	verdictDrop   = 0
	verdictStolen = 2
	verdictQueue  = 3
)

// event is the kernel's report of a packet at one rule, or at the end of a chain.
type event struct {
	id                   uint32
	family, table, chain string
	handle               int // 0 at the end of a chain
	verdict              int32
	// The rest is only in the first event of each hooked chain.
	src, dst netip.AddrPort
	in, out  string
}

// parseEvent reads an NFT_MSG_TRACE: see nf_tables_trace.c.
func parseEvent(data []byte) (e event, ok bool) {
	const headerSize = 4
	if len(data) < headerSize {
		return e, false
	}
	attributes, err := netlink.NewAttributeDecoder(data[headerSize:])
	if err != nil {
		return e, false
	}
	attributes.ByteOrder = binary.BigEndian
	e.family, e.verdict = ruleset.FamilyNames[nftables.TableFamily(data[0])], unix.NFT_CONTINUE
	var network, transport []byte
	for attributes.Next() {
		switch attributes.Type() {
		case unix.NFTA_TRACE_ID:
			e.id = attributes.Uint32()
		case unix.NFTA_TRACE_TABLE:
			e.table = attributes.String()
		case unix.NFTA_TRACE_CHAIN:
			e.chain = attributes.String()
		case unix.NFTA_TRACE_RULE_HANDLE:
			e.handle = int(attributes.Uint64())
		case unix.NFTA_TRACE_POLICY:
			e.verdict = int32(attributes.Uint32())
		case unix.NFTA_TRACE_VERDICT:
			attributes.Nested(func(verdict *netlink.AttributeDecoder) error {
				for verdict.Next() {
					if verdict.Type() == unix.NFTA_VERDICT_CODE {
						e.verdict = int32(verdict.Uint32())
					}
				}
				return nil
			})
		case unix.NFTA_TRACE_NETWORK_HEADER:
			network = attributes.Bytes()
		case unix.NFTA_TRACE_TRANSPORT_HEADER:
			transport = attributes.Bytes()
		case unix.NFTA_TRACE_IIF:
			e.in = interfaceName(attributes.Uint32())
		case unix.NFTA_TRACE_OIF:
			e.out = interfaceName(attributes.Uint32())
		}
	}
	if e.verdict > 0 {
		e.verdict &= 0xff // the upper bits hold an error or a queue's number
	}
	e.src, e.dst = ends(network, transport)
	return e, attributes.Err() == nil
}

func interfaceName(index uint32) string {
	if device, err := net.InterfaceByIndex(int(index)); err == nil {
		return device.Name
	}
	return ""
}

func ends(network, transport []byte) (src, dst netip.AddrPort) {
	var from, to netip.Addr
	switch {
	case len(transport) < 4:
		return src, dst
	case len(network) >= 20 && network[0]>>4 == 4:
		from, to = netip.AddrFrom4([4]byte(network[12:])), netip.AddrFrom4([4]byte(network[16:]))
	case len(network) >= 40 && network[0]>>4 == 6:
		from, to = netip.AddrFrom16([16]byte(network[8:])), netip.AddrFrom16([16]byte(network[24:]))
	}
	return netip.AddrPortFrom(from, binary.BigEndian.Uint16(transport)), netip.AddrPortFrom(to, binary.BigEndian.Uint16(transport[2:]))
}
