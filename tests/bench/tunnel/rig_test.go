// Package tunnel measures the egress tunnel over loopback, beside direct TLS.
package tunnel

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"testing"
	"time"

	"skerry/pkg/config"
	"skerry/pkg/latest"
	"skerry/pkg/pki"
	"skerry/pkg/socket"
	"skerry/pkg/tunnel"
	"skerry/tests/lab/bounded"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// rig is a server's end of the tunnel behind TLS, as the join API has it.
type rig struct {
	router               *tunnel.Router
	address              string
	serverTLS, clientTLS *tls.Config
	sites                []tunnel.Site
}

func newRig(b *testing.B) *rig {
	ca := must(pki.NewCA("bench", time.Now()))
	pair := must(ca.Issue(pki.Identity{DNSNames: []string{"bench"}}, time.Now()))
	r := &rig{
		serverTLS: &tls.Config{Certificates: []tls.Certificate{must(tls.X509KeyPair(pair.Cert, pair.Key))}},
		clientTLS: &tls.Config{RootCAs: pki.Pool(ca.Cert), ServerName: "bench"},
	}
	r.router = &tunnel.Router{
		Hub: &tunnel.Hub{Changed: func(string) {}}, Mode: config.EgressAgent, Dialed: func(bool, error) {},
		Sites: func(context.Context, tunnel.Destination) ([]tunnel.Site, error) { return r.sites, nil },
	}
	listener := listen(b)
	r.address = listener.Addr().String()
	accept := func(w http.ResponseWriter, request *http.Request) {
		r.router.Hub.Accept(w, request, request.URL.Path[1:])
	}
	secure := tls.NewListener(socket.BatchingListener{Listener: listener}, r.serverTLS)
	go func() { _ = http.Serve(secure, http.HandlerFunc(accept)) }() // It ends with the benchmark.
	return r
}

// agent connects a node whose kubelet is at target, through via, and returns how to dial it.
func (r *rig) agent(ctx context.Context, via, target string) func() net.Conn {
	site := tunnel.Site{Name: fmt.Sprint("node", len(r.sites)), KubeletPort: 10250}
	r.sites = append(r.sites, site)
	offer := latest.Of(tunnel.Offer{Mode: config.EgressAgent, Site: site, Kubelet: netip.MustParseAddrPort(target)})
	conn := tls.Client(socket.Batching(must(net.Dial("tcp", via))), r.clientTLS)
	go func() { _ = tunnel.Hold(ctx, conn, "https://bench/"+site.Name, offer, func() {}) }() // It ends with ctx.
	return func() net.Conn {
		return bounded.Conn(must(r.router.Dial(ctx, tunnel.Destination{Name: site.Name, Port: 10250})))
	}
}

func listen(b *testing.B) net.Listener {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	b.Cleanup(func() { _ = listener.Close() })
	return listener
}

func serve(listener net.Listener, handle func(net.Conn)) string {
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				handle(conn)
				_ = conn.Close()
			}()
		}
	}()
	return listener.Addr().String()
}

// flood writes until the reader goes away.
func flood(conn net.Conn) {
	go func() {
		_, _ = io.Copy(io.Discard, conn) // Any end will do.
		_ = conn.Close()
	}()
	block := make([]byte, 256<<10)
	for _, err := conn.Write(block); err == nil; _, err = conn.Write(block) {
	}
}

// rate reads for a while, closes conn, and returns Mbit/s.
func rate(conn net.Conn, span time.Duration) float64 {
	conn = bounded.Conn(conn)
	defer func() { _ = conn.Close() }()
	buffer, total, started := make([]byte, 256<<10), 0, time.Now()
	for time.Since(started) < span {
		total += must(conn.Read(buffer))
	}
	return float64(total) * 8 / 1e6 / time.Since(started).Seconds()
}

// delayed relays to target, holding each direction back by delay and limiting nothing else.
func delayed(b *testing.B, target string, delay time.Duration) string {
	type parcel struct {
		bytes []byte
		due   time.Time
	}
	carry := func(to, from net.Conn) {
		parcels := make(chan parcel, 1<<14)
		go func() {
			defer close(parcels)
			for {
				buffer := make([]byte, 64<<10)
				n, err := from.Read(buffer)
				if err != nil {
					return
				}
				parcels <- parcel{buffer[:n], time.Now().Add(delay)}
			}
		}()
		for p := range parcels {
			time.Sleep(time.Until(p.due))
			_, _ = to.Write(p.bytes) // The reader may have gone.
		}
		_ = to.Close()
	}
	return serve(listen(b), func(near net.Conn) {
		far := must(net.Dial("tcp", target))
		go carry(far, near)
		carry(near, far)
	})
}
