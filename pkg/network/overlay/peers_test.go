package overlay

import (
	"net/netip"
	"testing"

	"skerry/pkg/network/host"
	"skerry/pkg/network/overlay/wireguard"
	"skerry/pkg/network/ping"
)

func TestAWireGuardPathIsNamedForWhereItGoes(t *testing.T) {
	v := view{facts: host.Facts{Routes: []host.Route{{Dst: netip.MustParsePrefix("192.168.1.0/24"), Interface: "eth0"}}}}
	v.Overlay.Interface = "eth0"
	for want, link := range map[Reach]wireguard.Link{
		OnLAN:   {Direct: true, Endpoint: netip.MustParseAddrPort("192.168.1.11:51820")},
		Direct:  {Direct: true, Endpoint: netip.MustParseAddrPort("203.0.113.7:51820")},
		Relayed: {Relay: "server"},
		NoPath:  {},
	} {
		l := layout{links: map[string]wireguard.Link{"peer": link}}
		if got := l.reach(v, path{Path: ping.Path{Peer: "peer", Target: netip.MustParseAddr("10.42.1.1")}}); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
