package firewall

import (
	"slices"

	"skerry/pkg/network/iptables"
	"skerry/pkg/network/nft"
	"skerry/pkg/network/plan"
	"skerry/pkg/network/ruleset"
)

// untrackedVXLAN keeps VXLAN's outer packets from connection tracking. None is ever answered, so
// each would count as new, and be looked up among the Services. The header tells them from a reply
// to a pod whose source port was masqueraded to VXLAN's.
func untrackedVXLAN(s state) []nft.Chain {
	const beforeTracking = -300
	networks := []nft.Rule{nft.VXLAN(s.vxlanPort, s.vni)}
	if s.balancing {
		networks = append(networks, nft.VXLAN(plan.ReturnPathPort, plan.ReturnPathVNI))
	}
	arriving := nft.Chain{Name: "vxlan-arriving", Hook: nft.Filter(nft.Prerouting, beforeTracking)}
	leaving := nft.Chain{Name: "vxlan-leaving", Hook: nft.Filter(nft.Output, beforeTracking)}
	for _, outer := range networks {
		addRule(&leaving, slices.Concat(outer, nft.Rule{nft.NoTrack})...)
		for _, f := range s.families {
			for _, addr := range f.own {
				addRule(&arriving, slices.Concat(outer, nft.Rule{toAddr(addr), nft.NoTrack})...)
			}
		}
	}
	return []nft.Chain{arriving, leaving}
}

// hostHasRules reports whether others than the cluster have rules for the host's own packets. They
// may translate them, or admit them by their state, and so need them tracked.
func hostHasRules(hosts ruleset.Ruleset, listings []listing) bool {
	for _, l := range listings {
		if slices.ContainsFunc(l.tables, hasHostsRules) {
			return true
		}
	}
	return len(hosts.Unread) > 0 || slices.ContainsFunc(hosts.Hooked(), func(c *ruleset.Chain) bool {
		return c.Table.Native() && c.Hook != ruleset.Forward
	})
}

func hasHostsRules(table iptables.Table) bool {
	return table.Opaque || slices.ContainsFunc(table.Chains, func(c iptables.Chain) bool {
		return c.Policy != "-" && c.Name != "FORWARD" && slices.ContainsFunc(c.Rules, func(rule iptables.Rule) bool { return !iptables.ClusterChain(rule.Target()) })
	})
}
