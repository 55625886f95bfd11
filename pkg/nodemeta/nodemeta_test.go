package nodemeta

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"
)

func TestTheKeysAreSpelledAsNodesHaveStoredThem(t *testing.T) {
	for want, key := range map[string]string{
		"internal-ip": string(InternalIPs), "external-ip": string(ExternalIPs), "source-ips": string(SourceIPs),
		"iptables-mode": string(IPTablesMode), "proxy-mode": string(ProxyMode),
		"firewall-reason": string(FirewallReason),
		"mac":             string(MAC), "link-local-ip": string(LinkLocalIP), "lan-peers": string(LANPeers),
		"path-mtu": string(PathMTUs), "wireguard": string(WireGuard), "host-ports": string(HostPorts),
		"servicelb": string(ServiceLB), "local-path": string(VolumeRoot), "local-path-ticket": string(VolumeTicket),
		"local-path-made": string(VolumesMade), "local-path-removed": string(VolumesRemoved),
	} {
		if key != "skerry.io/"+want {
			t.Errorf("skerry.io/%s is now %s", want, key)
		}
	}
}

func TestEachFormIsStoredAsBeforeAndReadsBack(t *testing.T) {
	addrs := []netip.Addr{netip.MustParseAddr("fd00::1"), netip.MustParseAddr("192.0.2.1")}
	stored := Encode("json", []int{80, 443})
	Text("text").Write(stored, "a, b")
	NameList("names").Write(stored, []string{"web-1", "db"})
	AddrList("addrs").Write(stored, addrs[0], netip.Addr{}, addrs[1])
	SizeList("sizes").Write(stored, map[string]int{"b": 1280, "ab": 1400, "none": 0})
	want := map[string]string{
		"json": "[80,443]", "text": "a, b", "names": "web-1,db", "addrs": "fd00::1,192.0.2.1",
		"sizes": "ab=1400,b=1280",
	}
	if !maps.Equal(stored, want) {
		t.Fatalf("stored %v", stored)
	}
	size, listed := SizeList("sizes").Read(stored, "b")
	for form, same := range map[string]bool{
		"json":  slices.Equal(Decode[[]int]("json", stored), []int{80, 443}),
		"text":  Text("text").Read(stored) == "a, b",
		"names": NameList("names").Has(stored, "db") && !NameList("names").Has(stored, "web"),
		"addrs": slices.Equal(AddrList("addrs").Read(stored), addrs),
		"sizes": listed && size == 1280,
	} {
		if !same {
			t.Errorf("%s reads back as something else", form)
		}
	}
}

func TestEmptyValuesAreNotStored(t *testing.T) {
	stored := map[string]string{}
	MAC.Write(stored, "")
	LANPeers.Write(stored, nil)
	InternalIPs.Write(stored, netip.Addr{})
	PathMTUs.Write(stored, map[string]int{"a": 0, "b": -1})
	if len(stored) > 0 {
		t.Errorf("stored %v", stored)
	}
}

func TestWhatIsMalformedIsLeftOut(t *testing.T) {
	holding := func(text string) map[string]string { return map[string]string{"k": text} }
	addrs := AddrList("k").Read(holding("x,,10.0.0.0/8,::ffff:192.0.2.1,192.0.2.300,fe80::1%eth0"))
	if !slices.Equal(addrs, []netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("fe80::1")}) {
		t.Errorf("read %v", addrs)
	}
	for _, text := range []string{"", "1400", "a", "a=", "a=x", "a=-1", "a=65536", "aa=1400"} {
		if size, listed := SizeList("k").Read(holding(text), "a"); listed || size != 0 {
			t.Errorf("%q gave %d", text, size)
		}
	}
	for _, text := range []string{"", "{", `[1,"two"]`} {
		if got := Decode[[]int]("k", holding(text)); got != nil {
			t.Errorf("%q gave %v", text, got)
		}
	}
}

func TestAListOfAddressesIsBounded(t *testing.T) {
	stored := map[string]string{"long": strings.Repeat("192.0.2.1,", 1000)}
	AddrList("k").Write(stored, slices.Repeat([]netip.Addr{netip.IPv6Loopback()}, 1000)...)
	read, written := len(AddrList("long").Read(stored)), strings.Count(stored["k"], ",")+1
	if read != 32 || written != 32 {
		t.Errorf("%d were read and %d written", read, written)
	}
}

func TestOnlySkerrysDomainsAreItsOwn(t *testing.T) {
	own := Own(map[string]string{
		"skerry.io/a": "1", "lb.skerry.io/b": "2", "notskerry.io/c": "3", "skerry.io.example/d": "4",
		"x/skerry.io": "5",
	})
	if !maps.Equal(own, map[string]string{"skerry.io/a": "1", "lb.skerry.io/b": "2"}) {
		t.Errorf("it owns %v", own)
	}
}
