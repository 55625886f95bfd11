package ruleset

import (
	"fmt"
	"net/netip"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/network/host"
	"skerry/pkg/network/servicelb/model"
)

func denialsAt80(r Ruleset) ([]Denial, int) {
	own := host.Addr{Prefix: netip.MustParsePrefix("10.0.0.5/24")}
	node := Node{Facts: host.Facts{Interfaces: []host.Interface{{Name: "eth0", Addrs: []host.Addr{own}}}}}
	denials, findings := r.Denials(node, model.Published{Ports: map[corev1.Protocol][]uint16{"TCP": {80}}})
	return denials, len(findings)
}

func TestABanInNFTablesHolds(t *testing.T) {
	const tree = `{"nftables": [{"chain": {"name": "in", "hook": "input"}}, {"rule": {"chain": "in", "expr": [
		{"match": {"op": "==", "left": {"payload": {"protocol": "ip", "field": "saddr"}},
			"right": {"set": ["192.0.2.1", {"prefix": {"addr": "198.51.100.0", "len": 24}}]}}}, {"drop": null}]}}]}`
	table, err := fromNFTables("inet", "bans", []byte(tree), "")
	if err != nil {
		t.Fatal(err)
	}
	var r Ruleset
	r.add(table)
	if denials, _ := denialsAt80(r); len(denials) != 1 || fmt.Sprint(denials[0].From) != "[192.0.2.1/32 198.51.100.0/24]" {
		t.Errorf("got %v", denials)
	}
}

func TestAThousandBansHoldButNotTailscales(t *testing.T) {
	saved := "*filter\n:INPUT ACCEPT\n:ts-input -\n-A INPUT -j ts-input\n-A ts-input -s 100.64.0.0/10 ! -i tailscale0 -j DROP\n"
	for i := range 1000 {
		saved += fmt.Sprintf("-A INPUT -s 11.%d.%d.1 -j REJECT\n", i/5, i%5)
	}
	if denials, findings := denialsAt80(parsed(saved)); len(denials) != 1 || len(denials[0].From) != 1000 || findings > 0 {
		t.Errorf("there are %d denials, and %d findings", len(denials), findings)
	}
}
