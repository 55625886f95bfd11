package agent

import (
	"errors"
	"net/netip"
	"slices"
	"testing"

	"skerry/pkg/agent/apiproxy"
	"skerry/pkg/agent/offline"
	"skerry/pkg/joinapi"
	"skerry/pkg/nodeapi"
)

func TestTunnelsKeepTheirCountOfFailuresAndGoWithTheirServer(t *testing.T) {
	var o observed
	for _, server := range []string{"healed", "broken", "removed"} {
		o.tunnelUp(server)
		o.tunnelEnded(server, errors.New("reset"))
		o.tunnelEnded(server, nil)
	}
	o.tunnelUp("healed")
	got := o.tunnelsTo([]joinapi.Server{{Name: "healed"}, {Name: "untried"}, {Name: "broken"}})
	want := []nodeapi.Tunnel{{Peer: "healed", Up: true, Failures: 2}, {Peer: "broken", Failures: 2, Error: "reset"}}
	if !slices.Equal(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestPodsAreGivenEachServerOnceAndNoLocalAddress(t *testing.T) {
	routes := []apiproxy.Route{{}}
	for _, remote := range []string{
		"10.0.0.1:6443", "127.0.0.1:6443", "[fe80::1]:6443", "[fd00::1]:443", "10.0.0.1:6443",
	} {
		routes = append(routes, apiproxy.Route{Remote: netip.MustParseAddrPort(remote)})
	}
	if got := reachableByPods(routes, offline.State{}); !slices.Equal(got, []netip.AddrPort{routes[1].Remote, routes[4].Remote}) {
		t.Errorf("got %v", got)
	}
}
