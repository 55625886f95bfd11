package listener

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"testing"

	"skerry/pkg/network/servicelb/model"
	"skerry/tests/lab/probe"
)

var client = probe.Client{Dial: new(net.Dialer).DialContext}

func listenOn[T interface{ Close() error }](t *testing.T, listen func(string, string) (T, error), network string) T {
	at, err := listen(network, "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = at.Close() }) // The test is over.
	return at
}

func answer(name string) []byte { return fmt.Appendf(nil, `{"server":%q}`, name) }

// backend answers with its name.
func backend(t *testing.T, network, name string) model.Endpoint {
	if network == "tcp" {
		listener := listenOn(t, net.Listen, network)
		handler := func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintf(w, "%s", answer(name)) }
		go func() { _ = http.Serve(listener, http.HandlerFunc(handler)) }() // It ends with the test.
		return model.Endpoint{Addr: netip.MustParseAddrPort(listener.Addr().String())}
	}
	conn := listenOn(t, net.ListenPacket, network)
	go func() {
		for {
			_, from, err := conn.ReadFrom(make([]byte, 100))
			if err != nil {
				return
			}
			_, _ = conn.WriteTo(answer(name), from) // The client sees a loss.
		}
	}()
	return model.Endpoint{Addr: netip.MustParseAddrPort(conn.LocalAddr().String())}
}

func TestProxyFollowsTheState(t *testing.T) {
	for _, network := range []string{"tcp", "udp"} {
		var proxy Proxy
		var at model.Socket
		var address string
		if network == "tcp" {
			listener := listenOn(t, net.Listen, network)
			address = listener.Addr().String()
			go proxy.ServeStream(at, listener)
		} else {
			conn := listenOn(t, net.ListenPacket, network)
			address = conn.LocalAddr().String()
			go proxy.ServePackets(at, conn.(*net.UDPConn))
		}
		servers := func(target model.Target, asks int) map[string]bool {
			proxy.Use(model.State{Frontends: []model.Frontend{{Inside: "web"}}, Targets: map[string]model.Target{"web": target}})
			seen := map[string]bool{}
			for range asks {
				if answer, err := client.Ask(network, address); err == nil {
					seen[answer.Server] = true
				}
			}
			return seen
		}
		both := []model.Endpoint{backend(t, network, "one"), backend(t, network, "two")}
		for name, c := range map[string]struct {
			target     model.Target
			asks, want int
		}{
			"two endpoints":  {model.Target{Endpoints: both}, 60, 2},
			"affinity":       {model.Target{Endpoints: both, Affinity: 1}, 60, 1},
			"another source": {model.Target{Endpoints: both, Sources: model.Sources{Restricted: true}}, 1, 0},
		} {
			if seen := servers(c.target, c.asks); len(seen) != c.want {
				t.Errorf("%s over %s: answers from %v", name, network, seen)
			}
		}
	}
}
