package iptables

import (
	"regexp"
	"slices"
	"strings"
)

// Table is one table as iptables-save lists it.
type Table struct {
	Name   string
	Chains []Chain
	// Opaque is true when the table holds a rule, written with nft, that iptables cannot parse.
	// It then lists none of the table's chains.
	Opaque bool
}

// Chain is a chain and its rules.
type Chain struct {
	Name   string
	Policy string // ACCEPT or DROP in a built-in chain, else "-"
	Rules  []Rule
}

// Rule is a rule's text after "-A CHAIN".
type Rule string

var (
	opaquePattern = regexp.MustCompile("^# Table `(\\w+)' (is|contains) incompatible")
	wordPattern   = regexp.MustCompile(`"(\\.|[^"\\])*"|\S+`)
)

// Parse reads the output of iptables-save.
func Parse(saved string) []Table {
	var tables []Table
	var chains map[string]int
	open := func(name string) *Table {
		if len(tables) == 0 || tables[len(tables)-1].Name != name {
			tables, chains = append(tables, Table{Name: name}), map[string]int{}
		}
		return &tables[len(tables)-1]
	}
	var table *Table
	for line := range strings.Lines(saved) {
		line = strings.TrimSpace(line)
		if match := opaquePattern.FindStringSubmatch(line); match != nil {
			table = open(match[1])
			table.Opaque = true
		} else if name, ok := strings.CutPrefix(line, "*"); ok {
			table = open(name)
		} else if fields := strings.SplitN(line, " ", 3); table == nil || len(fields) < 2 {
			continue
		} else if name, ok := strings.CutPrefix(fields[0], ":"); ok {
			chains[name] = len(table.Chains)
			table.Chains = append(table.Chains, Chain{Name: name, Policy: fields[1]})
		} else if i, ok := chains[fields[1]]; ok && fields[0] == "-A" {
			table.Chains[i].Rules = append(table.Chains[i].Rules, Rule(strings.Join(fields[2:], "")))
		}
	}
	return tables
}

// Named returns the table with this name, which is empty if it was not listed.
func Named(tables []Table, name string) Table {
	if i := slices.IndexFunc(tables, func(t Table) bool { return t.Name == name }); i >= 0 {
		return tables[i]
	}
	return Table{Name: name}
}

// Chain returns the chain with this name.
func (t Table) Chain(name string) (Chain, bool) {
	if i := slices.IndexFunc(t.Chains, func(c Chain) bool { return c.Name == name }); i >= 0 {
		return t.Chains[i], true
	}
	return Chain{Name: name}, false
}

// Count returns how much of the table is the host's, in rules and DROP policies, and how much
// the cluster's, in rules and chains.
func (t Table) Count() (hosts, own int) {
	if t.Opaque {
		hosts++
	}
	for _, chain := range t.Chains {
		if ClusterChain(chain.Name) {
			own += 1 + len(chain.Rules)
			continue
		}
		if chain.Policy == "DROP" {
			hosts++
		}
		for _, rule := range chain.Rules {
			if ClusterChain(rule.Target()) {
				own++
			} else {
				hosts++
			}
		}
	}
	return hosts, own
}

// ClusterChain reports whether skerry, the kubelet, kube-proxy or portmap names a chain so.
func ClusterChain(name string) bool {
	like := func(prefixes ...string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
	}
	kubeRouter := like("KUBE-ROUTER-", "KUBE-NWPLCY-", "KUBE-POD-FW-")
	return like("SKERRY-", "KUBE-", "CNI-HOSTPORT-", "CNI-DN-") && !kubeRouter
}

// Words splits the rule as iptables does: a quoted comment is one word.
func (r Rule) Words() []string { return wordPattern.FindAllString(string(r), -1) }

// Option returns the word after the first of the named options, unless "!" negates it.
func (r Rule) Option(names ...string) string {
	words := r.Words()
	for i, word := range words {
		if slices.Contains(names, word) && i+1 < len(words) && (i == 0 || words[i-1] != "!") {
			return words[i+1]
		}
	}
	return ""
}

// Target returns the verdict or chain that the rule leads to.
func (r Rule) Target() string { return r.Option("-j", "-g") }
