package apiproxy

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"time"

	"skerry/pkg/health"
	"skerry/pkg/latest"
	"skerry/pkg/network/host"
	"skerry/pkg/socket"
)

// routeWait is how long a client is held while no server answers.
const routeWait = 5 * time.Second

// Addr returns the proxy's address.
func Addr(port uint16) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), port)
}

// Listen takes the proxy's port.
func Listen(port uint16) (net.Listener, error) {
	listener, err := net.Listen("tcp", Addr(port).String())
	if err != nil {
		return nil, health.New("port-taken", "cannot take the port of the node's API proxy: %v", err).
			Fix("stop the program that holds it, or choose another port with lb-server-port")
	}
	return listener, nil
}

// Proxy passes connections on, untouched.
type Proxy struct {
	Routes *latest.Value[[]Route]
	Facts  *latest.Value[host.Facts]
	// While Offline, they go to the socket Cache, and not to a server.
	Offline *latest.Value[bool]
	Cache   string
}

// Serve takes the listener's connections until ctx ends.
func (p Proxy) Serve(ctx context.Context, listener net.Listener) error {
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	socket.Serve(listener, func(client net.Conn) { p.forward(ctx, client) })
	return nil
}

func (p Proxy) forward(ctx context.Context, client net.Conn) {
	defer func() { _ = client.Close() }()
	if !p.Offline.Get() && p.toServer(ctx, client) || !p.Offline.Get() {
		return
	}
	if cache, err := net.Dial("unix", p.Cache); err == nil {
		socket.Splice(ctx, client, cache)
	}
}

// toServer reports whether a server has taken the connection.
func (p Proxy) toServer(ctx context.Context, client net.Conn) bool {
	ctx, stop := p.Offline.While(ctx, func(offline bool) bool { return !offline })
	defer stop()
	limited, cancel := context.WithTimeout(ctx, routeWait)
	defer cancel()
	known, _ := p.Routes.Await(limited, func(r []Route) bool { return len(r) > 0 }) // With none, the caller is turned away.
	for _, route := range known {
		server, err := (&net.Dialer{Timeout: pingTimeout}).DialContext(ctx, "tcp", route.Remote.String())
		if err == nil {
			ctx, cancel := WhileRouted(ctx, p.Routes, route)
			defer cancel()
			go func() {
				awaitAddressLoss(ctx, p.Facts, server)
				cancel()
			}()
			socket.Splice(ctx, client, server)
			return true
		}
	}
	return false
}

// awaitAddressLoss returns when the host has lost conn's own address, or when ctx ends. Peers
// learn a node's new address through the API, so that must not wait for TCP to notice.
func awaitAddressLoss(ctx context.Context, facts *latest.Value[host.Facts], conn net.Conn) {
	local := conn.LocalAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()
	// The facts may not have caught up with a new address yet.
	for _, wanted := range []bool{true, false} {
		_, _ = facts.Await(ctx, func(f host.Facts) bool { // It fails only when ctx ends.
			_, held := f.InterfaceWith(local)
			return held == wanted
		})
	}
}

// WhileRouted returns a context that ends when route gives way to another, so that a connection
// on a dead path does not wait for TCP to notice. While no route answers it goes on: a server
// that is only slow keeps its connections.
func WhileRouted(ctx context.Context, routes *latest.Value[[]Route], route Route) (context.Context, context.CancelFunc) {
	return routes.While(ctx, func(r []Route) bool { return len(r) == 0 || slices.Contains(r, route) })
}
