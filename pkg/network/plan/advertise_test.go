package plan

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
)

func TestOnlyAddressesThatLeadToBindAddressAreAdvertised(t *testing.T) {
	const uplink, private = "eth0 192.168.1.5/24 203.0.113.7/32 >0.0.0.0/0", "eth1 10.9.0.5/24"
	for name, c := range map[string]struct {
		bind, external, want string
		warns                bool
	}{
		"no bind-address":        {"", "203.0.113.9", "[192.168.1.5:6443 203.0.113.9:6443]", false},
		"a private link":         {"10.9.0.5", "203.0.113.9", "[10.9.0.5:6443]", false},
		"no external address":    {"10.9.0.5", "", "[10.9.0.5:6443]", false},
		"the uplink, behind NAT": {"192.168.1.5", "203.0.113.9", "[192.168.1.5:6443 203.0.113.9:6443]", false},
		"another of the host's":  {"192.168.1.5", "203.0.113.7", "[192.168.1.5:6443]", false},
		"the external address":   {"203.0.113.7", "203.0.113.7", "[203.0.113.7:6443]", false},
		"loopback":               {"127.0.0.1", "", "[192.168.1.5:6443]", true},
	} {
		in := serverOn(only4, uplink, private)
		in.Config.Network.BindAddress, _ = netip.ParseAddr(c.bind) // Empty is unset.
		in.Config.Network.ExternalIPs = listOf(c.external, netip.MustParseAddr)
		p, warnings := mustCompute(t, in)
		if fmt.Sprint(p.APIAddrs) != c.want || p.Advertise != p.APIAddrs[len(p.APIAddrs)-1] ||
			len(warnings) > 0 != c.warns {
			t.Errorf("%s: got %v of %v and %v, want %s", name, p.Advertise, p.APIAddrs, warnings, c.want)
		}
		in.Previous, in.Facts = p, serverOn(only4, strings.TrimSuffix(uplink, " >0.0.0.0/0"), private).Facts
		if later, _ := mustCompute(t, in); !slices.Equal(later.APIAddrs, p.APIAddrs) {
			t.Errorf("%s: without its default route it moves to %v", name, later.APIAddrs)
		}
	}
}

func TestTheAddressThatCarriesPodTrafficStaysKnown(t *testing.T) {
	in := serverOn(only4, lan4, "eth1 10.9.0.5/24")
	in.Config.Network.BindAddress = netip.MustParseAddr("10.9.0.5")
	in.Config.Network.ExternalIPs = listOf("203.0.113.9", netip.MustParseAddr)
	in.Config.Cluster.FlannelExternalIP, in.Config.Cluster.BackendUnset = true, true
	if p, _ := mustCompute(t, in); fmt.Sprint(p.APIAddrs) != "[203.0.113.9:6443 10.9.0.5:6443]" {
		t.Errorf("got %v", p.APIAddrs)
	}
}
