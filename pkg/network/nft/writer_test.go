package nft

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"skerry/pkg/network/ipfamily"
	"skerry/tests/lab/netns"
)

var frontend = Key{DstAddr(ipfamily.IPv4), Protocol, DstPort}

// sample has a chain and a map element for each port from first to last.
func sample(first, last uint16, ranges ...string) Table {
	ports := Set{Name: "ports", Key: frontend, Verdicts: true, Timeouts: true}
	table := Table{Chains: []Chain{{Name: "entry", Hook: NAT(Prerouting, -110), Rules: []Rule{{frontend.Dispatch("ports")}}}}}
	for port := first; port <= last; port++ {
		name := fmt.Sprint("port-", port)
		ports.Elements = append(ports.Elements, Element{Key: Concat(Addr(netip.MustParseAddr("192.0.2.1")), TCP, Port(port)), Verdict: GoTo(name)})
		table.Chains = append(table.Chains, Chain{Name: name, Rules: []Rule{{Protocol.Is(TCP), DNAT(netip.AddrPortFrom(netip.MustParseAddr("10.0.0.1"), last))}}})
	}
	var prefixes []netip.Prefix
	for _, text := range ranges {
		prefixes = append(prefixes, netip.MustParsePrefix(text))
	}
	table.Sets = []Set{ports, PrefixSet("ranges", ipfamily.IPv4, prefixes), {Name: "seen", Key: Key{SrcAddr(ipfamily.IPv4)}, Dynamic: true}}
	hot := Set{Name: "hot", Key: Key{DstPort}, Hot: true}
	for port := first; port <= last; port++ {
		hot.Elements = append(hot.Elements, Element{Key: Port(port)})
	}
	table.Sets = append(table.Sets, hot)
	return table
}

func mustSync(t *testing.T, w *Writer, table Table) {
	t.Helper()
	if err := w.Sync(table); err != nil {
		t.Fatal(err)
	}
}

func words(listing string) []string {
	return slices.Sorted(slices.Values(strings.Fields(strings.ReplaceAll(listing, ",", " "))))
}

func TestKernelStepsMeanWhatTheySay(t *testing.T) {
	netns.Isolated(t, func(t *testing.T, ns *netns.Namespace) {
		rules := map[string]Rule{
			`ip saddr 10.0.0.0/9 ip daddr != 10.1.0.0/16 accept`:        {From(netip.MustParsePrefix("10.0.0.0/9")), NotTo(netip.MustParsePrefix("10.1.0.0/16")), Accept},
			`udp dport 53 meta nfproto ipv6 dnat ip6 to [fd00::1]:5353`: {Protocol.Is(UDP), DstPort.Is(Port(53)), DNAT(netip.MustParseAddrPort("[fd00::1]:5353"))},
			`iifname "cni0" iifname != "veth*" drop`:                    {InInterface.Is(Interface("cni0")), InInterface.IsNot(InterfacePrefix("veth")), Drop},
			`ct state new ct status dnat ct direction reply return`:     {ConnNew, ConnDNATed, ConnReply, Return},
			`ct mark set ct mark & 0x02ffffff | 0x02000000`:             {SetConnMark(0xff000000, 0x02000000)},
			`ct original zone set 7`:                                    {SetOriginalZone(7)},
			`meta l4proto tcp reject with tcp reset`:                    {ResetTCP},
			`ip saddr != @ranges update @seen { ip saddr timeout 1m }`:  {SrcAddr(ipfamily.IPv4).NotIn("ranges"), Key{SrcAddr(ipfamily.IPv4)}.Remember("seen", time.Minute)},
			`numgen random mod 3 0 goto port-80`:                        {OneIn(3), Goto("port-80")},
			`tcp flags syn tcp option maxseg size set 1400`:             {ClampMSS(1400)},
			`fib saddr . iif oif 0 ether saddr 02:00:00:00:00:01 drop`:  {OffReversePath, SrcMAC.Is(MAC([]byte{2, 0, 0, 0, 0, 1})), Drop},
		}
		for text, rule := range rules {
			table := sample(80, 80)
			table.Chains[0].Rules = []Rule{rule}
			mustSync(t, NewWriter("test"), table)
			got := ns.Run(t, "nft list chain inet test entry")
			want := ns.Run(t, "nft flush chain inet test entry; nft 'add rule inet test entry "+text+"'; nft list chain inet test entry")
			if got != want {
				t.Errorf("got\n%swant\n%s", got, want)
			}
		}
	})
}

func TestKernelUpdatesEndWhereAFreshWriteDoes(t *testing.T) {
	netns.Isolated(t, func(t *testing.T, ns *netns.Namespace) {
		w := NewWriter("test")
		rehooked := sample(1, 2)
		rehooked.Chains[0].Hook = NAT(Output, -110)
		for i, table := range []Table{
			sample(1, 2), sample(1, 2000, "10.0.0.0/8"), sample(1500, 2100, "10.0.0.0/9", "10.128.0.0/9", "10.1.0.0/16", "192.0.2.1/32"),
			sample(1, 2, "0.0.0.0/0"), rehooked, {},
		} {
			mustSync(t, w, table)
			if !w.Intact() {
				t.Errorf("table %d is not intact after its sync", i)
			}
			mustSync(t, NewWriter("copy"), table)
			got := ns.Run(t, "nft list table inet test | tail -n +2")
			want := ns.Run(t, "nft list table inet copy | tail -n +2; nft delete table inet copy")
			if !slices.Equal(words(got), words(want)) {
				t.Fatalf("table %d: got\n%.2000s\nwant\n%.2000s", i, got, want)
			}
		}
	})
}

func TestKernelSendsOnlyDifferencesAndKeepsDynamicElements(t *testing.T) {
	netns.Isolated(t, func(t *testing.T, ns *netns.Namespace) {
		w := NewWriter("test")
		mustSync(t, w, sample(1, 3, "10.0.0.0/9", "10.128.0.0/9"))
		const entry = "nft -a list chain inet test entry"
		before := ns.Run(t, "nft add element inet test seen '{ 192.0.2.7 }'; "+entry)
		mustSync(t, w, sample(2, 4, "10.0.0.0/9", "10.128.0.0/9"))
		if after := ns.Run(t, entry); after != before {
			t.Errorf("an unchanged rule was written again:\n%s%s", before, after)
		}
		mustSync(t, NewWriter("test"), sample(5, 5, "10.0.0.0/9", "10.128.0.0/9"))
		got := ns.Run(t, "nft list table inet test")
		if !strings.Contains(got, "192.0.2.7") || !strings.Contains(got, "10.0.0.0/8") || strings.Contains(got, "port-4") {
			t.Errorf("after a restart the table is\n%s", got)
		}
	})
}

func TestKernelNoticesAndRepairsDamage(t *testing.T) {
	netns.Isolated(t, func(t *testing.T, ns *netns.Namespace) {
		w := NewWriter("test")
		mustSync(t, w, sample(1, 3))
		want := ns.Run(t, "nft add table ip other; nft list table inet test")
		if !w.Intact() {
			t.Error("another table counts as damage")
		}
		for _, damage := range []string{"flush ruleset", "flush table inet test", "flush chain inet test port-2", "flush map inet test ports"} {
			ns.Run(t, "nft "+damage)
			if w.Intact() {
				t.Errorf("%s went unnoticed", damage)
			}
			mustSync(t, w, sample(1, 3))
			if got := ns.Run(t, "nft list table inet test"); !slices.Equal(words(got), words(want)) {
				t.Errorf("after %s the table is\n%s", damage, got)
			}
		}
		err := w.Sync(Table{Chains: []Chain{{Name: "broken", Rules: []Rule{{Goto("nowhere")}}}}})
		if err == nil || !strings.Contains(err.Error(), "rule 1 of chain broken") {
			t.Errorf("a refused rule gave %v", err)
		}
		if got := ns.Run(t, "nft list table inet test"); !slices.Equal(words(got), words(want)) {
			t.Errorf("a refused transaction left\n%s", got)
		}
		if err := w.Remove(); err != nil || ns.Run(t, "nft list tables inet") != "" {
			t.Errorf("the table was not removed: %v", err)
		}
	})
}
