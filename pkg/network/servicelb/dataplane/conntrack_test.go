package dataplane

import (
	"net"
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"skerry/pkg/network/servicelb/model"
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

func TestWhichFlowsAreStale(t *testing.T) {
	first := serving("10.42.0.5:8080", "198.51.100.0/24")
	for name, c := range map[string]struct {
		before, after model.State
		hop           model.NextHop
		want          [3]bool // UDP, TCP being opened, established TCP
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
		sweeper.Changed(c.before, c.after)
		var got [3]bool
		for i, state := range []uint8{0, nl.TCP_CONNTRACK_SYN_SENT, nl.TCP_CONNTRACK_ESTABLISHED} {
			flow := &netlink.ConntrackFlow{
				Forward: netlink.IPTuple{Protocol: unix.IPPROTO_UDP, SrcIP: net.IP{198, 51, 100, 7}, DstIP: net.IP{192, 0, 2, 1}, DstPort: 80},
				Reverse: netlink.IPTuple{SrcIP: net.IP{10, 42, 0, 5}, SrcPort: 8080}, Mark: c.hop.Mark(),
			}
			if state != 0 {
				flow.Forward.Protocol, flow.ProtoInfo = unix.IPPROTO_TCP, &netlink.ProtoInfoTCP{State: state}
			}
			got[i] = stale{c.after.Index(), sweeper.touched}.MatchConntrackFlow(flow)
		}
		if got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
