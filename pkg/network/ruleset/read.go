package ruleset

import (
	"context"
	"fmt"
	"os/exec"
	"slices"

	"github.com/google/nftables"

	"skerry/pkg/network/host"
	"skerry/pkg/network/iptables"
)

// FamilyNames spells, as nft does, the families whose tables see IP packets.
var FamilyNames = map[nftables.TableFamily]string{
	nftables.TableFamilyIPv4: "ip", nftables.TableFamilyIPv6: "ip6", nftables.TableFamilyINet: "inet",
}

var tablesOfServices = []string{"kube-proxy", "skerry-lb"}

// Read lists the rules with the commands that the host has.
func Read(ctx context.Context, tools host.Firewall) Ruleset {
	var r Ruleset
	for _, path := range []string{tools.NFT.Command, tools.Legacy.Command} {
		for _, command := range []iptables.Command{{Path: path}, {Path: path, IPv6: true}} {
			if path == "" {
				break
			}
			tables, _ := command.Save(ctx) // A family that the kernel lacks cannot be listed, and has no rules.
			if r = r.WithIPTables(command, tables); ctx.Err() != nil {
				r.Unread = append(r.Unread, fmt.Sprintf("%s (%v)", command, ctx.Err()))
			}
		}
	}
	if !tools.NFTables {
		return r
	}
	return r.withNFTables(func(raw *nftables.Table) (*Table, error) { return readNativeOrOutline(ctx, raw) })
}

// WithIPTables adds what command has listed, but for opaque tables.
func (r Ruleset) WithIPTables(command iptables.Command, tables []iptables.Table) Ruleset {
	for _, listed := range tables {
		if !listed.Opaque {
			r.add(fromIPTables(command.String(), map[bool]string{false: "ip", true: "ip6"}[command.IPv6], listed))
		}
	}
	return r
}

// WithHostsNFTables adds the tables of nftables that are not the cluster's. It is cheap enough to follow every
// change, since it only outlines those that neither judge a packet nor change a source before priority.
func (r Ruleset) WithHostsNFTables(ctx context.Context, priority int) Ruleset {
	return r.withNFTables(func(raw *nftables.Table) (*Table, error) {
		if ownTable(raw.Name) {
			return nil, nil
		}
		table, err := outline(raw)
		// An outline shows a map of verdicts as an accept, though one of them may drop.
		matters := func(c *Chain) bool {
			return c.NAT && c.Hook == Postrouting && c.Priority <= priority ||
				slices.ContainsFunc(c.Rules, func(r Rule) bool { return r.Verdict == accept })
		}
		if err != nil || table.canStop() || slices.ContainsFunc(table.Chains, matters) {
			return readNativeOrOutline(ctx, raw)
		}
		return table, nil
	})
}

// withNFTables leaves out the tables that iptables-nft has listed, which explains them better than nft does.
func (r Ruleset) withNFTables(read func(*nftables.Table) (*Table, error)) Ruleset {
	r.Unread = slices.Clip(r.Unread)
	tables, err := new(nftables.Conn).ListTables()
	if err != nil {
		r.Unread = append(r.Unread, fmt.Sprintf("nftables (%v)", err))
	}
	for _, raw := range tables {
		family := FamilyNames[raw.Family]
		listed := func(t *Table) bool { return !t.Legacy() && t.Family == family && t.Name == raw.Name }
		if family == "" || slices.Contains(tablesOfServices, raw.Name) || slices.ContainsFunc(r.Tables, listed) {
			continue
		}
		table, err := read(raw)
		if err != nil {
			r.Unread = append(r.Unread, fmt.Sprintf("nftables table %s %s (%v)", family, raw.Name, err))
		}
		if table != nil {
			r.add(table)
		}
	}
	return r
}

// readNativeOrOutline returns the command's error along with the outline, which lacks the rules' conditions.
func readNativeOrOutline(ctx context.Context, raw *nftables.Table) (*Table, error) {
	table, err := readNative(ctx, FamilyNames[raw.Family], raw.Name)
	if err != nil && !ownTable(raw.Name) {
		table, _ = outline(raw) // The first error says enough.
	}
	return table, err
}

func readNative(ctx context.Context, family, name string) (*Table, error) {
	tree, err := exec.CommandContext(ctx, "nft", "--json", "list", "table", family, name).Output()
	if err != nil {
		return nil, err
	}
	listing, err := exec.CommandContext(ctx, "nft", "--stateless", "--handle", "list", "table", family, name).Output()
	if err != nil {
		return nil, err
	}
	return fromNFTables(family, name, tree, string(listing))
}

// Texts returns the rules of one chain of nftables as nft lists them, by handle.
func Texts(ctx context.Context, family, table, chain string) map[int]string {
	command := exec.CommandContext(ctx, "nft", "--stateless", "--handle", "list", "chain", family, table, chain)
	listing, _ := command.Output() // Without the command, or once the chain is gone, there are none.
	return ruleTexts(string(listing))
}
