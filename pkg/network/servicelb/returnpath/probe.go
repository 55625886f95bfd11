package returnpath

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"time"

	"github.com/mdlayher/arp"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/plan"
	"skerry/pkg/network/servicelb/model"
)

// failureThreshold is the number of probes in a row that a peer may leave unanswered.
const failureThreshold = 3

// probeAddr is on every node's device. The kernel answers ARP for it, also while skerry is down.
var probeAddr = netip.AddrFrom4([4]byte{169, 254, 83, 254})

func ensureProbeAddr(link netlink.Link) error {
	err := netlink.AddrAdd(link, &netlink.Addr{
		IPNet: ipfamily.IPNet(ipfamily.Host(probeAddr)), Scope: unix.RT_SCOPE_LINK,
	})
	if errors.Is(err, unix.EEXIST) {
		return nil
	}
	return err
}

// Prober finds the peers that the return path does not reach, as when a firewall between the nodes
// blocks its port. Its zero value is ready to use.
type Prober struct {
	fd, device int // device is 0 while there is no socket
	unanswered map[string]int
}

// Suspect takes peers for silent until they answer.
func (p *Prober) Suspect(peers []string) {
	p.unanswered = map[string]int{}
	for _, peer := range peers {
		p.unanswered[peer] = failureThreshold
	}
}

// Round reads the answers to the last round, sends new probes, and returns the silent peers. It
// never waits, so a busy machine cannot make a peer look silent.
func (p *Prober) Round(self string, peers []string) (silent []string) {
	if len(peers) == 0 || !p.open() {
		p.Close()
		return nil
	}
	answered := p.answers()
	unanswered := map[string]int{}
	for _, peer := range peers {
		mac, count := model.MAC(peer), p.unanswered[peer]
		if answered[string(mac)] {
			count = 0
		}
		if count >= failureThreshold {
			silent = append(silent, peer)
		}
		unanswered[peer] = count + 1
		p.send(model.MAC(self), mac)
	}
	p.unanswered = unanswered
	return silent
}

// Answers reports whether a peer answers on the return path before ctx ends.
func Answers(ctx context.Context, self, peer string) bool {
	var p Prober
	defer p.Close()
	for wait := time.Millisecond; ctx.Err() == nil && p.open(); wait = min(2*wait, 100*time.Millisecond) {
		p.send(model.MAC(self), model.MAC(peer))
		if time.Sleep(wait); p.answers()[string(model.MAC(peer))] {
			return true
		}
	}
	return false
}

// Close releases the socket.
func (p *Prober) Close() {
	if p.device != 0 {
		_ = unix.Close(p.fd) // It holds no data.
		p.device = 0
	}
}

func (p *Prober) address(mac net.HardwareAddr) *unix.SockaddrLinklayer {
	protocol := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ARP))
	address := &unix.SockaddrLinklayer{Protocol: protocol, Ifindex: p.device, Halen: uint8(len(mac))}
	copy(address.Addr[:], mac)
	return address
}

func (p *Prober) open() bool {
	link, err := netlink.LinkByName(plan.ReturnPathDevice)
	if err != nil || link.Attrs().Index == p.device {
		return err == nil
	}
	p.Close()
	if p.fd, err = unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0); err != nil {
		return false
	}
	p.device = link.Attrs().Index
	// Between two rounds, every peer's answer and its own probe wait here.
	_ = unix.SetsockoptInt(p.fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 2<<20) // A user namespace refuses it.
	if unix.Bind(p.fd, p.address(nil)) != nil {
		p.Close() // Unbound, it would hear no answer, and every peer would seem silent.
	}
	return p.device != 0
}

// send asks as a host without an address does, which teaches the peer nothing.
func (p *Prober) send(from, to net.HardwareAddr) {
	packet, err := arp.NewPacket(arp.OperationRequest, from, netip.IPv4Unspecified(), to, probeAddr)
	if err != nil {
		return
	}
	if frame, err := packet.MarshalBinary(); err == nil {
		_ = unix.Sendto(p.fd, frame, 0, p.address(to)) // It counts as unanswered.
	}
}

func (p *Prober) answers() map[string]bool {
	answered := map[string]bool{}
	frame := make([]byte, 128)
	for {
		n, err := unix.Read(p.fd, frame)
		if err != nil {
			return answered
		}
		var packet arp.Packet
		if packet.UnmarshalBinary(frame[:n]) == nil && packet.Operation == arp.OperationReply {
			answered[string(packet.SenderHardwareAddr)] = true
		}
	}
}
