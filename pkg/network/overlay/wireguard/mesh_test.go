package wireguard

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"skerry/pkg/config"
	"skerry/pkg/network/plan"
	"skerry/pkg/nodemeta"
)

func TestBothEndsChooseOneRelayThatReachesBoth(t *testing.T) {
	const nodes = 6
	random := rand.New(rand.NewPCG(3, 4))
	for range 500 {
		var direct [nodes][nodes]bool
		peers := make([]Peer, nodes)
		for a := range nodes {
			for b := range a {
				direct[a][b] = random.IntN(2) == 0
				if direct[b][a] = direct[a][b]; !direct[a][b] {
					peers[a].Indirect, peers[b].Indirect = append(peers[a].Indirect, fmt.Sprint(b)), append(peers[b].Indirect, fmt.Sprint(a))
				}
			}
			peers[a].Name = fmt.Sprint(a)
		}
		relay := func(from, to int) int {
			links := make([]Link, nodes)
			for i, peer := range peers {
				links[i] = Link{Peer: peer, Direct: direct[from][i]}
			}
			chosen := chooseRelay(links, &links[to])
			return slices.IndexFunc(peers, func(p Peer) bool { return chosen != nil && p.Name == chosen.Name })
		}
		for a := range nodes {
			for b := range a {
				want := -1
				for r := nodes - 1; r >= 0 && !direct[a][b]; r-- {
					if direct[a][r] && direct[b][r] {
						want = r
					}
				}
				if relay(a, b) != want || relay(b, a) != want {
					t.Fatalf("in %v, %d chose %d and %d chose %d; want %d", direct, a, relay(a, b), b, relay(b, a), want)
				}
			}
		}
	}
}

func TestANodeThatIsCutOffSeeksItsServerThroughEachPeer(t *testing.T) {
	now, c := time.Unix(1e9, 0), &contact{}
	for _, step := range []struct {
		what   string
		after  time.Duration
		server Peer
		want   string
	}{
		{"by the advert at first", 0, Peer{Sought: true, Indirect: []string{"a"}}, "b"},
		{"while the answer may still come", relayTurn - time.Second, Peer{Sought: true, Silent: true}, "b"},
		{"when none has come", time.Second, Peer{Sought: true, Silent: true}, "a"},
		{"when none has come there either", relayTurn, Peer{Sought: true, Silent: true}, "b"},
		{"when an old advert comes through the relay", relayTurn, Peer{Sought: true, Indirect: []string{"a", "b"}}, "b"},
		{"when the API answers by itself", 0, Peer{Silent: true, Indirect: []string{"a", "b"}}, ""},
		{"when the last advert names no relay", 0, Peer{Sought: true, Indirect: []string{"a", "b"}}, "a"},
	} {
		now = now.Add(step.after)
		links := []Link{{Peer: step.server}, {Peer: Peer{Name: "a"}, Direct: true}, {Peer: Peer{Name: "off"}}, {Peer: Peer{Name: "b"}, Direct: true}}
		if c.pickRelay(now, links, &links[0]); links[0].Relay != step.want {
			t.Errorf("%s the relay is %q, want %q", step.what, links[0].Relay, step.want)
		}
	}
}

func TestAServerThatAnswersOnlyOnThePodNetworkIsStillSought(t *testing.T) {
	p := plan.Plan{Cluster: config.Cluster{PodRanges: []netip.Prefix{netip.MustParsePrefix("10.42.0.0/16")}}}
	for addr, want := range map[string]bool{"10.42.0.1": true, "203.0.113.7": false, "127.0.0.1": false} {
		if got := (Reach{Servers: map[string]netip.Addr{"vps": netip.MustParseAddr(addr)}}).cutOff(p); got != want {
			t.Errorf("with the API at %s it is cut off: %t", addr, got)
		}
	}
}

func TestARelayIsKeptWhileThePeersSkerryIsDown(t *testing.T) {
	now := time.Unix(1e9, 0)
	c := &contact{relayed: true, answered: now, last: status{handshake: now}}
	if !c.judge(now) || c.direct {
		t.Error("the peer's kernel answers, but the peer would still drop what comes directly")
	}
	if c.asked = now; !c.judge(now) || !c.direct {
		t.Error("the relay is kept although the peer probes too")
	}
}

func TestAdvertsAreNotTrusted(t *testing.T) {
	p := plan.Plan{Internal: []netip.Addr{netip.MustParseAddr("192.168.1.10")}, Cluster: config.Cluster{PodRanges: []netip.Prefix{netip.MustParsePrefix("10.42.0.0/16")}}}
	node := func(name string, key wgtypes.Key, seesFirstAt string) plan.Node {
		text, err := json.Marshal(advert{PublicKey: key.String(), Port: 51820, Seen: map[string]netip.AddrPort{"first": netip.MustParseAddrPort(seesFirstAt)}})
		if err != nil {
			t.Fatal(err)
		}
		return plan.Node{Name: name, Internal: p.Internal, PodRanges: p.Cluster.PodRanges, Annotations: map[string]string{string(nodemeta.WireGuard): string(text)}}
	}
	own := wgtypes.Key{9}
	peers := peersOf(p, own, []plan.Node{
		node("first", wgtypes.Key{1}, "127.0.0.1:51820"), node("second", wgtypes.Key{2}, "10.42.0.1:51820"), node("third", wgtypes.Key{3}, "203.0.113.1:7"),
		node("a clone", wgtypes.Key{1}, "203.0.113.2:7"), node("our clone", own, "203.0.113.3:7"),
		{Name: "garbled", Annotations: map[string]string{string(nodemeta.WireGuard): "{"}}, {Name: "silent"},
	}, Reach{})
	if len(peers) != 3 || len(peers[0].Declared) != 0 || fmt.Sprint(peers[0].Observed) != "[203.0.113.1:7]" {
		t.Errorf("got %+v", peers)
	}
}

func TestADialLetsThePeersHandshakeFinish(t *testing.T) {
	now, peer := time.Unix(1e9, 0), Peer{Declared: []netip.AddrPort{netip.MustParseAddrPort("192.168.1.11:51820")}}
	c := newContact(now, peer, status{})
	for _, step := range []struct {
		what  string
		has   status
		dials bool
	}{
		{"at first", status{}, true},
		{"when the peer's first message has come", status{received: 148}, false},
		{"when only first messages keep coming", status{received: 296}, true},
		{"when another has come", status{received: 148 * 3}, false},
		{"when the handshake is done", status{received: 148*3 + 32, handshake: now}, false},
	} {
		now = now.Add(dialEvery)
		if dials := c.step(now, peer, step.has).dial.IsValid(); dials != step.dials {
			t.Errorf("%s it dials: %t", step.what, dials)
		}
	}
}

func TestAPeerThatStillSendsDataIsNotReset(t *testing.T) {
	for each, wantDial := range map[int64]bool{10_000: false, 96: true} {
		now, peer := time.Unix(1e9, 0), Peer{Declared: []netip.AddrPort{netip.MustParseAddrPort("192.168.1.11:51820")}}
		has := status{handshake: now}
		c, dialled := &contact{direct: true, answered: now, last: has, dialled: map[netip.AddrPort]time.Time{}}, false
		for range 20 {
			now, has.received = now.Add(time.Second), has.received+each
			dialled = c.step(now, peer, has).dial.IsValid() || dialled
		}
		if dialled != wantDial {
			t.Errorf("with lost probes and %d bytes a second, it dials: %t", each, dialled)
		}
	}
}
