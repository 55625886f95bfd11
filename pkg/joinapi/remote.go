package joinapi

import (
	"context"
	"net"
	"net/http/httptrace"
	"net/netip"

	"skerry/pkg/network/plan"
)

// Remote reports whether servers answer at some of the addresses, but at none of them directly: within one site,
// and with no NAT on the way.
func (c *Client) Remote(ctx context.Context, addresses []string) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type finding struct{ known, direct bool }
	findings := make(chan finding, len(addresses))
	for _, address := range addresses {
		go func() {
			var local, remote netip.Addr
			traced := httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) {
				local, remote = AddrOf(info.Conn.LocalAddr()), AddrOf(info.Conn.RemoteAddr())
			}})
			pong, err := call[Pong](traced, c, address, PingPath, nil)
			known := err == nil && pong.From.IsValid()
			findings <- finding{known, known && pong.From == local && pong.To == remote && plan.SameSite(local, remote)}
		}()
	}
	answered := false
	for range addresses {
		found := <-findings
		if found.direct {
			return false
		}
		answered = answered || found.known
	}
	return answered
}

// AddrOf returns the IP address of a TCP connection's end.
func AddrOf(end net.Addr) netip.Addr {
	tcp, _ := end.(*net.TCPAddr)
	return tcp.AddrPort().Addr().Unmap().WithZone("")
}
