package announce

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/memberlist"

	"skerry/pkg/config"
	"skerry/pkg/network/host"
	"skerry/pkg/network/plan"
)

// wire is one address on a simulated link. Nodes hear each other only on the same side of it.
type wire []*station

type station struct {
	ownership
	view
	side int
}

func newWire(places ...int) wire {
	var w wire
	for i, place := range places {
		w = append(w, &station{view: view{place: place, own: net.HardwareAddr{2, 0, 0, 0, 0, byte(i)}}})
	}
	return w
}

func (w wire) run(rounds int) {
	for range rounds {
		for _, s := range w {
			var act action
			s.ownership, act = s.next(s.view)
			s.heard = nil
			for _, other := range w {
				switch {
				case other == s || other.side != s.side:
				case act == probe && other.held:
					s.heard = other.own
				case act == announce:
					other.heard = s.own
				}
			}
		}
	}
}

func (w wire) expect(t *testing.T, holders ...int) {
	t.Helper()
	var got []int
	for i, s := range w {
		if s.held {
			got = append(got, i)
		}
	}
	if !slices.Equal(got, holders) {
		t.Fatalf("held by %v, want %v", got, holders)
	}
}

func TestFirstInLineTakesAFreeAddress(t *testing.T) {
	w := newWire(2, 0, 1, -1)
	w.run(firstWaits)
	w.expect(t)
	w.run(100)
	w.expect(t, 1)
}

func TestHolderKeepsItsAddressWhenABetterNodeReturns(t *testing.T) {
	w := newWire(-1, 0)
	w.run(20)
	w[0].place, w[1].place = 0, 1
	w.run(100)
	w.expect(t, 1)
}

func TestSecondInLineTakesOverWithoutWaitingForGossip(t *testing.T) {
	w := newWire(0, 1, 2)
	w.run(50)
	w[0].side = 1
	w.run(watchEvery + secondWaits)
	w.expect(t, 0, 1)
}

func TestNodeThatMayNoLongerHoldLetsGo(t *testing.T) {
	w := newWire(0, 1)
	w.run(50)
	w[0].place, w[1].place = -1, 0
	w.run(watchEvery + firstWaits + 1)
	w.expect(t, 1)
}

func TestOneHolderRemainsWhateverTheNodesBelieve(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 300 {
		w := newWire(0, 0, 0, 0, 0)
		for range 5 {
			for _, s := range w {
				s.side, s.place = random.IntN(3), random.IntN(4)-1
			}
			w.run(random.IntN(30))
		}
		for _, s := range w {
			s.side = 0
		}
		w[random.IntN(len(w))].place = 0
		w.run(announceEvery + burstLength)
		holder := slices.IndexFunc(w, func(s *station) bool { return s.held })
		for range 3 * announceEvery {
			w.expect(t, holder)
			w.run(1)
		}
	}
}

func TestAddressesSpreadOverTheNodes(t *testing.T) {
	nodes, firsts := []string{"a", "b", "c"}, map[string]int{}
	for i := range 90 {
		addr := netip.AddrFrom4([4]byte{192, 0, 2, byte(i)})
		var places []int
		for _, name := range nodes {
			places = append(places, placeInLine(name, addr, nodes))
		}
		firsts[nodes[slices.Index(places, 0)]]++
		if slices.Sort(places); !slices.Equal(places, []int{0, 1, 2}) {
			t.Fatalf("%s: places %v", addr, places)
		}
	}
	if min(firsts["a"], firsts["b"], firsts["c"]) < 15 {
		t.Errorf("first for %v of 90 addresses", firsts)
	}
}

func TestSegmentsAreThePoolsEthernetLinks(t *testing.T) {
	prefix, addr := netip.MustParsePrefix, netip.MustParseAddr
	facts := host.Facts{
		Interfaces: []host.Interface{
			{Name: "eth0", Index: 1, Addrs: []host.Addr{{Prefix: prefix("192.0.2.10/25"), Global: true}}},
			{Name: "wlan0", Index: 2}, {Name: "tun0", Index: 3}, {Name: "cni0", Index: 4},
		},
		Routes: []host.Route{
			{Dst: prefix("0.0.0.0/0"), Interface: "eth0", Table: host.MainTable},
			{Dst: prefix("192.0.2.0/25"), Interface: "wlan0", Table: host.MainTable, Metric: 600},
			{Dst: prefix("192.0.2.0/25"), Interface: "eth0", Table: host.MainTable, Metric: 100},
			{Dst: prefix("192.0.2.128/26"), Interface: "eth0", Table: host.MainTable, Gateway: addr("192.0.2.1")},
			{Dst: prefix("192.0.2.192/27"), Interface: "tun0", Table: host.MainTable},
			{Dst: prefix("192.0.2.224/27"), Interface: "cni0", Table: host.MainTable},
			{Dst: prefix("198.51.100.0/24"), Interface: "eth0", Table: host.MainTable},
		},
	}
	segments := segmentsOf(facts, []config.AddrRange{{First: addr("192.0.2.5"), Last: addr("192.0.2.250")}}, func(index int) net.HardwareAddr {
		if index == 3 {
			return nil
		}
		return net.HardwareAddr{2, 0, 0, 0, 0, byte(index)}
	})
	var got []string
	for _, s := range segments {
		got = append(got, fmt.Sprint(s.Range, " ", s.device.Name))
	}
	if want := []string{"192.0.2.0/25 eth0", "192.0.2.0/25 wlan0"}; !slices.Equal(got, want) {
		t.Fatalf("got %q, want %q", got, want)
	}
	for text, want := range map[string]string{"192.0.2.10": "this host's own", "192.0.2.127": "first or last", "192.0.2.50": ""} {
		if problem, unhealthy := segments[0].unhealthy(facts, addr(text)); unhealthy != (want != "") || !strings.Contains(problem.Cause, want) {
			t.Errorf("%s: got %q, want %q", text, problem.Cause, want)
		}
	}
}

func TestNodeMetaFitsInGossip(t *testing.T) {
	many := slices.Repeat([]segment{{Range: netip.MustParsePrefix("2001:db8:1234:5678::/64"), MAC: broadcast}}, 50)
	if meta := identityOf(plan.Plan{}, many).meta; len(meta) > memberlist.MetaMaxSize || !strings.Contains(meta, "2001:db8") {
		t.Errorf("metadata of %d bytes: %s", len(meta), meta)
	}
}
