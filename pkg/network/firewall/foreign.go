package firewall

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"skerry/pkg/health"
	"skerry/pkg/network/plan"
)

// balancerNATPriority is where the load balancer settles a connection's source. The first
// source translation of a connection is the only one.
const balancerNATPriority = 90

var familyNames = map[nftables.TableFamily]string{
	nftables.TableFamilyIPv4: "ip", nftables.TableFamilyIPv6: "ip6", nftables.TableFamilyINet: "inet",
}

// foreignChain is a base chain in somebody else's nftables table.
type foreignChain struct{ *nftables.Chain }

func (c foreignChain) table() string { return familyNames[c.Table.Family] + " " + c.Table.Name }

// foreignTableProblems reports what other nftables tables do that no rule of skerry's can undo.
func foreignTableProblems(ctx context.Context, in inputs, s state) []health.Problem {
	chains, _ := new(nftables.Conn).ListChains() // A kernel without nf_tables has none.
	var problems []health.Problem
	for _, raw := range chains {
		c := foreignChain{raw}
		if !c.isForeign() || !slices.ContainsFunc(s.families, c.serves) {
			continue
		}
		switch hook := *c.Hooknum; {
		case c.Type == nftables.ChainTypeNAT && hook == *nftables.ChainHookPostrouting && *c.Priority <= balancerNATPriority && s.balancing:
			problems = append(problems, c.earlyMasquerade(ctx)...)
		case hook == *nftables.ChainHookForward && c.deniesByDefault(s) && s.bridged:
			problems = append(problems, c.closedForwarding(ctx, s)...)
		case hook == *nftables.ChainHookInput && c.deniesByDefault(s):
			problems = append(problems, c.closedInput(ctx, PeerPorts(in.plan))...)
		}
	}
	return problems
}

func (c foreignChain) isForeign() bool {
	return c.Hooknum != nil && c.Priority != nil && familyNames[c.Table.Family] != "" && c.Table.Name != proxyTable && !strings.HasPrefix(c.Table.Name, tableName)
}

func (c foreignChain) serves(f familyState) bool {
	return c.Table.Family == nftables.TableFamilyINet || c.Table.Family == tableFamilies[f.family]
}

// ofIPTables reports whether the chain is a built-in one of iptables, which lists it.
func (c foreignChain) ofIPTables(s state) bool {
	return s.firewall.NFTCommand != "" && c.Table.Family != nftables.TableFamilyINet && slices.Contains(iptablesTables, c.Table.Name) &&
		slices.Contains([]string{"PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"}, c.Name)
}

// deniesByDefault leaves out iptables's own chains, which get skerry's accepts.
func (c foreignChain) deniesByDefault(s state) bool {
	if c.ofIPTables(s) && c.Table.Name == "filter" {
		return false
	}
	// firewalld's policy is accept, and its last rule rejects.
	return c.Policy != nil && *c.Policy == nftables.ChainPolicyDrop || c.Table.Name == "firewalld" && strings.HasPrefix(c.Name, "filter_")
}

// text returns the chain's table as nft lists it, with handles. It is empty without that command.
func (c foreignChain) text(ctx context.Context) string {
	args := []string{"--stateless", "--handle", "list", "table", familyNames[c.Table.Family], c.Table.Name}
	out, _ := exec.CommandContext(ctx, "nft", args...).Output() // The host need not have the command.
	return string(out)
}

func (c foreignChain) closedForwarding(ctx context.Context, s state) []health.Problem {
	text := c.text(ctx)
	var commands []string
	for _, f := range s.families {
		if !f.pods.IsValid() || !c.serves(f) || strings.Contains(text, f.pods.String()) || strings.Contains(text, plan.PodBridge) {
			continue
		}
		if c.Table.Name == "firewalld" {
			commands = append(commands, "firewall-cmd --zone=trusted --add-source="+f.pods.String())
			continue
		}
		for _, field := range []string{"saddr", "daddr"} {
			commands = append(commands, fmt.Sprintf("nft insert rule %s %s %s %s %s accept", c.table(), c.Name, familyNames[tableFamilies[f.family]], field, f.pods))
		}
	}
	if len(commands) == 0 {
		return nil
	}
	return []health.Problem{health.New("forwarding-closed", "chain %s of the nftables table %s drops forwarded packets, and so the pods'", c.Name, c.table()).
		Fix("run `%s`, and put the same in the firewall's own configuration", strings.Join(commands, "; "))}
}

func (c foreignChain) closedInput(ctx context.Context, ports []PeerPort) []health.Problem {
	text := c.text(ctx)
	closed := slices.DeleteFunc(ports, func(port PeerPort) bool { return strings.Contains(text, strconv.Itoa(int(port.Number))) })
	if len(closed) == 0 {
		return nil
	}
	return []health.Problem{portsProblem("nftables table "+c.table(), closed).
		Fix("accept them in chain %s, from the nodes' addresses and from %s", c.Name, plan.PodBridge)}
}

func (c foreignChain) earlyMasquerade(ctx context.Context) []health.Problem {
	var problems []health.Problem
	for _, handle := range sourceTranslations(c.Table, c.Name, map[string]bool{}) {
		rule := fmt.Sprintf("# handle %d", handle)
		for line := range strings.Lines(c.text(ctx)) {
			if line = strings.TrimSpace(line); strings.HasSuffix(line, rule) && !strings.HasPrefix(line, "table ") {
				rule = line
				break
			}
		}
		problems = append(problems, health.New("stray-masquerade", "the rule `%s` in the nftables table %s runs before the load balancer's, and hides the address of each client that it matches", rule, c.table()).
			Fix("give chain %s a priority above %d, or start it with `ct mark & %#x != 0 return`", c.Name, balancerNATPriority, balancerMarks))
	}
	return problems
}

// sourceTranslations returns the handles of the rules that change a source, in a chain and in
// those that it leads to. It stops where a rule sends marked connections away.
func sourceTranslations(table *nftables.Table, name string, visited map[string]bool) []uint64 {
	if visited[name] {
		return nil
	}
	visited[name] = true
	rules, _ := new(nftables.Conn).GetRules(table, &nftables.Chain{Name: name}) // The chain may have just gone.
	var handles []uint64
	for _, rule := range rules {
		readsMark := false
		for _, e := range rule.Exprs {
			switch e := e.(type) {
			case *expr.Ct:
				readsMark = readsMark || e.Key == expr.CtKeyMARK && !e.SourceRegister
			case *expr.Masq, *expr.NAT:
				handles = append(handles, rule.Handle)
			case *expr.Target:
				if e.Name == "MASQUERADE" || e.Name == "SNAT" {
					handles = append(handles, rule.Handle)
				}
			case *expr.Verdict:
				if e.Chain != "" {
					handles = append(handles, sourceTranslations(table, e.Chain, visited)...)
				} else if readsMark {
					return handles
				}
			}
		}
	}
	return handles
}
