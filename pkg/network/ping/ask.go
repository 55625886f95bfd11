package ping

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// repeatEvery keeps one lost packet from passing for silence.
const repeatEvery = 250 * time.Millisecond

// Answers reports whether the target answers a ping before ctx ends.
func Answers(ctx context.Context, probe Probe) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	pinger := NewPinger(ctx)
	for pinger.Send([]Probe{probe}) == nil {
		for again := time.After(repeatEvery); again != nil; {
			select {
			case <-ctx.Done():
				return false
			case <-again:
				again = nil
			case heard := <-pinger.Received():
				if !heard.Request {
					return true
				}
			}
		}
	}
	return false
}

// Reply is what a port makes of a probe.
type Reply int

// The replies.
const (
	Silence  Reply = iota
	Accepted       // TCP only
	// Refused is a reset or ICMP's "port unreachable": nothing listens, or a firewall says so.
	Refused
	// Prohibited is one of ICMP's messages that only a firewall sends. It is told apart for UDP only.
	Prohibited
	// StoppedHere says that a rule of this host kept a datagram from leaving.
	StoppedHere
)

// KnockTCP begins a handshake and resets it in place of its last step, so that the listener gets no connection.
func KnockTCP(ctx context.Context, to netip.AddrPort) Reply {
	dialer := net.Dialer{KeepAlive: -1, Control: func(_, _ string, raw syscall.RawConn) (err error) {
		controlErr := raw.Control(func(fd uintptr) {
			err = errors.Join(
				unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_DEFER_ACCEPT, 1),
				unix.SetsockoptLinger(int(fd), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}))
		})
		return errors.Join(controlErr, err)
	}}
	conn, err := dialer.DialContext(ctx, "tcp", to.String())
	switch {
	case err == nil:
		_ = conn.Close() // It holds no data.
		return Accepted
	case errors.Is(err, syscall.ECONNREFUSED):
		return Refused
	}
	return Silence
}

// KnockUDP sends empty datagrams until one is rejected or ctx ends. It is for ports that ignore those, as a tunnel's.
func KnockUDP(ctx context.Context, to netip.AddrPort) Reply {
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(to))
	if err != nil {
		return Silence
	}
	defer func() { _ = conn.Close() }() // It holds no data.
	for ctx.Err() == nil {
		if _, err = conn.Write(nil); err == nil {
			_ = conn.SetReadDeadline(time.Now().Add(repeatEvery)) // It fails only once the socket is closed.
			_, err = conn.Read(make([]byte, 1))
		}
		switch {
		case errors.Is(err, syscall.EPERM):
			return StoppedHere
		case errors.Is(err, syscall.ECONNREFUSED):
			return Refused
		// The kernel keeps "host unreachable" from a UDP socket, so this is not a machine that is off.
		case errors.Is(err, syscall.EHOSTUNREACH), errors.Is(err, syscall.EACCES):
			return Prohibited
		case !errors.Is(err, os.ErrDeadlineExceeded):
			return Silence
		}
	}
	return Silence
}
