package firewall

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"skerry/pkg/health"
	"skerry/pkg/network/iptables"
	"skerry/pkg/network/plan"
)

// closedPorts names the ports that a default-deny INPUT chain keeps from other nodes.
func closedPorts(l listing, p plan.Plan, ports []PeerPort) []health.Problem {
	filter := iptables.Named(l.tables, "filter")
	input, _ := filter.Chain("INPUT")
	own, onHost := l.family.Addr(p.Internal)
	if !onHost || filter.Opaque || input.Policy != "DROP" && !slices.ContainsFunc(input.Rules, refusesAll) {
		return nil
	}
	accepts := acceptRules(filter, "INPUT", map[string]bool{})
	closed := slices.DeleteFunc(slices.Clone(ports), func(port PeerPort) bool {
		return slices.ContainsFunc(accepts, func(rule iptables.Rule) bool { return opens(rule, port, own, p.Overlay.Interface) })
	})
	if len(closed) == 0 {
		return nil
	}
	var commands []string
	for _, port := range closed {
		if slices.ContainsFunc(input.Rules, func(rule iptables.Rule) bool { return strings.HasPrefix(rule.Target(), "ufw") }) {
			commands = append(commands, "ufw allow "+port.String())
		} else {
			commands = append(commands, fmt.Sprintf("%s -I INPUT -p %s --dport %d -j ACCEPT", l.command, port.Protocol, port.Number))
		}
	}
	return []health.Problem{portsProblem(l.command.String(), closed).
		Fix("open them, best to the nodes' addresses alone; to open them to all, run `%s`", strings.Join(commands, "; "))}
}

func portsProblem(where string, closed []PeerPort) health.Problem {
	var names []string
	for _, port := range closed {
		names = append(names, fmt.Sprintf("%s (%s)", port, port.Purpose))
	}
	return health.New("ports-closed", "the host's firewall (%s) denies by default, and other nodes need %s", where, strings.Join(names, ", "))
}

// acceptRules returns the host's ACCEPT rules in a chain and in those that it leads to.
func acceptRules(table iptables.Table, name string, visited map[string]bool) []iptables.Rule {
	if visited[name] || iptables.ClusterChain(name) {
		return nil
	}
	visited[name] = true
	var accepts []iptables.Rule
	chain, _ := table.Chain(name)
	for _, rule := range chain.Rules {
		if rule.Target() == "ACCEPT" {
			accepts = append(accepts, rule)
		} else {
			accepts = append(accepts, acceptRules(table, rule.Target(), visited)...)
		}
	}
	return accepts
}

// opens reports whether an ACCEPT rule names the port, or trusts the node's network as a whole.
func opens(rule iptables.Rule, port PeerPort, own netip.Addr, device string) bool {
	if words := rule.Words(); len(words) == 4 {
		source, _ := netip.ParsePrefix(rule.Option("-s")) // A rule with no source matches neither test.
		return source.Contains(own) || source.IsSingleIP() || rule.Option("-i") == device && device != ""
	}
	if rule.Option("-p") != port.Protocol {
		return false
	}
	for span := range strings.SplitSeq(rule.Option("--dport", "--dports"), ",") {
		from, to, isSpan := strings.Cut(span, ":")
		if !isSpan {
			to = from
		}
		first, firstErr := strconv.Atoi(from)
		last, lastErr := strconv.Atoi(to)
		if firstErr == nil && lastErr == nil && first <= int(port.Number) && int(port.Number) <= last {
			return true
		}
	}
	return false
}
