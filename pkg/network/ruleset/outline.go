package ruleset

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"skerry/pkg/network/iptables"
)

// An outline is a table as netlink gives it, which needs no command and costs little. Of a rule it keeps the
// target, in the words of iptables, and "?" stands for the conditions.

var hookNames = map[nftables.ChainHook]Hook{
	unix.NF_INET_PRE_ROUTING: Prerouting, unix.NF_INET_LOCAL_IN: Input, unix.NF_INET_FORWARD: Forward,
	unix.NF_INET_LOCAL_OUT: Output, unix.NF_INET_POST_ROUTING: Postrouting,
}

var verdictTargets = map[expr.VerdictKind]string{
	expr.VerdictAccept: "ACCEPT", expr.VerdictDrop: "DROP", expr.VerdictReturn: "RETURN",
}

func chainsOf(table *nftables.Table) ([]*nftables.Chain, error) {
	chains, err := new(nftables.Conn).ListChainsOfTableFamily(table.Family)
	return slices.DeleteFunc(chains, func(c *nftables.Chain) bool { return c.Table.Name != table.Name }), err
}

func outlineRule(raw *nftables.Rule) iptables.Rule {
	var conditions, target string
	jump, readsMark := "-j ", false
	for _, e := range raw.Exprs {
		switch e := e.(type) {
		case *expr.Counter:
		case *expr.Verdict:
			if target = verdictTargets[e.Kind] + e.Chain; e.Kind == expr.VerdictGoto {
				jump = "-g "
			}
		case *expr.Target:
			target = e.Name
		case *expr.Reject:
			target = "REJECT"
		case *expr.Masq:
			target = "MASQUERADE"
		case *expr.NAT:
			target = map[expr.NATType]string{expr.NATTypeSourceNAT: "SNAT", expr.NATTypeDestNAT: "DNAT"}[e.Type]
		case *expr.Lookup:
			if conditions = "? "; e.IsDestRegSet && e.DestRegister == unix.NFT_REG_VERDICT {
				target = "ACCEPT" // as one of the map's verdicts may be
			}
		case *expr.Ct:
			conditions, readsMark = "? ", readsMark || e.Key == expr.CtKeyMARK && !e.SourceRegister
		default:
			conditions = "? "
		}
	}
	if readsMark && target == "RETURN" { // taken for the remedy of an early masquerade
		conditions = "-m connmark ! --mark 0 "
	}
	return iptables.Rule(conditions + jump + target)
}

func outline(raw *nftables.Table) (*Table, error) {
	chains, err := chainsOf(raw)
	if err != nil {
		return nil, err
	}
	table := &Table{Command: "nft", Family: FamilyNames[raw.Family], Name: raw.Name}
	for _, c := range slices.DeleteFunc(chains, func(c *nftables.Chain) bool { return ofServices(c.Name) }) {
		chain := &Chain{Table: table, Name: c.Name, NAT: c.Type == nftables.ChainTypeNAT}
		if c.Hooknum != nil && c.Priority != nil {
			chain.Hook, chain.Priority = cmp.Or(hookNames[*c.Hooknum], ingress), int(*c.Priority)
			chain.Drops = c.Policy != nil && *c.Policy == nftables.ChainPolicyDrop
		}
		rules, err := new(nftables.Conn).GetRules(raw, c)
		if err != nil {
			return nil, err
		}
		for _, r := range rules {
			rule := parseIPTablesRule(outlineRule(r))
			rule.Text, rule.handle = fmt.Sprint("# handle ", r.Handle), int(r.Handle)
			chain.Rules = append(chain.Rules, rule)
		}
		table.Chains = append(table.Chains, chain)
	}
	return table, nil
}

// OutlineOpaque reads a table that command cannot list as a whole. The chains that inFull picks are listed by
// command, and the others are outlined.
func OutlineOpaque(
	ctx context.Context, command iptables.Command, name string, inFull func(chain string) bool,
) (iptables.Table, error) {
	raw := &nftables.Table{Family: nftables.TableFamilyIPv4, Name: name}
	if command.IPv6 {
		raw.Family = nftables.TableFamilyIPv6
	}
	chains, err := chainsOf(raw)
	if err != nil {
		return iptables.Table{}, fmt.Errorf("list the chains of table %s: %w", name, err)
	}
	table := iptables.Table{Name: name, Opaque: true}
	for _, c := range chains {
		chain := iptables.Chain{Name: c.Name, Policy: "-"}
		if c.Policy != nil {
			chain.Policy = map[bool]string{false: "ACCEPT", true: "DROP"}[*c.Policy == nftables.ChainPolicyDrop]
		}
		var rules []*nftables.Rule
		if inFull(c.Name) {
			chain.Rules, err = command.List(ctx, name, c.Name)
		} else {
			rules, err = new(nftables.Conn).GetRules(raw, c)
		}
		if err != nil {
			return iptables.Table{}, fmt.Errorf("list chain %s of table %s: %w", c.Name, name, err)
		}
		for _, rule := range rules {
			chain.Rules = append(chain.Rules, outlineRule(rule))
		}
		table.Chains = append(table.Chains, chain)
	}
	return table, nil
}
