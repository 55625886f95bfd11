package iptables

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
)

// Outline reads an opaque table from the kernel. Chains for which inFull is true are listed by
// iptables. Of the other rules it keeps the target, and "?" stands for their conditions.
func (c Command) Outline(ctx context.Context, name string, inFull func(chain string) bool) (Table, error) {
	family := nftables.TableFamilyIPv4
	if c.IPv6 {
		family = nftables.TableFamilyIPv6
	}
	conn := new(nftables.Conn)
	chains, err := conn.ListChainsOfTableFamily(family)
	if err != nil {
		return Table{}, fmt.Errorf("list the chains of table %s: %w", name, err)
	}
	table := Table{Name: name, Opaque: true}
	for _, raw := range slices.DeleteFunc(chains, func(raw *nftables.Chain) bool { return raw.Table.Name != name }) {
		chain := Chain{Name: raw.Name, Policy: "-"}
		if raw.Policy != nil {
			chain.Policy = map[nftables.ChainPolicy]string{nftables.ChainPolicyAccept: "ACCEPT", nftables.ChainPolicyDrop: "DROP"}[*raw.Policy]
		}
		if inFull(raw.Name) {
			chain.Rules, err = c.list(ctx, name, raw.Name)
		} else {
			chain.Rules, err = outlineRules(conn, raw)
		}
		if err != nil {
			return Table{}, fmt.Errorf("list chain %s of table %s: %w", raw.Name, name, err)
		}
		table.Chains = append(table.Chains, chain)
	}
	return table, nil
}

func (c Command) list(ctx context.Context, table, chain string) ([]Rule, error) {
	out, err := c.run(ctx, "", "", "-t", table, "-S", chain)
	var rules []Rule
	for line := range strings.Lines(out) {
		if text, ok := strings.CutPrefix(strings.TrimSpace(line), "-A "+chain+" "); ok {
			rules = append(rules, Rule(text))
		}
	}
	return rules, err
}

func outlineRules(conn *nftables.Conn, chain *nftables.Chain) ([]Rule, error) {
	listed, err := conn.GetRules(chain.Table, chain)
	rules := make([]Rule, len(listed))
	for i, raw := range listed {
		var conditions, target string
		for _, e := range raw.Exprs {
			switch e := e.(type) {
			case *expr.Counter:
			case *expr.Verdict:
				target = map[expr.VerdictKind]string{expr.VerdictAccept: "ACCEPT", expr.VerdictDrop: "DROP", expr.VerdictReturn: "RETURN"}[e.Kind] + e.Chain
			case *expr.Target:
				target = e.Name
			case *expr.Reject:
				target = "REJECT"
			default:
				conditions = "? "
			}
		}
		rules[i] = Rule(conditions + "-j " + target)
	}
	return rules, err
}
