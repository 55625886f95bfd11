package tunnel

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"skerry/pkg/config"
	"skerry/pkg/network/plan"
	"skerry/pkg/socket"
)

const maxReason = 500

// Router answers the apiserver's CONNECT requests, through a tunnel or directly.
type Router struct {
	Hub *Hub
	// Mode applies to nodes that are not connected, and so have not said what they admit.
	Mode config.EgressMode
	// Self is the server's own node, and Kubelet is where its kubelet listens.
	Self    string
	Kubelet netip.AddrPort
	// Sites returns the cluster's nodes, with their pods as far as those bear on the destination.
	Sites func(ctx context.Context, about Destination) ([]Site, error)
	// ClusterIP, if set, returns that of a Service whose endpoint at another site is the destination.
	ClusterIP func(context.Context, []Site, Destination) (netip.AddrPort, bool)
	// Dialed is told how each dial went.
	Dialed func(tunneled bool, err error)
}

// Serve answers on listener until that is closed. Whoever can connect to it may ask for any dial.
func (r *Router) Serve(ctx context.Context, listener net.Listener) error {
	socket.Serve(listener, func(conn net.Conn) { r.serve(ctx, conn) })
	return net.ErrClosed
}

func (r *Router) serve(ctx context.Context, conn net.Conn) {
	defer func() { _ = conn.Close() }()
	target, err := r.connect(ctx, conn)
	if err != nil {
		// Only the status line reaches the user, so the reason goes there.
		_, _ = fmt.Fprintf(conn, "HTTP/1.1 502 %s\r\nContent-Length: 0\r\n\r\n", statusText(err))
		return
	}
	_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n") // If the client is gone, Join ends both.
	socket.Splice(ctx, conn, target)
}

func (r *Router) connect(ctx context.Context, conn net.Conn) (net.Conn, error) {
	_ = conn.SetReadDeadline(time.Now().Add(dialTimeout))
	request, err := http.ReadRequest(bufio.NewReader(conn))
	if err = errors.Join(err, conn.SetReadDeadline(time.Time{})); err != nil {
		return nil, err
	}
	if request.Method != http.MethodConnect {
		return nil, errors.New("only CONNECT is served")
	}
	destination, err := ParseDestination(request.RequestURI)
	if err != nil {
		return nil, err
	}
	return r.Dial(ctx, destination)
}

// Dial connects to destination as the table says.
func (r *Router) Dial(ctx context.Context, destination Destination) (conn net.Conn, err error) {
	var path route
	defer func() { r.Dialed(path.tunneled, err) }()
	destination, sites, err := r.lookUp(ctx, destination)
	if err != nil {
		return nil, fmt.Errorf("look up %s: %w", destination, err)
	}
	path, err = decide(sites, r.Self, r.modes(), destination)
	if r.ClusterIP != nil && !path.tunneled && path.kind != kubelet && path.kind != pod {
		// The endpoint's own address may be anyone's here, and the load balancer has the way to it.
		if service, far := r.ClusterIP(ctx, sites, destination); far {
			if conn, err = dial(ctx, service.String()); err != nil {
				err = fmt.Errorf("cannot reach %s at another site, by way of %s: %w", destination, service, err)
			}
			return conn, err
		}
	}
	if err != nil {
		return nil, err
	}
	how := "directly"
	if path.tunneled {
		how = "through its tunnel"
		conn, err = r.Hub.dial(ctx, path.site.Name, destination)
	} else {
		conn, err = dial(ctx, r.directAddress(path, destination))
	}
	switch {
	case err == nil:
		return conn, nil
	case path.kind == elsewhere:
		return nil, fmt.Errorf("cannot reach %s: %w", destination, err)
	}
	return nil, fmt.Errorf("cannot reach %s on node %s %s: %w", destination, path.site.Name, how, err)
}

// lookUp turns a node's name into its address, except for its kubelet, which the tunnel reaches by name. The server's
// own resolver might take that name for loopback.
func (r *Router) lookUp(ctx context.Context, destination Destination) (Destination, []Site, error) {
	sites, err := r.Sites(ctx, destination)
	i := slices.IndexFunc(sites, func(site Site) bool { return site.Name == destination.Name })
	switch {
	case i < 0 || sites[i].classify(destination) == kubelet:
		return destination, sites, err
	case len(sites[i].Addrs) == 0:
		return destination, nil, errors.New("the node has no address")
	}
	return r.lookUp(ctx, Destination{Addr: sites[i].Addrs[0], Port: destination.Port})
}

func (r *Router) modes() func(string) config.EgressMode {
	connected := r.Hub.Modes()
	return func(node string) config.EgressMode {
		if mode, ok := connected[node]; ok {
			return mode
		}
		return r.Mode
	}
}

func (r *Router) directAddress(path route, destination Destination) string {
	switch {
	case path.kind == kubelet && path.site.Name == r.Self:
		return r.Kubelet.String()
	case (path.kind == declaredPort || path.kind == otherPort && !plan.IsPublic(destination.Addr)) && path.site.Apart &&
		len(path.site.PodRanges) > 0:
		return netip.AddrPortFrom(plan.Gateway(path.site.PodRanges[0]), destination.Port).String()
	case path.kind == kubelet && destination.Name != "" && len(path.site.Addrs) > 0:
		return netip.AddrPortFrom(path.site.Addrs[0], destination.Port).String()
	}
	return destination.String()
}

// statusText keeps an agent's words from ending the status line.
func statusText(err error) string {
	text := strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' {
			return ' '
		}
		return r
	}, err.Error())
	return text[:min(len(text), maxReason)]
}
