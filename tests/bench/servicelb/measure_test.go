package servicelb

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"skerry/tests/bench/figure"
	"skerry/tests/lab/netns"
)

const (
	rounds = 101
	round  = 120 * time.Millisecond

	// The ports on which the benchmark itself listens inside a backend pod.
	bulkPort, acceptPort = 9001, 9002
)

// backend is a pod with the benchmark's two servers in its network namespace.
type backend struct {
	addr     netip.Addr
	listener int // of acceptPort
}

func serveIn(b *testing.B, pod *netns.Namespace, addr netip.Addr) backend {
	bulk := pod.Listen(b, "tcp4", netip.AddrPortFrom(addr, bulkPort).String())
	go func() {
		block := make([]byte, 256<<10)
		for {
			conn, err := bulk.Accept()
			if err != nil {
				return
			}
			for err == nil {
				_, err = conn.Write(block)
			}
			_ = conn.Close()
		}
	}()
	file, err := pod.Listen(b, "tcp4", netip.AddrPortFrom(addr, acceptPort).String()).(*net.TCPListener).File()
	check(b, err)
	b.Cleanup(func() { _ = file.Close() }) // It is a listener.
	fd := int(file.Fd())
	check(b, errors.Join(unix.SetNonblock(fd, false), unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &timeout)))
	return backend{addr, fd}
}

var timeout = unix.Timeval{Sec: 10}

func check(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// path leads from the client to a backend's two servers, which it finds at port and port+1.
type path struct {
	backend
	to netip.AddrPort
}

func (r *rig) throughput(b *testing.B, p path) float64 {
	conn, err := r.client.DialContext(b.Context(), "tcp", p.to.String())
	check(b, err)
	defer func() { _ = conn.Close() }()
	buffer := make([]byte, 256<<10)
	_ = conn.SetDeadline(time.Now().Add(10 * time.Second))
	for range 32 { // the window opens
		_, err = io.ReadFull(conn, buffer)
		check(b, err)
	}
	bytes, started := 0, time.Now()
	for time.Since(started) < round {
		n, err := conn.Read(buffer)
		check(b, err)
		bytes += n
	}
	return float64(bytes) * 8 / 1e9 / time.Since(started).Seconds()
}

// connections plays both ends on one thread, so that the figure is the kernel's work and not the
// scheduler's.
func (r *rig) connections(b *testing.B, p path) float64 {
	for _, ns := range r.tracking {
		check(b, ns.Do(func() error { return netlink.ConntrackTableFlush(netlink.ConntrackTable) }))
	}
	to := &unix.SockaddrInet4{Addr: p.to.Addr().As4(), Port: int(p.to.Port()) + 1}
	count, started := 0, time.Now()
	check(b, r.client.Net().Do(func() error {
		for ; time.Since(started) < round; count++ {
			if err := exchange(to, p.listener); err != nil && !errors.Is(err, unix.EINTR) {
				return err
			}
		}
		return nil
	}))
	return float64(count) / time.Since(started).Seconds()
}

// exchange connects, sends a byte each way, and ends with a reset, which leaves no TIME_WAIT.
func exchange(to unix.Sockaddr, listener int) error {
	client, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
	if err != nil {
		return err
	}
	server := -1
	defer func() { _, _ = unix.Close(client), unix.Close(server) }() // The server may be -1.
	if err := errors.Join(unix.SetsockoptLinger(client, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}), unix.Connect(client, to)); err != nil {
		return err
	}
	for server < 0 {
		if server, _, err = unix.Accept(listener); err != nil && !errors.Is(err, unix.EINTR) {
			return err
		}
	}
	message := []byte{0}
	for _, ends := range [][2]int{{client, server}, {server, client}} {
		_, writeErr := unix.Write(ends[0], message)
		if _, err := unix.Read(ends[1], message); err != nil || writeErr != nil {
			return errors.Join(writeErr, err)
		}
	}
	return nil
}

// compare measures the paths in turn, round after round and each round from another start. It
// returns the first one's median, and the median of its ratio to each of the others.
func compare(b *testing.B, measure func(*testing.B, path) float64, paths ...path) (first float64, ratios []float64) {
	samples := make([][]float64, len(paths))
	for start := range rounds {
		for i := range paths {
			i = (start + i) % len(paths)
			samples[i] = append(samples[i], measure(b, paths[i]))
		}
	}
	for _, other := range samples[1:] {
		for i := range other {
			other[i] = samples[0][i] / other[i]
		}
		ratios = append(ratios, figure.Median(other))
	}
	return figure.Median(samples[0]), ratios
}
