package netcheck

import (
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
)

func TestAnEchoIsJudgedByWhoAnswersAndWhomItSees(t *testing.T) {
	masqueraded := func(w http.ResponseWriter, r *http.Request) {
		r.RemoteAddr = "192.0.2.1:1"
		echoBody(w, r)
	}
	for name, c := range map[string]struct {
		handler     http.HandlerFunc
		keepsSource bool
		want        string
	}{
		"the pod":                   {echoBody, true, ""},
		"a stranger":                {http.NotFound, false, "something else"},
		"a masquerade":              {masqueraded, true, "the pod sees 192.0.2.1, not 127.0.0.1"},
		"a masquerade that is fine": {masqueraded, false, ""},
	} {
		server := httptest.NewServer(c.handler)
		to := netip.MustParseAddrPort(server.Listener.Addr().String())
		err := Question{Kind: Echo, To: to, KeepsSource: c.keepsSource}.post(100)
		server.Close()
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestADatagramMustComeBackWhole(t *testing.T) {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	go echoDatagrams(conn)
	question := Question{Kind: Echo, To: netip.MustParseAddrPort(conn.LocalAddr().String())}
	if err := question.send(largeDatagram); err != nil {
		t.Error(err)
	}
	if err := question.send(largeDatagram + 1); err == nil {
		t.Error("a datagram that was cut passes")
	}
}

func TestAnUnknownCheckIsNoPass(t *testing.T) {
	if failures := AskAll([]Question{{Kind: "newer"}}); !strings.Contains(failures[0], "too old") {
		t.Errorf("got %q", failures)
	}
}
