package ruleset

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"testing"

	"skerry/pkg/network/host"
	"skerry/pkg/network/ipfamily"
	"skerry/tests/lab/netns"
)

// spelling is one condition or verdict as iptables and as nft write it.
type spelling struct{ iptables, nft string }

var (
	spelledConditions = [][]spelling{
		{{"", ""}, {"-s 127.0.0.0/8", "ip saddr 127.0.0.0/8"}, {"! -s 127.0.0.1", "ip saddr != 127.0.0.1"}},
		{
			{"", ""}, {"-d 127.0.0.2", "ip daddr 127.0.0.2"}, {"! -d 127.0.0.2/31", "ip daddr != 127.0.0.2/31"},
			{"-m iprange --dst-range 127.0.0.3-127.0.0.9", "ip daddr 127.0.0.3-127.0.0.9"}, {"-m conntrack --ctorigdst 127.0.0.4", "ct original ip daddr 127.0.0.4"},
		},
		{
			{"", ""}, {"-p udp --dport 1", "udp dport 1"}, {"-p udp ! --dport 2:3", "udp dport != 2-3"}, {"-p tcp ! --dport 1", "tcp dport != 1"},
			{"-p udp -m multiport --dports 1,3", "udp dport { 1, 3 }"}, {"-p udp --dport 2", "udp dport @two"},
		},
		{
			{"", ""}, {"", ""}, {"-o l+", `oifname "l*"`}, {"! -o lo", `oifname != "lo"`},
			{"-m conntrack --ctstate RELATED,ESTABLISHED", "ct state established,related"}, {"-m state --state NEW", "ct state new"},
			{"-m addrtype --dst-type LOCAL", "fib daddr type local"}, {"-m mark --mark 0x4/0x4", "meta mark & 4 == 4"},
			{`-m comment --comment "-j DROP"`, "counter"},
		},
	}
	spelledVerdicts = []spelling{
		{"-j DROP", "drop"}, {"-j ACCEPT", "accept"}, {"-j RETURN", "return"}, {"-j MARK --or-mark 4", "meta mark set meta mark | 4"},
		{"-j inner", "jump inner"}, {"-j inner", "jump inner"}, {"-g inner", "goto inner"},
	}
)

// randomRules returns a script that replaces the output chain with random rules.
func randomRules(random *rand.Rand, command string) string {
	var lines []string
	policy := []string{"accept", "drop"}[random.IntN(2)]
	for i := range 8 {
		chain, verdict := "OUTPUT", spelledVerdicts[random.IntN(len(spelledVerdicts))]
		if i >= 4 {
			chain, verdict = "inner", spelledVerdicts[random.IntN(4)]
		}
		rule := spelling{"-A " + chain, "add rule inet t " + chain}
		for _, options := range spelledConditions {
			option := options[random.IntN(len(options))]
			rule = spelling{rule.iptables + " " + option.iptables, rule.nft + " " + option.nft}
		}
		if command == "nft" {
			lines = append(lines, rule.nft+" "+verdict.nft)
		} else {
			lines = append(lines, rule.iptables+" "+verdict.iptables)
		}
	}
	if command == "nft" {
		return fmt.Sprintf("nft -f - <<'E'\nflush ruleset\ntable inet t { set two { type inet_service; elements = { 2 }; }; chain inner { }; "+
			"chain OUTPUT { type filter hook output priority 0; policy %s; }; }\n%s\nE", policy, strings.Join(lines, "\n"))
	}
	return fmt.Sprintf("%s-restore <<'E'\n*filter\n:OUTPUT %s\n:inner -\n%s\nCOMMIT\nE", command, strings.ToUpper(policy), strings.Join(lines, "\n"))
}

// dropped sends a datagram: the kernel tells its sender of a drop in the output hook.
func dropped(t *testing.T, to netip.AddrPort) bool {
	conn, err := net.DialUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}, net.UDPAddrFromAddrPort(to))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	_, err = conn.Write([]byte{0})
	return errors.Is(err, syscall.EPERM)
}

func TestKernelAgreesOnWhatRandomRulesDrop(t *testing.T) {
	for _, command := range []string{"nft", "iptables-nft", "iptables-legacy"} {
		t.Run(command, func(t *testing.T) {
			netns.Isolated(t, func(t *testing.T, ns *netns.Namespace) {
				facts, err := host.Read()
				if err != nil {
					t.Fatal(err)
				}
				random, seen := rand.New(rand.NewPCG(1, 2)), map[bool]int{}
				for range 25 {
					script := randomRules(random, command)
					ns.Run(t, script)
					rules := Read(context.Background(), facts.Firewall)
					for i := range 9 {
						to := netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, byte(2 + i/3)}), uint16(1+i%3))
						packet := Packet{Src: netip.MustParsePrefix("127.0.0.1/32"), Dst: ipfamily.Host(to.Addr()), Protocol: "udp", Port: to.Port(), Out: "lo", FromHost: true, ToHost: true}
						hits, want := rules.Filter(Output, &packet), dropped(t, to)
						if _, got := Certain(hits); got != want || len(hits) > 1 || !got && len(hits) > 0 || rules.Unread != nil {
							t.Fatalf("to %s the kernel drops: %t; the hits are %v, and unread %v, after\n%s", to, want, hits, rules.Unread, script)
						}
						seen[want]++
					}
				}
				if seen[true] < 20 || seen[false] < 20 {
					t.Errorf("the rules are one-sided: %v", seen)
				}
			})
		})
	}
}
