package firewall

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"skerry/pkg/network/iptables"
)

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

// hookEdits leaves one jump to the chain, ahead of every rule that it must precede.
func (c chain) hookEdits(table iptables.Table) []string {
	name, hooked := c.hook()
	if !hooked {
		return nil
	}
	hook, _ := table.Chain(name)
	isJump := func(rule iptables.Rule) bool { return rule.Target() == c.name }
	var lines []string
	for _, rule := range hook.Rules {
		if isJump(rule) {
			lines = append(lines, fmt.Sprintf("-D %s %s", name, rule))
		}
	}
	others := slices.DeleteFunc(slices.Clone(hook.Rules), isJump)
	barrier := slices.IndexFunc(others, c.mustPrecede)
	switch {
	case len(lines) == 1 && (barrier < 0 || slices.IndexFunc(hook.Rules, isJump) <= barrier):
		return nil
	case barrier < 0:
		return append(lines, fmt.Sprintf("-A %s -j %s", name, c.name))
	}
	return append(lines, fmt.Sprintf("-I %s %d -j %s", name, barrier+1, c.name))
}

// isBlockedIn reports whether the host's rules would stop traffic that the chain accepts.
func (c chain) isBlockedIn(filter iptables.Table) bool {
	name, _ := c.hook()
	hook, _ := filter.Chain(name)
	return hook.Policy == "DROP" || slices.ContainsFunc(hook.Rules, c.mustPrecede)
}
