package ruleset

import (
	"net/netip"
	"os/exec"
	"strings"
	"testing"

	"skerry/pkg/network/iptables"
	"skerry/tests/lab/bounded"
)

func parsed(saved string) (r Ruleset) {
	for _, table := range iptables.Parse(saved) {
		r.add(fromIPTables("iptables-nft", "ip", table))
	}
	return r
}

func TestAMatchSaysHowSureItIs(t *testing.T) {
	pods := netip.MustParsePrefix("10.42.0.0/24")
	for rules, want := range map[string]Match{
		"-s 10.0.0.0/8 -j MASQUERADE":                          Always,
		"-s 172.17.0.0/16 ! -o docker0 -j MASQUERADE":          Never,
		"-s 10.42.0.0/16 ! -d 10.42.0.0/16 -j MASQUERADE":      Never,
		"-m mark --mark 0x40000/0xff0000 -j MASQUERADE":        Never,
		"-d 10.42.0.0/16 -j RETURN; -j MASQUERADE":             Never,
		"-s 10.42.0.7/32 -j MASQUERADE":                        Sometimes,
		"-p tcp -m tcp --dport 80 -j SNAT --to-source 1.2.3.4": Sometimes,
		"-p udp -j ACCEPT; -j MASQUERADE":                      Sometimes,
		"-m set --match-set lan src -j MASQUERADE":             Unknown,
		"-m limit --limit 1/sec -j RETURN; -j MASQUERADE":      Unknown,
	} {
		saved := "*nat\n:POSTROUTING ACCEPT\n-A POSTROUTING " + strings.ReplaceAll(rules, ";", "\n-A POSTROUTING")
		got := Never
		for _, hit := range parsed(saved).Translate(Postrouting, &Packet{Src: pods, Dst: pods, Out: "cni0"}) {
			got = hit.Match
		}
		if got != want {
			t.Errorf("%s: got %d, want %d", rules, got, want)
		}
	}
}

func TestADeletionKeepsACommentAsText(t *testing.T) {
	chain := parsed("*filter\n:INPUT ACCEPT\n" + `-A INPUT ! -i lo -m comment --comment "it\'s \"$(echo ran)\"; x" -j DROP`).Tables[0].Chains[0]
	out, err := bounded.Output(exec.Command("sh", "-c", `printf '%s|' `+chain.Deletion(chain.Rules[0])))
	if want := `iptables-nft|-t|filter|-D|INPUT|!|-i|lo|-m|comment|--comment|it's "$(echo ran)"; x|-j|DROP|`; string(out) != want {
		t.Errorf("the shell makes of it %s (%v)", out, err)
	}
}
