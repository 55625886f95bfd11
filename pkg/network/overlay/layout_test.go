package overlay

import (
	"net/netip"
	"strings"
	"testing"

	"skerry/pkg/config"
	"skerry/pkg/network/host"
	"skerry/pkg/network/plan"
)

func nodeAt(name, addr, podRange string) plan.Node {
	return plan.Node{Name: name, Internal: []netip.Addr{netip.MustParseAddr(addr)}, PodRanges: []netip.Prefix{netip.MustParsePrefix(podRange)}}
}

func viewOf(peers ...plan.Node) (view, bool) {
	self := nodeAt("a", "192.168.1.10", "10.42.0.0/24")
	p := plan.Plan{
		NodeName: "a", Internal: self.Internal, PodRanges: self.PodRanges,
		Cluster: config.Cluster{PodRanges: []netip.Prefix{pods4}}, Overlay: plan.Overlay{Interface: "eth0"},
	}
	facts := host.Facts{Interfaces: []host.Interface{{Name: "eth0"}}, Routes: []host.Route{{Dst: netip.MustParsePrefix(lan4), Interface: "eth0"}}}
	return newView(p, peers, facts)
}

func TestNothingIsDoneUntilTheNodesAreKnown(t *testing.T) {
	if _, ready := viewOf(); ready {
		t.Error("an empty list would remove the peers from before a restart")
	}
}

func TestOnlyOtherNodesPodRangesAreRouted(t *testing.T) {
	v, _ := viewOf(nodeAt("fit", "192.168.1.11", "10.42.1.0/24"), nodeAt("everything", "192.168.1.12", "0.0.0.0/0"),
		nodeAt("ours", "192.168.1.13", "10.42.0.128/25"), nodeAt("outside", "192.168.1.14", "10.1.0.0/24"), nodeAt("IPv6", "192.168.1.15", "fd00::/64"))
	if len(v.peers) != 1 || v.peers[0].Name != "fit" {
		t.Errorf("the peers are %v", v.peers)
	}
}

func TestHostGWNamesANodeOffTheLink(t *testing.T) {
	v, _ := viewOf(nodeAt("near", "192.168.1.11", "10.42.1.0/24"), nodeAt("far", "192.168.2.10", "10.42.2.0/24"))
	l := hostGWLayout(v)
	if len(l.problems) != 1 || !strings.Contains(l.problems[0].Cause, "far (192.168.2.10)") || len(l.leases.peers) != 1 {
		t.Errorf("the problems are %v, and flannel has %v", l.problems, l.leases.peers)
	}
}
