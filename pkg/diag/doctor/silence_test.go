package doctor

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/network/overlay"
	"skerry/pkg/network/ping"
	"skerry/pkg/network/plan"
	"skerry/pkg/nodeapi"
	"skerry/pkg/nodemeta"
)

func TestASilentPeersPortIsBlamedOnlyOnEvidence(t *testing.T) {
	public, private := netip.MustParseAddrPort("203.0.113.7:51820"), netip.MustParseAddrPort("192.168.1.20:51820")
	for name, c := range map[string]struct {
		seen   sighting
		change func(*exam, *overlay.Peer)
		shows  string
		blames bool
	}{
		"all is silent":   {seen: sighting{at: public}, shows: "no working handshake"},
		"no router":       {seen: sighting{at: public, absent: private.Addr()}, shows: "the router to"},
		"prohibited":      {seen: sighting{at: public, reply: ping.Prohibited}, shows: "open UDP port 51820", blames: true},
		"refused":         {seen: sighting{at: public, reply: ping.Refused}, shows: "is closed there", blames: true},
		"ping alone":      {seen: sighting{at: public, answersPing: true}, shows: "answers ping, while", blames: true},
		"stopped here":    {seen: sighting{at: public, reply: ping.StoppedHere}, shows: "rule of this host", blames: true},
		"a namesake here": {seen: sighting{at: private, reply: ping.Refused}, shows: "cannot be told whether"},
		"NotReady": {seen: sighting{at: public, reply: ping.Refused}, shows: "its Node is NotReady",
			change: func(e *exam, _ *overlay.Peer) { e.Nodes[0].Ready = false }},
		"a handshake": {seen: sighting{at: public, answersPing: true}, shows: "that port is open",
			change: func(_ *exam, peer *overlay.Peer) { peer.Remote = public }},
		"moved": {seen: sighting{at: public, answersPing: true}, shows: "has changed to [203.0.113.7]",
			change: func(e *exam, _ *overlay.Peer) { nodemeta.InternalIPs.Write(e.Nodes[0].Annotations, public.Addr()) }},
	} {
		e, peer := exam{Status: nodeapi.Status{Started: time.Now(), API: &nodeapi.API{}}}, overlay.Peer{Name: "b"}
		e.Nodes = []plan.Node{{Name: "b", Ready: true, Annotations: map[string]string{}}}
		if e.Plan.Overlay = (plan.Overlay{Backend: config.BackendWireGuard, Port: 51820}); c.change != nil {
			c.change(&e, &peer)
		}
		evidence, remedy := e.explain(peer, []sighting{c.seen})
		if text := strings.Join(append(evidence, remedy), "\n"); !strings.Contains(text, c.shows) ||
			strings.Contains(remedy, "port") != c.blames {
			t.Errorf("%s gives:\n%s", name, text)
		}
	}
}

func TestALostServerThatAnswersElsewhereHasMoved(t *testing.T) {
	e := exam{Status: nodeapi.Status{
		Servers: []string{"server.test:6443"}, Problems: []health.Problem{{Code: codeServer}},
		Nodes: []plan.Node{{Name: "vps", Server: true, External: []netip.Addr{netip.MustParseAddr("203.0.113.7")}}},
		Peers: []overlay.Peer{{Name: "vps", Up: true, RoundTrip: 1, Remote: netip.MustParseAddrPort("203.0.113.8:51820")}},
	}}
	found := e.lostServer(t.Context())
	if len(found) != 1 || !strings.Contains(strings.Join(found[0].Evidence, "\n"), "come from 203.0.113.8") {
		t.Errorf("it finds %+v", found)
	}
}
