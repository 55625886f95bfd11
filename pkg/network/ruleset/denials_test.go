package ruleset

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/network/host"
	"skerry/pkg/network/servicelb/model"
	"skerry/tests/mutate"
)

func TestOnlyADenialByNameClosesAPublishedPort(t *testing.T) {
	own := host.Addr{Prefix: netip.MustParsePrefix("192.168.1.5/24")}
	node := Node{Facts: host.Facts{Interfaces: []host.Interface{{Name: "eth0", Addrs: []host.Addr{own}}}}}
	open := model.Published{Ports: map[corev1.Protocol][]uint16{"TCP": {25, 80, 445, 30000, 30001}, "UDP": {25}}}
	const smtp = "INPUT -p tcp --dport 25 "
	for rules, want := range map[string]string{
		"INPUT -j REJECT":             "",
		"INPUT -s 10.0.0.0/8 -j DROP": "TCP[25 80 445 30000 30001][10.0.0.0/8]UDP[25][10.0.0.0/8]",
		smtp + "-j ACCEPT;INPUT -p tcp -s 10.0.0.9 -j DROP;INPUT -p tcp -s 10.0.0.7 -j DROP": "TCP[80][10.0.0.7/32 10.0.0.9/32]TCP[445 30000 30001][10.0.0.7/32 10.0.0.9/32]",
		"INPUT ! -s 10.0.0.0/8 -j DROP":                                    "",
		"INPUT -s 10.0.0.0/8 -j banned;banned -j REJECT":                   "",
		smtp + "-j DROP":                                                   "TCP[25][0.0.0.0/0]",
		smtp + "-i wg0 -j DROP":                                            "",
		smtp + "-d 10.0.0.1 -j DROP":                                       "",
		smtp + "-s 10.0.0.9 -j REJECT":                                     "TCP[25][10.0.0.9/32]",
		smtp + "-j ACCEPT;" + smtp + "-j DROP":                             "",
		smtp + "-s 64.0.0.0/2 -j ACCEPT;" + smtp + "-j DROP":               "TCP[25][0.0.0.0/2 128.0.0.0/1]",
		smtp + "-j banned;banned -s 10.0.0.0/8 -j REJECT;banned -j RETURN": "TCP[25][10.0.0.0/8]",
		"INPUT -m set --match-set bad src -j DROP;" + smtp + "-j DROP":     "TCP[25][0.0.0.0/0]",
		"INPUT -p tcp -m multiport --dports 80,30000:32767 -j DROP":        "TCP[80 30000 30001][0.0.0.0/0]",
		"PREROUTING -s 128.0.0.0/1 -j MARK --set-xmark 0x1/0x1;INPUT -m mark --mark 0x1 -j ACCEPT;" + smtp + "-j DROP": "TCP[25][0.0.0.0/1]",
		"INPUT -p tcp ! --dport 22 -j DROP":                               "",
		"INPUT -p tcp --dport 445 -j ufw-skip-to-policy-input":            "",
		smtp + "-m set --match-set bad src -j DROP":                       "firewall-unjudged",
		"INPUT -p tcp --dport 22 -m recent --update --seconds 30 -j DROP": "",
	} {
		saved := "*filter\n:PREROUTING ACCEPT\n:INPUT DROP\n:banned -\n:ufw-skip-to-policy-input -\n-A ufw-skip-to-policy-input -j DROP\n-A " +
			strings.ReplaceAll(rules, ";", "\n-A ")
		denials, findings := parsed(saved).Denials(node, open)
		var got string
		for _, denial := range denials {
			got += fmt.Sprintf("%s%v%v", denial.Protocol, denial.Ports, denial.From)
		}
		for _, finding := range findings {
			got += string(finding.Code)
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", rules, got, want)
		}
	}
}

func TestManyBansOnOnePortReopenNoOther(t *testing.T) {
	node := Node{Facts: host.Facts{Interfaces: []host.Interface{{Name: "eth0", Addrs: []host.Addr{{Prefix: netip.MustParsePrefix("10.0.0.5/24")}}}}}}
	saved := "*filter\n:INPUT ACCEPT\n:banned -\n-A INPUT -p tcp --dport 80 -j banned\n-A INPUT -p tcp --dport 8080 -j DROP\n"
	for i := range 1000 {
		saved += fmt.Sprintf("-A banned -s %d.%d.1.1 -j REJECT\n", 1+i/5, i%5)
	}
	denials, findings := parsed(saved).Denials(node, model.Published{Ports: map[corev1.Protocol][]uint16{"TCP": {80, 443, 8080}}})
	closed := slices.ContainsFunc(denials, func(d Denial) bool { return slices.Contains(d.Ports, 8080) && d.From[0].Bits() == 0 })
	if !closed || len(findings) != 1 {
		t.Errorf("port 8080 is closed: %t, and the findings are %v", closed, findings)
	}
}

func FuzzIPTablesRules(f *testing.F) {
	mutate.Add(f,
		`-p tcp -m multiport ! --dports 1:9,80 -m comment --comment "a \" b" -j REJECT --reject-with tcp-reset`,
		"-m mark --mark 0x1/0xff -j DNAT --to-destination [::1]:80\n-A INPUT -g INPUT",
		"! -s -m -j",
	)
	f.Fuzz(func(t *testing.T, rule string) { mustJudge(t, parsed("*filter\n:INPUT ACCEPT\n-A INPUT "+rule)) })
}

func FuzzNFTablesRules(f *testing.F) {
	mutate.Add(f,
		`{"match": {"op": "==", "left": {"payload": {"protocol": "tcp", "field": "dport"}}, "right": {"set": [1, {"range": [2, 99]}]}}}, {"drop": null}`,
		`{"match": {"op": "==", "left": {"meta": {"key": "mark"}}, "right": {"prefix": {"addr": 1, "len": 40}}}}, {"jump": {"target": "in"}}`,
		`{"vmap": {"key": {"ct": {"key": "state"}}, "data": {"set": [["new", {"goto": {"target": "in"}}]]}}}`,
	)
	f.Fuzz(func(t *testing.T, statements string) {
		tree := `{"nftables": [{"chain": {"name": "in", "hook": "input"}}, {"rule": {"chain": "in", "expr": [` + statements + `]}}]}`
		if table, err := fromNFTables("inet", "fuzzed", []byte(tree), ""); err == nil {
			var r Ruleset
			r.add(table)
			mustJudge(t, r)
		}
	})
}

// mustJudge wants no panic, and a certain verdict to be the last.
func mustJudge(t *testing.T, r Ruleset) {
	anyone := netip.MustParsePrefix("0.0.0.0/0")
	hits := r.Filter(Input, &Packet{Src: anyone, Dst: anyone, Protocol: "tcp", Port: 80})
	for i, hit := range hits {
		if hit.Match == Always && i < len(hits)-1 {
			t.Errorf("%s is certain, and yet others follow", hit)
		}
	}
}
