package ruleset

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"skerry/pkg/health"
	"skerry/pkg/network/plan"
)

// What the host's rules can do to the cluster.
const (
	PortsClosed      health.Code = "ports-closed"
	ForwardingClosed health.Code = "forwarding-closed"
	StrayMasquerade  health.Code = "stray-masquerade"
)

// Stopped returns the rule of the host's that surely stops a packet at one of the hooks.
func (r Ruleset) Stopped(packet Packet, hooks ...Hook) (Hit, bool) {
	hosts := r.Where(func(c *Chain) bool { return !c.Own() })
	for _, hook := range hooks {
		if hit, certain := Certain(hosts.Filter(hook, &packet)); certain {
			return hit, true
		}
	}
	return Hit{}, false
}

// canStop spares most hosts a look at each of their peers.
func (r Ruleset) canStop() bool { return slices.ContainsFunc(r.Tables, (*Table).canStop) }

func (t *Table) canStop() bool {
	return slices.ContainsFunc(t.Chains, func(c *Chain) bool {
		return !c.Own() && (c.Drops || slices.ContainsFunc(c.Rules, Rule.Stops))
	})
}

// ClosedPorts finds those of a node's ports that its rules keep from other nodes.
func (r Ruleset) ClosedPorts(n Node) []health.Finding {
	var finding health.Finding
	var closed []string
	for _, port := range n.Plan.Ports() {
		if port.Callers == plan.PodNetwork || !r.canStop() {
			continue
		}
		protocol := strings.ToLower(string(port.Protocol))
		for _, call := range n.calls(port.Callers) {
			if hit, stopped := r.Stopped(n.Arriving(call.from, call.to, protocol, port.Number), Prerouting, Input); stopped {
				closed = append(closed, fmt.Sprintf("%s (%s) from %s", port, port.Purpose, call.from))
				finding.Note(hit.String(), Opening(hit.Base, protocol, port.Number))
				break
			}
		}
	}
	if len(closed) == 0 {
		return nil
	}
	finding.Problem = health.New(PortsClosed, "the host's firewall stops what other nodes send: %s", strings.Join(closed, ", ")).
		Fix("open these ports, best to the nodes' addresses alone, and keep that in the firewall's own configuration")
	return []health.Finding{finding}
}

// ClosedForwarding finds the rules that stop all of some traffic between pods, in either direction.
func (r Ruleset) ClosedForwarding(p plan.Plan, traffic func() []Packet) []health.Finding {
	if !r.canStop() {
		return nil
	}
	var finding health.Finding
	for _, out := range traffic() {
		back := Packet{Src: out.Dst, Dst: out.Src, In: out.Out, Out: out.In}
		for _, packet := range []Packet{out, back} {
			if hit, stopped := r.Stopped(packet, Prerouting, Forward); stopped {
				pods, _ := packet.family().Prefix(p.Cluster.PodRanges)
				finding.Note(hit.String(), admitting(hit.Base, pods)...)
			}
		}
	}
	if len(finding.Evidence) == 0 {
		return nil
	}
	finding.Problem = health.New(ForwardingClosed, "the host's firewall stops packets between pods").
		Fix("accept the pod ranges, and keep that in the firewall's own configuration")
	return []health.Finding{finding}
}

// EarlyMasquerades finds the rules that may change the source of the load balancer's connections, which have some of
// marks, before it decides that at priority. A connection's first translation is its only one.
func (r Ruleset) EarlyMasquerades(p plan.Plan, priority int, marks uint32) (findings []health.Finding) {
	early := r.Where(func(c *Chain) bool { return !c.Own() && c.Priority <= priority })
	for _, pods := range p.Cluster.PodRanges {
		anyone := netip.PrefixFrom(pods.Addr(), 0).Masked()
		for _, out := range []string{plan.PodBridge, plan.ReturnPathDevice} {
			packet := Packet{Src: anyone, Dst: pods, Called: anyone, Out: out, ConnMark: marks}
			for _, hit := range early.Translate(Postrouting, &packet) {
				seen := slices.ContainsFunc(findings, func(f health.Finding) bool { return f.Evidence[0] == hit.String() })
				if hit.Verdict != SNAT || seen {
					continue
				}
				problem := health.New(StrayMasquerade, "a rule runs before the load balancer's, and hides the address of each client that it matches").
					Fix("give chain %s a priority above %d, or start it with `ct mark & %#x != 0 return`", hit.Base.Name, priority, marks)
				findings = append(findings, health.Finding{Problem: problem, Evidence: []string{hit.String()}})
			}
		}
	}
	return findings
}
