package firewall

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"skerry/pkg/network/iptables"
)

// proxyAccepts is the chain in which kube-proxy accepts the clients of NodePorts, in its iptables mode.
const proxyAccepts = "KUBE-FORWARD"

func isOwnChain(name string) bool {
	return strings.HasPrefix(name, chainPrefix)
}

// edits returns the lines for iptables-restore that give a table the wanted chains and take away
// the others for which removable is true. There are none if the table is as it should be.
func edits(table iptables.Table, wanted []chain, removable func(name string) bool) []string {
	wanted = slices.DeleteFunc(slices.Clone(wanted), func(c chain) bool { return c.table != table.Name })
	unwanted := func(name string) bool {
		return removable(name) && !slices.ContainsFunc(wanted, func(c chain) bool { return c.name == name })
	}
	// Declaring a chain that exists empties it.
	var declarations, changes, deletions []string
	for _, present := range table.Chains {
		if unwanted(present.Name) {
			declarations = append(declarations, ":"+present.Name+" - [0:0]")
			deletions = append(deletions, "-X "+present.Name)
			continue
		}
		for _, rule := range present.Rules {
			if unwanted(rule.Target()) && !isOwnChain(present.Name) {
				deletions = slices.Insert(deletions, 0, fmt.Sprintf("-D %s %s", present.Name, rule))
			}
		}
	}
	for _, c := range wanted {
		if !c.isIn(table) {
			declarations = append(declarations, ":"+c.name+" - [0:0]")
			for _, rule := range c.rules {
				changes = append(changes, fmt.Sprintf("-A %s %s", c.name, rule))
			}
			changes = append(changes, fmt.Sprintf("-A %s -m comment --comment %s", c.name, c.digest()))
		}
		changes = append(changes, c.hookEdits(table)...)
	}
	return slices.Concat(declarations, changes, deletions)
}

// digest ends a chain, as a comment. iptables rewords rules, so their text cannot be compared.
func (c chain) digest() string {
	sum := sha256.Sum256([]byte(strings.Join(c.rules, "\n")))
	return fmt.Sprintf("skerry-%x", sum[:8])
}

func (c chain) isIn(table iptables.Table) bool {
	present, _ := table.Chain(c.name)
	return len(present.Rules) == len(c.rules)+1 && strings.Contains(string(present.Rules[len(c.rules)]), c.digest())
}

// hookEdits leaves one jump to the chain, ahead of every rule that it must precede. In FORWARD it is behind all other
// rules of the host's, also those that came later, and so is kube-proxy's jump that accepts.
func (c chain) hookEdits(table iptables.Table) []string {
	name, hooked := c.hook()
	if !hooked {
		return nil
	}
	hook, _ := table.Chain(name)
	yields := c.table == "filter" && c.name == forwardChain
	isJump := func(rule iptables.Rule) bool { return rule.Target() == c.name }
	var moved, others []iptables.Rule
	for _, rule := range hook.Rules {
		// An opaque table's rules are known only by their targets.
		if isJump(rule) || yields && rule.Target() == proxyAccepts && !table.Opaque {
			moved = append(moved, rule)
		} else {
			others = append(others, rule)
		}
	}
	barrier := slices.IndexFunc(others, c.mustPrecede)
	if barrier < 0 {
		barrier = len(others)
	}
	wanted := append(slices.DeleteFunc(slices.Clone(moved), isJump), iptables.Rule("-j "+c.name))
	inPlace := slices.IndexFunc(hook.Rules, isJump) <= barrier
	if yields {
		// With no rule of the host's to yield to, kube-proxy's jump may stay where it is.
		first := slices.IndexFunc(hook.Rules, func(rule iptables.Rule) bool { return slices.Contains(moved, rule) })
		inPlace = first >= 0 && slices.IndexFunc(hook.Rules, isJump) < barrier+len(moved) &&
			!slices.ContainsFunc(others[min(first, barrier):barrier], isHosts)
	}
	if len(wanted) == len(moved) && inPlace {
		return nil
	}
	var lines []string
	for _, rule := range moved {
		lines = append(lines, fmt.Sprintf("-D %s %s", name, rule))
	}
	for i, rule := range wanted {
		if barrier == len(others) {
			lines = append(lines, fmt.Sprintf("-A %s %s", name, rule))
		} else {
			lines = append(lines, fmt.Sprintf("-I %s %d %s", name, barrier+i+1, rule))
		}
	}
	return lines
}

// isHosts is false for Calico's rules too, since it would move them back to the end.
func isHosts(rule iptables.Rule) bool {
	return !iptables.ClusterChain(rule.Target()) && !strings.Contains(string(rule), "cali:")
}

// isBlockedIn reports whether the host's rules would stop traffic that the chain accepts.
func (c chain) isBlockedIn(filter iptables.Table) bool {
	name, _ := c.hook()
	hook, _ := filter.Chain(name)
	return hook.Policy == "DROP" || slices.ContainsFunc(hook.Rules, c.mustPrecede)
}
