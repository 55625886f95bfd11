package trace

import (
	"context"
	"encoding/binary"
	"net/netip"
	"slices"
	"time"

	"github.com/mdlayher/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/lifecycle"
	"skerry/pkg/nodeapi"
)

const (
	replyTime = 2 * time.Second
	// seenReply is IPS_SEEN_REPLY, from linux/netfilter/nf_conntrack_common.h.
	seenReply = 1 << 1
)

// awaitReply returns the fate of a packet that has left. Only a reply shows that it arrived.
func (p *passage) awaitReply(ctx context.Context, protocol corev1.Protocol) nodeapi.Fate {
	ctx, cancel := context.WithTimeout(ctx, replyTime)
	defer cancel()
	for ; ctx.Err() == nil; lifecycle.Sleep(ctx, 20*time.Millisecond) {
		if replied(protocol, p.To, p.src) {
			p.say("beyond", "a reply has come back")
			return nodeapi.Forwarded
		}
	}
	p.Steps = append(p.Steps, nodeapi.Step{
		Stage: "beyond", Unsure: true, Text: "it has left, and nothing has come back, or only a rejection",
	})
	return nodeapi.Unknown
}

// replied asks connection tracking about one connection, by the addresses that its replies have.
func replied(protocol corev1.Protocol, from, to netip.AddrPort) bool {
	tuple, err := replyTuple(protocol, from, to)
	if err != nil {
		return false
	}
	// The kernel marks its one answer as a part of many, so only the acknowledgement ends it.
	request := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_CTNETLINK<<8|nl.IPCTNL_MSG_CT_GET, unix.NLM_F_ACK)
	request.AddRawData(tuple)
	answers, err := request.Execute(unix.NETLINK_NETFILTER, 0)
	if err != nil || len(answers) == 0 || len(answers[0]) < nl.SizeofNfgenmsg {
		return false
	}
	attributes, _ := netlink.UnmarshalAttributes(answers[0][nl.SizeofNfgenmsg:]) // Then no reply is seen.
	return slices.ContainsFunc(attributes, func(a netlink.Attribute) bool {
		return a.Type == nl.CTA_STATUS && len(a.Data) == 4 && binary.BigEndian.Uint32(a.Data)&seenReply != 0
	})
}

func replyTuple(protocol corev1.Protocol, from, to netip.AddrPort) ([]byte, error) {
	family, src, dst := byte(unix.AF_INET), uint16(nl.CTA_IP_V4_SRC), uint16(nl.CTA_IP_V4_DST)
	if from.Addr().Is6() {
		family, src, dst = unix.AF_INET6, nl.CTA_IP_V6_SRC, nl.CTA_IP_V6_DST
	}
	number := uint8(unix.IPPROTO_TCP)
	if protocol == corev1.ProtocolUDP {
		number = unix.IPPROTO_UDP
	}
	encoder := netlink.NewAttributeEncoder()
	encoder.ByteOrder = binary.BigEndian
	encoder.Nested(nl.CTA_TUPLE_REPLY, func(tuple *netlink.AttributeEncoder) error {
		tuple.Nested(nl.CTA_TUPLE_IP, func(addrs *netlink.AttributeEncoder) error {
			addrs.Bytes(src, from.Addr().AsSlice())
			addrs.Bytes(dst, to.Addr().AsSlice())
			return nil
		})
		tuple.Nested(nl.CTA_TUPLE_PROTO, func(ports *netlink.AttributeEncoder) error {
			ports.Uint8(nl.CTA_PROTO_NUM, number)
			ports.Uint16(nl.CTA_PROTO_SRC_PORT, from.Port())
			ports.Uint16(nl.CTA_PROTO_DST_PORT, to.Port())
			return nil
		})
		return nil
	})
	attributes, err := encoder.Encode()
	return append([]byte{family, unix.NFNETLINK_V0, 0, 0}, attributes...), err
}
