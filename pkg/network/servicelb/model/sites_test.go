package model

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/config"
	"skerry/pkg/network/host"
	"skerry/pkg/network/plan"
	"skerry/pkg/nodemeta"
)

// twoSites has nodes 1 and 2 at home, and node 3 elsewhere.
func twoSites() *world {
	w := newWorld(4)
	for i, site := range []string{"away", "home", "home", "away"} {
		w.nodes[i].Labels[plan.SiteLabel], w.nodes[i].Labels[corev1.LabelTopologyZone] = site, site
		w.nodes[i].Annotations = nodemeta.Encode(nodemeta.ServiceLB, Report{
			ReturnPath: true, RepliesAsAsked: true, Addresses: []Address{{Addr: w.nodes[i].Internal[0]}},
			Ports: map[corev1.Protocol][]uint16{corev1.ProtocolTCP: {80}},
		})
	}
	return w
}

// overWireGuard lets node 1 decide.
func (w *world) overWireGuard(silent ...string) Decision {
	self := w.nodes[1]
	p := plan.Plan{
		NodeName: self.Name, Internal: self.Internal, PodRanges: self.PodRanges, Firewall: plan.Firewall{NFTables: true},
		Cluster: config.Cluster{PodRanges: []netip.Prefix{netip.MustParsePrefix("10.42.0.0/16")}},
		Overlay: plan.Overlay{Backend: config.BackendWireGuard, PodMTU: 1420},
	}
	device := host.Interface{Name: "eth0", Up: true, Addrs: []host.Addr{{Prefix: netip.PrefixFrom(self.Internal[0], 24), Global: true}}}
	return Decide(Inputs{
		Plan: p, Facts: host.Facts{Interfaces: []host.Interface{device}}, Nodes: w.nodes, Silent: silent,
		Services: Services(w.services, w.slices), Spread: Spread(w.services, w.slices, p, w.nodes),
	})
}

func TestTheClosestBackendsThatAnswerAreChosen(t *testing.T) {
	for _, c := range []struct {
		prefers  string
		backends []int
		silent   []string
		want     string
	}{
		{"", []int{1, 2, 3}, nil, "[1 2 3]"},
		{"", []int{1, 2, 3}, []string{"n003"}, "[1 2]"},
		{"", []int{3}, []string{"n003"}, "[3]"},
		{"PreferSameZone", []int{1, 2, 3}, nil, "[1 2]"},
		{"PreferClose", []int{2, 3}, nil, "[2]"},
		{"PreferSameZone", []int{2, 3}, []string{"n002"}, "[3]"},
		{"PreferSameNode", []int{1, 2, 3}, nil, "[1]"},
		{"PreferSameNode", []int{2, 3}, nil, "[2]"},
		{"PreferSameNode", []int{0, 3}, nil, "[0 3]"},
	} {
		w := twoSites()
		w.add("web", c.backends...).Spec.TrafficDistribution = &c.prefers
		var got []int
		for _, e := range w.overWireGuard(c.silent...).State.Targets["ns/web/TCP/80/IPv4"].Endpoints {
			if got = append(got, int(e.Addr.Addr().As4()[2])); e.NextHop == Masqueraded {
				t.Errorf("%+v: %s is masqueraded", c, e.Addr)
			}
		}
		if fmt.Sprint(got) != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestAnotherSitesPrivateAddressesAreNotTaken(t *testing.T) {
	w := twoSites()
	w.add("web", 3)
	var taken []string
	for _, f := range w.overWireGuard().State.Frontends {
		taken = append(taken, f.Addr.String())
	}
	if !slices.Equal(taken, []string{"192.168.0.1", "192.168.0.2"}) {
		t.Errorf("it takes %v", taken)
	}
}

func TestAClusterIPIsTakenOverOnlyForAnEndpointThatKubeProxyCannotReach(t *testing.T) {
	for _, c := range []struct {
		address      string
		node         int
		taken, alias bool
	}{
		{"10.42.3.5", 3, false, false}, {"192.168.0.2", 2, false, false},
		{"192.168.0.3", 3, true, false}, {"192.168.0.77", 3, true, false}, {"192.168.0.1", 3, true, true},
	} {
		w := twoSites()
		spec := &w.add("web", c.node).Spec
		spec.Type, spec.ClusterIPs = corev1.ServiceTypeClusterIP, []string{"10.43.0.9"}
		w.slices[0].Endpoints[0].Addresses = []string{c.address}
		state := w.overWireGuard().State
		if len(state.Proxied) == 1 != c.taken || len(state.Sites.Far) == 1 != c.taken {
			t.Fatalf("%+v: %+v", c, state)
		}
		if c.taken {
			e := state.Targets[state.Proxied[0].Inside].Endpoints[0]
			if e.NextHop > LastPeer || e.Hidden || (e.Destination() != e.Addr) != c.alias {
				t.Errorf("%+v: %+v", c, e)
			}
		}
	}
}
