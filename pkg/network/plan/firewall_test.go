package plan

import (
	"strings"
	"testing"

	"skerry/pkg/config"
	"skerry/pkg/network/host"
	"skerry/pkg/nodemeta"
)

func withBothModes(change func(*host.Firewall, *config.Config)) Inputs {
	in := serverOn(only4, lan4)
	in.Facts.Firewall.NFT = host.IPTables{Command: "/sbin/iptables-nft", Default: true}
	in.Facts.Firewall.Legacy = host.IPTables{Command: "/sbin/iptables-legacy"}
	change(&in.Facts.Firewall, &in.Config)
	return in
}

func TestFirewallModes(t *testing.T) {
	type facts = *host.Firewall
	type cfg = *config.Config
	for _, c := range []struct {
		change       func(facts, cfg)
		want, reason string
	}{
		{func(facts, cfg) {}, "nft nftables", "default mode"},
		{func(f facts, _ cfg) { f.NFT.Default, f.Legacy.Default = false, true }, "legacy nftables", "default mode"},
		{func(f facts, _ cfg) { f.Legacy.OwnRules = 9 }, "nft nftables", "default mode"},
		{func(f facts, _ cfg) { f.Legacy.HostRules, f.NFT.OwnRules = 1, 90 }, "legacy nftables", "rules are in iptables-legacy"},
		{func(f facts, _ cfg) { f.Legacy.HostRules, f.NFT.HostRules = 5, 2 }, "legacy nftables", "both modes"},
		{func(f facts, _ cfg) { f.Legacy.HostRules, f.NFT.HostRules, f.NFT.OwnRules = 5, 2, 9 }, "nft nftables", "the cluster's"},
		{func(f facts, c cfg) { f.NFT.HostRules, c.Network.IPTablesMode = 5, config.IPTablesLegacy }, "legacy nftables", "iptables-mode is legacy"},
		{func(f facts, _ cfg) { f.NFT, f.Legacy = host.IPTables{}, host.IPTables{} }, "none nftables", "no iptables command"},
		{func(f facts, _ cfg) { f.NFT, f.NFTVersion = host.IPTables{}, "" }, "legacy iptables", "no nft command"},
		{func(f facts, _ cfg) { f.NFT, f.NFTables = host.IPTables{}, false }, "legacy iptables", "no nf_tables"},
		{func(f facts, _ cfg) { f.NFTVersion = "0.9.8" }, "nft iptables", "nft 0.9.8 is older"},
		{func(f facts, _ cfg) { f.Kernel = "5.4.0-150-generic" }, "nft iptables", "older than 5.13"},
		{func(_ facts, c cfg) { c.Node.KubeProxyArgs = []config.Arg{{Name: "proxy-mode", Value: "ipvs"}} }, "nft ipvs", "kube-proxy-arg"},
	} {
		p, _ := mustCompute(t, withBothModes(c.change))
		got := p.Annotations[string(nodemeta.IPTablesMode)] + " " + p.Annotations[string(nodemeta.ProxyMode)]
		if got != c.want || !strings.Contains(p.Annotations[string(nodemeta.FirewallReason)], c.reason) {
			t.Errorf("got %v, want %s because %q", p.Firewall, c.want, c.reason)
		}
	}
}

func TestAServerWithNoNodeNeedsNoFirewall(t *testing.T) {
	mustCompute(t, withBothModes(func(f *host.Firewall, c *config.Config) { *f, c.Control.DisableAgent = host.Firewall{}, true }))
}

func TestRejectedFirewalls(t *testing.T) {
	wantRejection(t, withBothModes(func(f *host.Firewall, _ *config.Config) {
		*f = host.Firewall{NFTables: true}
	}), "no-firewall-tool", "nft", "iptables", "install")
	wantRejection(t, withBothModes(func(f *host.Firewall, _ *config.Config) {
		*f = host.Firewall{NFTVersion: "1.0.6"}
	}), "no-firewall-tool", "no nf_tables")
	wantRejection(t, withBothModes(func(f *host.Firewall, c *config.Config) {
		f.Legacy, c.Network.IPTablesMode = host.IPTables{}, config.IPTablesLegacy
	}), "iptables-mode-missing", "iptables-legacy", "auto")
	wantRejection(t, withBothModes(func(f *host.Firewall, c *config.Config) {
		f.NFTVersion, c.Node.KubeProxyArgs = "", []config.Arg{{Name: "proxy-mode", Value: "nftables"}}
	}), "proxy-mode-missing", "no nft command")
}
