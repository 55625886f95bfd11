package listener

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/network/servicelb/model"
)

// The layout of inet_diag_req_v2 and inet_diag_msg, from linux/inet_diag.h.
const (
	requestSize     = 56
	answerSize      = 72
	portOffset      = 4
	addrOffset      = 8
	inodeOffset     = 68
	v6OnlyAttribute = 11
)

// listening returns the host's TCP listeners or UDP sockets. Unlike /proc/net/tcp, the kernel then
// skips the connections, and says whether an IPv6 socket takes IPv4 too. Where it cannot answer,
// a failing bind still protects the holder.
func listening(protocol corev1.Protocol) []Hold { return listeningIn(0, protocol) }

// listeningIn takes the descriptor of a network namespace, or 0 for the host's.
func listeningIn(namespace int, protocol corev1.Protocol) []Hold {
	request := make([]byte, requestSize)
	switch protocol {
	case corev1.ProtocolTCP:
		request[1] = unix.IPPROTO_TCP
		binary.NativeEndian.PutUint32(request[4:], 1<<unix.BPF_TCP_LISTEN)
	case corev1.ProtocolUDP:
		request[1] = unix.IPPROTO_UDP
		binary.NativeEndian.PutUint32(request[4:], 1<<unix.BPF_TCP_CLOSE|1<<unix.BPF_TCP_ESTABLISHED)
	default:
		return nil
	}
	conn, err := netlink.Dial(unix.NETLINK_SOCK_DIAG, &netlink.Config{NetNS: namespace})
	if err != nil {
		return nil
	}
	defer func() { _ = conn.Close() }() // A netlink socket holds no data.
	var holds []Hold
	for _, family := range []byte{unix.AF_INET, unix.AF_INET6} {
		request[0] = family
		answers, _ := conn.Execute(netlink.Message{ // Without an answer, a failing bind protects the holder.
			Header: netlink.Header{Type: unix.SOCK_DIAG_BY_FAMILY, Flags: netlink.Request | netlink.Dump}, Data: request,
		})
		for _, answer := range answers {
			if len(answer.Data) >= answerSize {
				holds = append(holds, readSocket(protocol, answer.Data)...)
			}
		}
	}
	return holds
}

func readSocket(protocol corev1.Protocol, data []byte) []Hold {
	hold := Hold{inode: binary.NativeEndian.Uint32(data[inodeOffset:])}
	hold.Port = model.Port{Protocol: protocol, Number: binary.BigEndian.Uint16(data[portOffset:])}
	if data[0] == unix.AF_INET {
		hold.Addr = netip.AddrFrom4([4]byte(data[addrOffset:]))
		return []Hold{hold}
	}
	hold.Addr = netip.AddrFrom16([16]byte(data[addrOffset:])).Unmap()
	if hold.Addr != netip.IPv6Unspecified() {
		return []Hold{hold}
	}
	attributes, _ := netlink.UnmarshalAttributes(data[answerSize:]) // Without them it is taken to hold IPv4 too.
	if slices.ContainsFunc(attributes, func(a netlink.Attribute) bool { return a.Type == v6OnlyAttribute && slices.Equal(a.Data, []byte{1}) }) {
		return []Hold{hold}
	}
	twin := hold
	twin.Addr = netip.IPv4Unspecified()
	return []Hold{hold, twin}
}

// ownerOf names the process with the lowest id among those that have a socket open: of a server
// with workers, usually the parent.
func ownerOf(inode uint32) model.Holder {
	entries, _ := os.ReadDir("/proc") // The holder then stays unnamed.
	var pids []int
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			pids = append(pids, pid)
		}
	}
	slices.Sort(pids)
	wanted := fmt.Sprintf("socket:[%d]", inode)
	for _, pid := range pids {
		dir := filepath.Join("/proc", strconv.Itoa(pid))
		files, _ := os.ReadDir(filepath.Join(dir, "fd")) // It may have ended.
		for _, file := range files {
			if target, err := os.Readlink(filepath.Join(dir, "fd", file.Name())); err == nil && target == wanted {
				name, _ := os.ReadFile(filepath.Join(dir, "comm")) // It may have ended.
				// A process chooses its own name.
				quoted := strconv.QuoteToASCII(strings.TrimSpace(string(name)))
				return model.Holder{Name: quoted[1 : len(quoted)-1], PID: pid}
			}
		}
	}
	return model.Holder{Name: "the kernel or an unseen process"}
}

// Holding returns what listens at socket, if anything does. An invalid address stands for any.
func Holding(at model.Socket) (Hold, bool) {
	for _, hold := range listening(at.Protocol) {
		if hold.Port == at.Port && (!at.Addr.IsValid() || covers(hold.Addr, at.Addr)) {
			hold.Holder = ownerOf(hold.inode)
			return hold, true
		}
	}
	return Hold{}, false
}

// ListensIn reports whether anything listens at socket in the network namespace with this descriptor.
func ListensIn(namespace int, at model.Socket) bool {
	return slices.ContainsFunc(listeningIn(namespace, at.Protocol), func(hold Hold) bool {
		return hold.Port == at.Port && covers(hold.Addr, at.Addr)
	})
}
