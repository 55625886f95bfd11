package portmux

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http/httptest"
	"net/netip"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"skerry/pkg/joinapi"
	"skerry/tests/lab/bounded"
	"skerry/tests/mutate"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func dial(t *testing.T, address string) net.Conn {
	conn, err := net.DialTimeout("tcp", address, bounded.Limit())
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return bounded.Conn(conn)
}

func TestAGreetingPicksTheListenerAndArrivesUntouched(t *testing.T) {
	mux, err := Open(netip.MustParseAddr("127.0.0.1"), 0)
	must(t, err)
	defer mux.Close()
	address := mux.API.Addr().String()
	dial(t, address) // A silent client holds up nobody.
	site := httptest.NewTLSServer(nil)
	site.Close()
	certs := site.TLS.Certificates
	for protocol, listener := range map[string]net.Listener{joinapi.ALPN: mux.Join, "h2": mux.API} {
		config := &tls.Config{NextProtos: []string{"http/1.1", protocol}, Certificates: certs, InsecureSkipVerify: true}
		client, shaken := tls.Client(dial(t, address), config), make(chan error, 1)
		go func() { shaken <- client.Handshake() }()
		conn := bounded.Conn(bounded.Accept(t, listener))
		server := tls.Server(conn, &tls.Config{Certificates: certs, ClientAuth: tls.RequireAnyClientCert})
		must(t, errors.Join(server.Handshake(), bounded.Receive(t, "the client", shaken), conn.Close()))
	}
	const plain = "GET / HTTP/1.0\r\n\r\n"
	client := dial(t, address)
	_, err = io.WriteString(client, plain)
	must(t, errors.Join(err, client.(*net.TCPConn).CloseWrite()))
	if got, err := io.ReadAll(bounded.Conn(bounded.Accept(t, mux.API))); string(got) != plain {
		t.Errorf("what is not TLS arrived as %q, %v", got, err)
	}
	port := netip.MustParseAddrPort(address)
	if _, err := Open(port.Addr(), port.Port()); !errors.Is(err, syscall.EADDRINUSE) {
		t.Errorf("a second server on the port got %v", err)
	}
}

func TestAConnectionThatNobodyTakesIsClosed(t *testing.T) {
	for closed, want := range map[bool]time.Duration{false: helloTimeout + handOverTimeout, true: helloTimeout} {
		synctest.Test(t, func(t *testing.T) {
			client, conn := net.Pipe()
			api, began := newQueue(nil), time.Now()
			if closed {
				must(t, errors.Join(api.Close(), api.Close()))
				if _, err := api.Accept(); !errors.Is(err, net.ErrClosed) {
					t.Errorf("a closed listener gave %v", err)
				}
			}
			go handOver(conn, api, newQueue(nil))
			if _, err := io.ReadAll(bounded.Conn(client)); err != nil || time.Since(began) != want {
				t.Errorf("the client got %v after %v, want the end after %v", err, time.Since(began), want)
			}
		})
	}
}

func FuzzAClientHello(f *testing.F) {
	var hello bytes.Buffer
	idle, _ := net.Pipe()
	client := tls.Client(detour{Conn: idle, in: &bytes.Buffer{}, out: &hello}, &tls.Config{ServerName: "a", NextProtos: []string{"skerry"}})
	_ = client.HandshakeContext(f.Context()) // Nobody answers.
	for _, length := range []int{hello.Len(), hello.Len() / 2, 5, 0} {
		f.Add(hello.Bytes()[:length])
	}
	mutate.Add(f, hello.Bytes(), []byte("GET / HTTP/1.1\r\n\r\n"))
	f.Fuzz(func(t *testing.T, sent []byte) {
		var answered bytes.Buffer
		replay, _ := peek(detour{Conn: idle, in: bytes.NewReader(sent), out: &answered})
		if got, err := io.ReadAll(replay); err != nil || !bytes.Equal(got, sent) || answered.Len() > 0 {
			t.Errorf("the connection is not handed on untouched: %x (%v), after the answer %x", got, err, answered.Bytes())
		}
	})
}
