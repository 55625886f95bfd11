package dataplane

import (
	"errors"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"skerry/pkg/network/servicelb/model"
	"skerry/tests/lab/bounded"
)

// serving publishes TCP and UDP on 192.0.2.1:80, for clients in a range.
func serving(backend, clients string) model.State {
	state := model.State{Targets: map[string]model.Target{"web": {
		Endpoints: []model.Endpoint{{Addr: netip.MustParseAddrPort(backend), NextHop: model.OnThisNode}},
		Sources:   model.Sources{Restricted: true, Ranges: []netip.Prefix{netip.MustParsePrefix(clients)}},
	}}}
	for _, protocol := range []uint8{unix.IPPROTO_TCP, unix.IPPROTO_UDP} {
		socket := model.Socket{Addr: netip.MustParseAddr("192.0.2.1"), Port: model.Port{Protocol: protocolsByNumber[protocol], Number: 80}}
		state.Frontends = append(state.Frontends, model.Frontend{Socket: socket, Inside: "web", Outside: "web"})
	}
	return state
}

func change(t *testing.T, sweeper *Sweeper, before, after model.State) {
	t.Helper()
	if err := sweeper.Change(before, after, func() error { return nil }); err != nil {
		t.Fatal(err)
	}
}

// judge tells which of three flows to 10.42.0.5 a sweep deletes: UDP, TCP being opened, and established TCP.
func judge(sweep stale, hop model.NextHop) (deleted [3]bool) {
	for i, state := range []uint8{0, nl.TCP_CONNTRACK_SYN_SENT, nl.TCP_CONNTRACK_ESTABLISHED} {
		flow := &netlink.ConntrackFlow{
			Forward: netlink.IPTuple{Protocol: unix.IPPROTO_UDP, SrcIP: net.IP{198, 51, 100, 7}, DstIP: net.IP{192, 0, 2, 1}, DstPort: 80},
			Reverse: netlink.IPTuple{SrcIP: net.IP{10, 42, 0, 5}, SrcPort: 8080}, Mark: hop.Mark(),
		}
		if state != 0 {
			flow.Forward.Protocol, flow.ProtoInfo = unix.IPPROTO_TCP, &netlink.ProtoInfoTCP{State: state}
		}
		deleted[i] = sweep.MatchConntrackFlow(flow)
	}
	return deleted
}

func TestWhichFlowsAreStale(t *testing.T) {
	first := serving("10.42.0.5:8080", "198.51.100.0/24")
	for name, c := range map[string]struct {
		before, after model.State
		hop           model.NextHop
		want          [3]bool
	}{
		"nothing changes":         {first, first, model.OnThisNode, [3]bool{}},
		"more clients":            {first, serving("10.42.0.5:8080", "198.51.0.0/16"), model.OnThisNode, [3]bool{}},
		"another backend":         {first, serving("10.42.0.6:8080", "198.51.100.0/24"), model.OnThisNode, [3]bool{true, true, false}},
		"the client is shut out":  {first, serving("10.42.0.5:8080", "10.0.0.0/8"), model.OnThisNode, [3]bool{true, true, true}},
		"the Service is deleted":  {first, model.State{}, model.OnThisNode, [3]bool{true, true, true}},
		"the flow came first":     {model.State{}, first, 0, [3]bool{true, true, false}},
		"the host takes the port": {first, model.State{}, 0, [3]bool{}},
	} {
		sweeper := NewSweeper()
		change(t, sweeper, c.before, c.after)
		if got := judge(sweeper.begin(), c.hop); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestASweepJudgesByTheRulesThatAreInTheKernel(t *testing.T) {
	first := serving("10.42.0.5:8080", "198.51.100.0/24")
	for name, between := range map[string]model.State{
		"another backend":        serving("10.42.0.6:8080", "198.51.100.0/24"),
		"the client is shut out": serving("10.42.0.5:8080", "10.0.0.0/8"),
		"the Service is deleted": {},
	} {
		sweeper := NewSweeper()
		change(t, sweeper, first, between)
		sweep := sweeper.begin()
		refused := errors.New("refused")
		if err := sweeper.Change(between, first, func() error { return refused }); !errors.Is(err, refused) {
			t.Fatalf("%s: got %v from a change that failed", name, err)
		}
		if got := judge(sweep, model.OnThisNode); !got[0] {
			t.Errorf("%s: got %v after a change that failed", name, got)
		}
		judged := make(chan [3]bool, 1)
		err := sweeper.Change(between, first, func() error {
			go func() { judged <- judge(sweep, model.OnThisNode) }()
			time.Sleep(20 * time.Millisecond) // The kernel has the rules before its answer comes.
			return nil
		})
		if got := bounded.Receive(t, "the sweep", judged); err != nil || got != [3]bool{} {
			t.Errorf("%s, and back: got %v, %v", name, got, err)
		}
	}
}
