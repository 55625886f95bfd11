package plan

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"skerry/pkg/config"
	"skerry/pkg/network/host"
	"skerry/pkg/nodemeta"
)

const (
	link4 = "eth0 192.168.1.10/24 >0.0.0.0/0"
	link6 = "eth0 fd00:1::10/64 >::/0"
)

func TestPodMTUFollowsTheLayers(t *testing.T) {
	for _, c := range []struct {
		backend       config.Backend
		cluster, link string
		linkMTU, want int
	}{
		{config.BackendVXLAN, only4, link4, 1500, 1450},
		{config.BackendVXLAN, first6, link4, 9000, 8950},
		{config.BackendVXLAN, only6, link6, 1500, 1430},
		{config.BackendVXLAN, only4, link4, 1280, 1230},
		{config.BackendVXLAN, first4, link4, 1280, 1280},
		{config.BackendHostGW, only4, link4, 1500, 1500},
		{config.BackendWireGuard, only4, link4, 1492, 1412},
	} {
		in := serverOn(c.cluster, c.link)
		if c.cluster == first6 {
			in = agentOn(c.cluster, c.link)
		}
		in.Cluster.Backend, in.Facts.Interfaces[0].MTU = c.backend, c.linkMTU
		if p, _ := mustCompute(t, in); p.Overlay.PodMTU != c.want {
			t.Errorf("%+v: got %d", c, p.Overlay.PodMTU)
		}
	}
}

func TestOverlaySettingsThatCannotWork(t *testing.T) {
	with := func(change func(*Inputs)) Inputs {
		in := serverOn(first4, link4)
		change(&in)
		return in
	}
	wantRejection(t, with(func(in *Inputs) { in.Config.Network.FlannelMTU = 1200 }), "mtu-too-small", "flannel-mtu", "1280")
	wantRejection(t, with(func(in *Inputs) { in.Cluster.Backend = "newer" }), "unknown-backend", "flannel-backend")
	wantRejection(t, with(func(in *Inputs) { in.Cluster.Backend, in.Cluster.FlannelExternalIP = config.BackendHostGW, true }), "host-gw-external")
	wantRejection(t, with(func(in *Inputs) { in.Overlay.Conf.Networks = listOf("10.244.0.0/16", netip.MustParsePrefix) }), "flannel-conf", "cluster-cidr")
	if _, warnings := mustCompute(t, with(func(in *Inputs) { in.Config.Network.FlannelMTU = 1500 })); codesOf(warnings) != "mtu-too-large" {
		t.Errorf("the warnings are %v", warnings)
	}
}

func TestAFlannelConfThatBeatsAWrittenBackendIsReported(t *testing.T) {
	in := serverOn(first4, link4)
	in.Config.Given, in.Cluster.Backend = []string{"flannel-backend"}, config.BackendWireGuard
	for backend, want := range map[config.Backend]string{"vxlan": "config-unused", config.BackendWireGuard: ""} {
		in.Overlay.Conf.Backend = backend
		if _, warnings := mustCompute(t, in); codesOf(warnings) != want {
			t.Errorf("with %s the warnings are %v", backend, warnings)
		}
	}
}

func TestUnderlays(t *testing.T) {
	addrs := func(text string) []netip.Addr { return listOf(text, netip.MustParseAddr) }
	for name, c := range map[string]struct {
		backend                config.Backend
		byExternal             bool
		own, ownExternal, held string
		peer, peerExternal     string
		peerFound, measured    string
		want                   string
	}{
		"IPv4 first":             {own: "fd00::1,10.0.0.1", peer: "fd00::2,10.0.0.2", want: "10.0.0.1 10.0.0.2 1500 false"},
		"the common family":      {own: "10.0.0.1,fd00::1", peer: "fd00::2", want: "fd00::1 fd00::2 1500 false"},
		"a narrow path":          {own: "10.0.0.1", peer: "10.0.0.2", measured: "z=1100,a=1248", want: "10.0.0.1 10.0.0.2 1298 false"},
		"no common family":       {own: "10.0.0.1", peer: "fd00::2"},
		"external, but off":      {own: "10.0.0.1", peer: "10.0.0.2", peerExternal: "192.0.2.2", want: "10.0.0.1 10.0.0.2 1500 false"},
		"behind 1:1 NATs":        {byExternal: true, own: "10.0.0.1", ownExternal: "192.0.2.1", peer: "10.0.0.2", peerExternal: "192.0.2.2", peerFound: "aa", want: "10.0.0.1 192.0.2.2 1500 false"},
		"on one LAN":             {byExternal: true, own: "10.0.0.1", ownExternal: "192.0.2.1", peer: "10.0.0.2", peerExternal: "192.0.2.2", peerFound: "z,a", want: "10.0.0.1 10.0.0.2 1500 false"},
		"external on the host":   {byExternal: true, own: "10.0.0.1", ownExternal: "192.0.2.1", held: "192.0.2.1", peer: "192.0.2.2", want: "192.0.2.1 192.0.2.2 1500 false"},
		"only IPv6 goes outside": {byExternal: true, own: "10.0.0.1,fd00::1", ownExternal: "2001:db8::1", peer: "10.0.0.2,2001:db8::2", want: "fd00::1 2001:db8::2 1500 false"},
		"inside WireGuard":       {backend: config.BackendWireGuard, own: "10.0.0.1", peer: "fd00::2", want: "10.42.0.1 10.42.1.1 1420 true"},
		"inside Tailscale":       {backend: BackendTailscale, byExternal: true, own: "100.64.0.1", peer: "100.64.0.2", peerExternal: "192.0.2.2", want: "100.64.0.1 100.64.0.2 1500 true"},
	} {
		p := Plan{
			NodeName: "a", Cluster: config.Cluster{FlannelExternalIP: c.byExternal}, Internal: addrs(c.own), External: addrs(c.ownExternal),
			PodRanges: listOf("10.42.0.0/24", netip.MustParsePrefix), Overlay: Overlay{Backend: c.backend, LinkMTU: 1500, PodMTU: 1420, HeldExternal: addrs(c.held)},
		}
		underlay, ok := p.UnderlayTo(Node{
			Internal: addrs(c.peer), External: addrs(c.peerExternal), PodRanges: listOf("10.42.1.0/24", netip.MustParsePrefix),
			Annotations: map[string]string{string(nodemeta.LANPeers): c.peerFound, string(nodemeta.PathMTUs): c.measured},
		})
		if got := fmt.Sprint(underlay.Local, underlay.Remote, underlay.MTU, underlay.Authenticated); ok != (c.want != "") || ok && got != c.want {
			t.Errorf("%s: got %s (%t), want %q", name, got, ok, c.want)
		}
	}
}

func TestFlannelConfNamesWhatItCannotHonour(t *testing.T) {
	const secret = "c2VjcmV0"
	for content, mention := range map[string]string{
		``:                           "EOF",
		`{}`:                         "Backend.Type",
		`{"Backend":{"Type":"udp"}}`: `"udp"`,
		`{"Network":"10.42","Backend":{"Type":"vxlan"}}`:          "10.42",
		`{"SubnetLen":20,"Backend":{"Type":"vxlan"}}`:             "SubnetLen",
		`{"Backend":{"Type":"vxlan"}} {}`:                         "after",
		`{"Backend":{"Type":"vxlan","VNI":100000}}`:               "VNI",
		`{"Backend":{"Type":"vxlan","Port":70000}}`:               "Port",
		`{"Backend":{"Type":"vxlan","MTU":60}}`:                   "MTU",
		`{"Backend":{"Type":"host-gw","VNI":2}}`:                  "only the type vxlan",
		`{"Backend":{"Type":"vxlan","PSK":"` + secret + `"}}`:     "only the type wireguard",
		`{"Backend":{"Type":"wireguard","PSK":"` + secret + `"}}`: "PSK",
		`{"Backend":{"Type":"wireguard","Mode":"ipv6"}}`:          "Mode",
	} {
		if _, err := ParseFlannelConf([]byte(content)); err == nil || !strings.Contains(err.Error(), mention) || strings.Contains(err.Error(), secret) {
			t.Errorf("%s: got %v, want a mention of %s", content, err, mention)
		}
	}
	const fromK3s = `{"Network":"10.42.0.0/16","EnableIPv6":false,"EnableIPv4":true,"IPv6Network":"::/0",
		"Backend":{"Type":"wireguard","PersistentKeepaliveInterval":25,"Mode":"separate"}}`
	conf, err := ParseFlannelConf([]byte(fromK3s))
	if err != nil || conf.Backend != config.BackendWireGuard || fmt.Sprint(conf.Networks) != "[10.42.0.0/16]" {
		t.Errorf("got %+v, %v", conf, err)
	}
}

func TestChecksumOffloadStaysOnUnlessItIsKnownToFail(t *testing.T) {
	for _, c := range []struct {
		driver, kernel string
		faulty         bool
	}{
		{"vmxnet3", "6.1.0-18-amd64", true}, {"virtio_net", "5.4.0-200-generic", true}, {"e1000e", "4.18.0-553.el8_10.x86_64", true},
		{"virtio_net", "5.10.0", false},
	} {
		facts := host.Facts{Interfaces: []host.Interface{{Driver: c.driver}}, Firewall: host.Firewall{Kernel: c.kernel}}
		if offloadFaulty(facts) != c.faulty {
			t.Errorf("%+v: got the opposite", c)
		}
	}
}
