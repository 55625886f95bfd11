// Package ping finds out, with ICMP echo requests, whether peers answer and how large a packet gets to
// them. A peer's kernel does the answering, so a peer whose skerry is restarting stays reachable.
package ping

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"
)

// A probe's payload is magic, the sender's nonce, the target, the time of sending, and padding.
const (
	magic       = "skerry"
	nonceLength = 10
	headLength  = len(magic) + nonceLength
	icmpHeader  = 8
)

// Probe is an echo request to send.
type Probe struct {
	Target netip.Addr // a zone must be the index of a device
	Source netip.Addr // optional
	Size   int        // of the IP packet; 0 for the smallest
}

// Packet is the answer to one of our probes, or a peer's own probe.
type Packet struct {
	Addr    netip.Addr // the target that answered, or the source of the request
	Size    int
	Request bool
	// RoundTrip is how long an answer took.
	RoundTrip time.Duration
}

// Pinger sends probes and receives pings and their replies. It opens a family's socket when that is first needed.
type Pinger struct {
	ctx      context.Context
	head     []byte
	epoch    time.Time
	conns    map[bool]*net.IPConn // by whether it is IPv4's
	received chan Packet
}

// NewPinger returns a pinger that works until ctx ends.
func NewPinger(ctx context.Context) *Pinger {
	head := []byte(magic + rand.Text()[:nonceLength])
	return &Pinger{ctx: ctx, head: head, epoch: time.Now(), conns: map[bool]*net.IPConn{}, received: make(chan Packet, 1024)}
}

// Received delivers what the pinger hears. It drops packets that are not taken in time.
func (p *Pinger) Received() <-chan Packet { return p.received }

// Send sends probes. Its error is about its sockets: a probe that cannot leave is just unanswered.
func (p *Pinger) Send(probes []Probe) error {
	for _, probe := range probes {
		is4 := probe.Target.Is4()
		conn, err := p.conn(is4)
		if err != nil {
			return fmt.Errorf("open an ICMP socket: %w", err)
		}
		target := probe.Target.As16()
		payload := append(bytes.Clone(p.head), target[:]...)
		payload = binary.BigEndian.AppendUint64(payload, uint64(time.Since(p.epoch)))
		payload = append(payload, make([]byte, max(0, probe.Size-ipHeader(is4)-icmpHeader-len(payload)))...)
		message := icmp.Message{Type: ipv6.ICMPTypeEchoRequest, Body: &icmp.Echo{ID: int(p.head[len(magic)]), Data: payload}}
		control := (&ipv6.ControlMessage{Src: probe.Source.AsSlice()}).Marshal()
		if is4 {
			message.Type, control = ipv4.ICMPTypeEcho, (&ipv4.ControlMessage{Src: probe.Source.AsSlice()}).Marshal()
		}
		packet, err := message.Marshal(nil)
		if err != nil {
			return err
		}
		send(conn, packet, control, probe.Target)
	}
	return nil
}

// send never waits for room in the socket, which packets to a dead neighbour can fill.
func send(conn *net.IPConn, packet, control []byte, target netip.Addr) {
	var to unix.Sockaddr
	if target.Is4() {
		to = &unix.SockaddrInet4{Addr: target.As4()}
	} else {
		zone, _ := strconv.ParseUint(target.Zone(), 10, 32) // Most addresses have none, which is 0.
		to = &unix.SockaddrInet6{Addr: target.As16(), ZoneId: uint32(zone)}
	}
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // It fails only once the socket is closed.
			_ = unix.Sendmsg(int(fd), packet, control, to, unix.MSG_DONTWAIT) // It counts as unanswered.
		})
	}
}

func ipHeader(is4 bool) int {
	if is4 {
		return ipv4.HeaderLen
	}
	return ipv6.HeaderLen
}

func (p *Pinger) conn(is4 bool) (*net.IPConn, error) {
	if conn := p.conns[is4]; conn != nil {
		return conn, nil
	}
	// PMTUDISC_PROBE sends whole packets whatever MTU their route has.
	network, level, option := "ip6:58", unix.IPPROTO_IPV6, unix.IPV6_MTU_DISCOVER
	if is4 {
		network, level, option = "ip4:1", unix.IPPROTO_IP, unix.IP_MTU_DISCOVER
	}
	listener := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		controlErr := raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), level, option, unix.IP_PMTUDISC_PROBE) })
		return errors.Join(controlErr, err)
	}}
	opened, err := listener.ListenPacket(p.ctx, network, "")
	if err != nil {
		return nil, err
	}
	conn := opened.(*net.IPConn)
	context.AfterFunc(p.ctx, func() { _ = conn.Close() })
	p.conns[is4] = conn
	go p.listen(conn, is4)
	return conn, nil
}

func (p *Pinger) listen(conn *net.IPConn, is4 bool) {
	request, reply := byte(ipv6.ICMPTypeEchoRequest), byte(ipv6.ICMPTypeEchoReply)
	if is4 {
		request, reply = byte(ipv4.ICMPTypeEcho), byte(ipv4.ICMPTypeEchoReply)
	}
	buffer := make([]byte, 1<<16)
	for {
		n, from, err := conn.ReadFromIP(buffer)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil || n < icmpHeader+headLength+net.IPv6len {
			continue
		}
		packet, payload := Packet{Size: ipHeader(is4) + n}, buffer[icmpHeader:n]
		switch {
		case buffer[0] == reply && bytes.HasPrefix(payload, p.head):
			packet.Addr = netip.AddrFrom16([16]byte(payload[headLength:]))
			if sent := payload[headLength+net.IPv6len:]; len(sent) >= 8 {
				packet.RoundTrip = time.Since(p.epoch) - time.Duration(binary.BigEndian.Uint64(sent))
			}
		case buffer[0] == request && bytes.HasPrefix(payload, []byte(magic)):
			packet.Addr, _ = netip.AddrFromSlice(from.IP)
			packet.Request = true
		default:
			continue
		}
		packet.Addr = packet.Addr.Unmap()
		select {
		case p.received <- packet:
		default:
		}
	}
}
