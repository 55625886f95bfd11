package plan

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"skerry/pkg/config"
	"skerry/pkg/network/host"
)

func TestWhichPairsOfNodesAreExposed(t *testing.T) {
	parse := func(list string) (all []netip.Addr) {
		for text := range strings.FieldsSeq(list) {
			all = append(all, netip.MustParseAddr(text))
		}
		return all
	}
	for _, c := range []struct {
		node, server      string
		external, exposed bool
	}{
		{node: "192.168.1.20", server: "192.168.1.10"},
		{node: "10.1.0.2", server: "172.16.0.2 203.0.113.7"},
		{node: "100.64.0.2", server: "100.64.0.1"},
		{node: "192.168.1.20 203.0.113.8", server: "192.168.1.10"},
		{node: "2001:db8:1::20", server: "2001:db8:1::10"},
		{node: "2001:db8:2::20 10.0.0.2", server: "2001:db8:1::10 10.0.0.1"},
		{node: "192.168.1.20", server: "192.0.0.8"},
		{node: "192.168.1.20 203.0.113.8", server: "192.168.1.10", external: true, exposed: true},
		{node: "203.0.113.20", server: "203.0.113.10", exposed: true},
		{node: "192.168.1.20", server: "203.0.113.10", exposed: true},
		{node: "198.51.100.20", server: "192.168.1.10 203.0.113.10", exposed: true},
		{node: "2001:db8:2::20", server: "2001:db8:1::10", exposed: true},
	} {
		if reason := Exposure(parse(c.node), parse(c.server), c.external); (reason != "") != c.exposed {
			t.Errorf("%+v: %q", c, reason)
		}
	}
}

func TestWhichInterfacesArePhysical(t *testing.T) {
	facts := host.Facts{Routes: []host.Route{{Dst: netip.MustParsePrefix("0.0.0.0/0"), Interface: "ppp0", Table: host.MainTable}}}
	for i, text := range []string{
		"eth0 device", "eth0.7 vlan", "br0 bridge", "eth1 device br0", "vmbr1 bridge", "tap0 tuntap vmbr1", "docker0 bridge",
		"wg0 wireguard", "tailscale0 tuntap", "ppp0 ppp", "ppp1 ppp", "cni0 bridge", "veth0 veth docker0", "br2 bridge", "eth2 veth br2",
	} {
		words := strings.Fields(text)
		device := host.Interface{Name: words[0], Kind: words[1], Index: i + 1}
		if len(words) > 2 {
			master, _ := facts.Interface(words[2])
			device.Master = master.Index
		} else {
			device.Addrs = []host.Addr{{Prefix: netip.PrefixFrom(netip.AddrFrom4([4]byte{172, 16, byte(i), 1}), 24)}}
		}
		facts.Interfaces = append(facts.Interfaces, device)
	}
	p := Plan{Cluster: config.Cluster{}}
	if _, err := decidePhysical(Inputs{Facts: facts}, &p); err != nil {
		t.Fatal(err)
	}
	if want := []Physical{{Name: "eth0"}, {Name: "eth0.7"}, {Name: "br0", Bridge: true}, {Name: "ppp0"}, {Name: "br2", Bridge: true}}; !slices.Equal(p.Physical, want) {
		t.Errorf("they are %v", p.Physical)
	}
}
