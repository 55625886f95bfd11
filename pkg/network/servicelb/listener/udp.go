package listener

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"skerry/pkg/network/servicelb/model"
)

// idleTimeout ends a UDP flow on which neither side has sent.
const idleTimeout = 30 * time.Second

var buffers = sync.Pool{New: func() any { return new([1 << 16]byte) }}

// receive passes one datagram to use. It takes a buffer only once there is one, since most of a
// node's sockets wait for ever.
func receive(conn *net.UDPConn, use func(datagram []byte, from netip.AddrPort)) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var peekErr error
	if err := raw.Read(func(fd uintptr) bool {
		_, _, peekErr = unix.Recvfrom(int(fd), make([]byte, 1), unix.MSG_PEEK)
		return !errors.Is(peekErr, unix.EAGAIN)
	}); err != nil || peekErr != nil {
		return errors.Join(err, peekErr)
	}
	buffer := buffers.Get().(*[1 << 16]byte)
	defer buffers.Put(buffer)
	n, from, err := conn.ReadFromUDPAddrPort(buffer[:])
	if err == nil {
		use(buffer[:n], from)
	}
	return err
}

// udpFlows are the clients of one UDP socket, each with a socket of its own towards a backend.
type udpFlows struct {
	*Proxy
	at       model.Socket
	conn     *net.UDPConn
	byClient sync.Map // netip.AddrPort to *net.UDPConn
}

// ServePackets carries a socket's datagrams until it is closed.
func (p *Proxy) ServePackets(at model.Socket, conn *net.UDPConn) {
	f := &udpFlows{Proxy: p, at: at, conn: conn}
	for !errors.Is(receive(conn, f.forward), net.ErrClosed) {
	}
	for _, backend := range f.byClient.Range {
		_ = backend.(*net.UDPConn).Close()
	}
}

func (f *udpFlows) forward(datagram []byte, client netip.AddrPort) {
	if backend := f.backendFor(client); backend != nil {
		_ = backend.SetReadDeadline(time.Now().Add(idleTimeout))
		_, _ = backend.Write(datagram) // It is a lost datagram.
	}
}

func (f *udpFlows) backendFor(client netip.AddrPort) *net.UDPConn {
	endpoints := f.endpoints(f.at, client.Addr().Unmap())
	if known, found := f.byClient.Load(client); found {
		backend := known.(*net.UDPConn)
		if slices.Contains(endpoints, backend.RemoteAddr().(*net.UDPAddr).AddrPort()) {
			return backend
		}
		_ = backend.Close()
	}
	if len(endpoints) == 0 || !f.admit() {
		return nil
	}
	backend, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(endpoints[0]))
	if err != nil {
		f.sessions.Add(-1)
		return nil
	}
	f.byClient.Store(client, backend)
	go f.answer(client, backend)
	return backend
}

func (f *udpFlows) answer(client netip.AddrPort, backend *net.UDPConn) {
	for receive(backend, func(datagram []byte, _ netip.AddrPort) {
		_ = backend.SetReadDeadline(time.Now().Add(idleTimeout))
		_, _ = f.conn.WriteToUDPAddrPort(datagram, client) // It is a lost datagram.
	}) == nil {
	}
	f.byClient.CompareAndDelete(client, backend)
	_ = backend.Close()
	f.sessions.Add(-1)
}
