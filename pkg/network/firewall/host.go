package firewall

import (
	"reflect"
	"slices"

	"skerry/pkg/health"
	"skerry/pkg/network/ruleset"
	"skerry/pkg/network/servicelb/dataplane"
	"skerry/pkg/network/servicelb/model"
	"skerry/pkg/nodemeta"
)

func rulesOf(rules ruleset.Ruleset, listings []listing) ruleset.Ruleset {
	for _, l := range listings {
		rules = rules.WithIPTables(l.command, l.tables)
	}
	return rules
}

// judgeHost returns what the host's rules do that no rule of skerry's can undo.
func (r *reconciler) judgeHost(in inputs, s state, all ruleset.Ruleset) (problems []health.Problem) {
	node := ruleset.Node{Plan: in.plan, Nodes: in.nodes, Facts: r.Facts.Get()}
	// The chains of iptables get skerry's accepts, which their listings may not show yet.
	native := r.hosts.Where(func(c *ruleset.Chain) bool { return c.Table.Native() })
	r.interference = all.Interference(node)
	findings := slices.Concat(all.ClosedPorts(node), native.ClosedForwarding(node, node.PodTraffic))
	if s.balancing {
		findings = append(findings, native.EarlyMasquerades(in.plan, dataplane.SNATPriority, model.MarkMask)...)
	}
	for _, finding := range findings {
		problems = append(problems, finding.Summary())
	}
	return problems
}

// tellOfHost says nothing on a kernel with no nf_tables, where less is enforced than other nodes would assume.
func (r *reconciler) tellOfHost(s state) {
	now := r.interference
	now.Guests = ruleset.Guests(r.Facts.Get())
	if r.AnnotateRules != nil && s.firewall.NFTables && !reflect.DeepEqual(&now, r.told) {
		r.told = &now
		r.AnnotateRules(nodemeta.Encode(nodemeta.HostRules, now))
	}
}
