package tunnel

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"time"

	"skerry/pkg/config"
	"skerry/pkg/latest"
	"skerry/pkg/lifecycle"
	"skerry/tests/lab/bounded"
)

// pair is a server and an agent whose kubelet echoes.
func pair(t *testing.T, serverMode, agentMode config.EgressMode) (*Router, *latest.Value[Offer]) {
	echo, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = echo.Close() })
	go func() {
		for conn, err := echo.Accept(); err == nil; conn, err = echo.Accept() {
			go func() {
				_, _ = io.Copy(conn, conn) // It ends with the test.
				_ = conn.Close()
			}()
		}
	}()
	site := Site{Name: "agent", Addrs: addrs("127.0.0.1"), KubeletPort: 10250}
	offer := latest.Of(Offer{Mode: agentMode, Site: site, Kubelet: netip.MustParseAddrPort(echo.Addr().String())})
	router := &Router{
		Hub: &Hub{Changed: func(string) {}}, Mode: serverMode, Dialed: func(bool, error) {},
		Sites: func(context.Context, Destination) ([]Site, error) { return []Site{site}, nil },
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { router.Hub.Accept(w, r, "agent") }))
	t.Cleanup(server.Close)
	conn, err := net.Dial("tcp", server.Listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	go func() { _ = Hold(t.Context(), conn, server.URL, offer, func() {}) }() // It ends with the test.
	if router.Hub.await(t.Context(), "agent") == nil {
		t.Fatal("no tunnel came up")
	}
	return router, offer
}

func TestARejectionEndsOneStreamAndSaysWhy(t *testing.T) {
	router, _ := pair(t, config.EgressCluster, config.EgressAgent)
	open, err := router.Dial(t.Context(), to(t, "agent:10250"))
	if err != nil {
		t.Fatal(err)
	}
	// As a server that disagreed with the agent would.
	if _, err := router.Hub.dial(t.Context(), "agent", to(t, "127.0.0.1:22")); !strings.Contains(fmt.Sprint(err), "mode agent does not admit") {
		t.Errorf("the rejection is %v", err)
	}
	_, err = io.WriteString(bounded.Conn(open), "still here")
	if err := errors.Join(err, open.(stream).CloseWrite()); err != nil {
		t.Fatal(err)
	}
	if answer, err := io.ReadAll(open); string(answer) != "still here" {
		t.Errorf("the other stream gave %q, %v", answer, err)
	}
}

func TestAStreamClosedInMidFlowIsFreed(t *testing.T) {
	router, _ := pair(t, config.EgressAgent, config.EgressAgent)
	conn, err := router.Dial(t.Context(), to(t, "agent:10250"))
	if err != nil {
		t.Fatal(err)
	}
	// More than its echo has room for.
	if _, err := bounded.Conn(conn).Write(make([]byte, window+window/4)); err != nil {
		t.Fatal(err)
	}
	_ = conn.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if lifecycle.Poll(ctx, time.Millisecond, func() bool { return router.Hub.session("agent").NumStreams() == 0 }) != nil {
		t.Error("the stream is still held")
	}
}

func TestTheServerGoesByWhatTheAgentSays(t *testing.T) {
	router, offer := pair(t, config.EgressCluster, config.EgressAgent)
	var tunneled bool
	router.Dialed = func(through bool, _ error) { tunneled = through }
	conn, err := router.Dial(t.Context(), to(t, offer.Get().Kubelet.String()))
	if err != nil || tunneled {
		t.Fatalf("a port that the agent does not admit: tunneled %v, %v", tunneled, err)
	}
	_ = conn.Close()
}

func TestTheReasonReachesTheStatusLine(t *testing.T) {
	router := &Router{
		Dialed: func(bool, error) {},
		Sites:  func(context.Context, Destination) ([]Site, error) { return nil, errors.New("first\r\nSecond: line") },
	}
	client, server := net.Pipe()
	go router.serve(t.Context(), server)
	_, _ = fmt.Fprint(bounded.Conn(client), "CONNECT agent:10250 HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n")
	response, err := http.ReadResponse(bufio.NewReader(client), nil)
	if err != nil {
		t.Fatal(err)
	}
	_ = response.Body.Close()
	if response.Status != "502 look up agent:10250: first  Second: line" {
		t.Errorf("the status is %q", response.Status)
	}
}
