package listener

import (
	"context"
	"crypto/sha256"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"skerry/pkg/network/servicelb/model"
	"skerry/pkg/socket"
)

const (
	dialTimeout = 5 * time.Second
	// maxSessions bounds the connections and UDP flows, each of which takes descriptors.
	maxSessions = 8192
)

// Proxy serves any number of listeners. Its zero value refuses everything.
type Proxy struct {
	index    atomic.Pointer[model.Index]
	sessions atomic.Int32
}

// Use makes new connections follow state.
func (p *Proxy) Use(state model.State) { p.index.Store(state.Index()) }

// endpoints returns those that a client may reach through socket, the one to try first at the front.
func (p *Proxy) endpoints(at model.Socket, client netip.Addr) []netip.AddrPort {
	index := p.index.Load()
	if index == nil {
		return nil
	}
	target, _ := index.Target(at, client)
	if !target.Sources.Admit(client) {
		return nil
	}
	addrs := make([]netip.AddrPort, len(target.Endpoints))
	for i, endpoint := range target.Endpoints {
		addrs[i] = endpoint.Addr
	}
	if target.Affinity > 0 {
		slices.SortFunc(addrs, func(a, b netip.AddrPort) int { return slices.Compare(rank(client, a), rank(client, b)) })
	} else {
		rand.Shuffle(len(addrs), func(i, j int) { addrs[i], addrs[j] = addrs[j], addrs[i] })
	}
	return addrs
}

// rank orders endpoints for a client, the same way each time, so affinity needs no memory.
func rank(client netip.Addr, endpoint netip.AddrPort) []byte {
	sum := sha256.Sum256(append(client.AsSlice(), endpoint.Addr().AsSlice()...))
	return sum[:]
}

func (p *Proxy) admit() bool {
	if p.sessions.Add(1) > maxSessions {
		p.sessions.Add(-1)
		return false
	}
	return true
}

// ServeStream carries a listener's connections until it is closed.
func (p *Proxy) ServeStream(at model.Socket, listener net.Listener) {
	socket.Serve(listener, func(conn net.Conn) {
		if p.admit() {
			p.carry(at, conn.(*net.TCPConn))
		} else {
			reset(conn.(*net.TCPConn))
		}
	})
}

func (p *Proxy) carry(at model.Socket, conn *net.TCPConn) {
	defer p.sessions.Add(-1)
	endpoints := p.endpoints(at, conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap())
	for _, endpoint := range endpoints[:min(len(endpoints), 3)] {
		if backend, err := net.DialTimeout("tcp", endpoint.String(), dialTimeout); err == nil {
			socket.Splice(context.Background(), conn, backend)
			return
		}
	}
	reset(conn)
}

func reset(conn *net.TCPConn) {
	_ = conn.SetLinger(0) // The client then sees an ordinary close.
	_ = conn.Close()
}
