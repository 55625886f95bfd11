package nft

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"syscall"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// commit sends the transaction. The kernel handles it during the write, and answers only the
// messages that it refuses, so an empty socket afterwards means success.
func (b *batch) commit() error {
	if b.err != nil || len(b.messages) == 0 {
		return b.err
	}
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_NETFILTER)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }() // A netlink socket holds no data.
	wire := b.frame()
	if unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, len(wire)+4096) != nil {
		// In a user namespace only the bounded form is allowed.
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, len(wire)+4096) // If too small, Sendto fails.
	}
	_ = unix.SetsockoptInt(fd, unix.SOL_NETLINK, unix.NETLINK_CAP_ACK, 1) // It only shortens an error.
	if err := unix.Sendto(fd, wire, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return fmt.Errorf("send a transaction of %d bytes: %w", len(wire), err)
	}
	answer := make([]byte, 4096)
	n, _, err := unix.Recvfrom(fd, answer, unix.MSG_DONTWAIT)
	if errors.Is(err, unix.EAGAIN) {
		return nil
	} else if err != nil {
		return err
	}
	return b.explain(answer[:n])
}

// frame numbers the messages from 1, between the two that delimit a transaction.
func (b *batch) frame() []byte {
	var wire []byte
	put := func(sequence int, header netlink.Header, data []byte) {
		wire = binary.NativeEndian.AppendUint32(wire, uint32(unix.SizeofNlMsghdr+len(data)))
		wire = binary.NativeEndian.AppendUint16(wire, uint16(header.Type))
		wire = binary.NativeEndian.AppendUint16(wire, uint16(header.Flags))
		wire = binary.NativeEndian.AppendUint32(wire, uint32(sequence))
		wire = append(append(wire, 0, 0, 0, 0), data...)
	}
	subsystem := []byte{unix.AF_UNSPEC, unix.NFNETLINK_V0, 0, unix.NFNL_SUBSYS_NFTABLES}
	put(0, netlink.Header{Type: unix.NFNL_MSG_BATCH_BEGIN, Flags: netlink.Request}, subsystem)
	for i, m := range b.messages {
		put(i+1, m.Header, m.Data)
	}
	put(0, netlink.Header{Type: unix.NFNL_MSG_BATCH_END, Flags: netlink.Request}, subsystem)
	return wire
}

func (b *batch) explain(answer []byte) error {
	messages, err := syscall.ParseNetlinkMessage(answer)
	if err != nil || len(messages) == 0 || len(messages[0].Data) < 4 {
		return errors.Join(errors.New("the kernel's answer is unreadable"), err)
	}
	errno := unix.Errno(-int32(binary.NativeEndian.Uint32(messages[0].Data)))
	if i := int(messages[0].Header.Seq) - 1; i >= 0 && i < len(b.subjects) {
		return fmt.Errorf("%s: %w", b.subjects[i], errno)
	}
	return errno
}

// query asks the kernel one question, and returns the attributes of each answer.
func (t tableID) query(kind int, flags netlink.HeaderFlags, attrs attributes) ([]attributes, error) {
	conn, err := netlink.Dial(unix.NETLINK_NETFILTER, nil)
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }() // A netlink socket holds no data.
	messages, err := conn.Execute(t.message(kind, flags, attrs))
	var answers []attributes
	for _, m := range messages {
		if len(m.Data) > 4 {
			answers = append(answers, m.Data[4:])
		}
	}
	return answers, err
}

func (a attributes) all() iter.Seq2[uint16, attributes] {
	return func(yield func(uint16, attributes) bool) {
		for rest := a; len(rest) >= unix.SizeofNlAttr; {
			length, kind := int(binary.NativeEndian.Uint16(rest)), binary.NativeEndian.Uint16(rest[2:])
			if length < unix.SizeofNlAttr || length > len(rest) || !yield(kind&^unix.NLA_F_NESTED, rest[unix.SizeofNlAttr:length]) {
				return
			}
			rest = rest[min(len(rest), (length+3)&^3):]
		}
	}
}

func (a attributes) get(wanted uint16) attributes {
	for kind, data := range a.all() {
		if kind == wanted {
			return data
		}
	}
	return nil
}
