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
	// iptables-nft explains its own tables better than nft does.
	listed := r.readIPTables(ctx, tools.NFT.Command)
	r.readIPTables(ctx, tools.Legacy.Command)
	if !tools.NFTables {
		return r
	}
	tables, err := new(nftables.Conn).ListTables()
	if err != nil {
		r.Unread = append(r.Unread, fmt.Sprintf("nftables (%v)", err))
	}
	for _, raw := range tables {
		family := FamilyNames[raw.Family]
		same := func(t *Table) bool { return t.Family == family && t.Name == raw.Name }
		if family == "" || slices.Contains(tablesOfServices, raw.Name) || slices.ContainsFunc(listed, same) {
			continue
		}
		if table, err := readNative(ctx, family, raw.Name); err != nil {
			r.Unread = append(r.Unread, fmt.Sprintf("nftables table %s %s (%v)", family, raw.Name, err))
		} else {
			r.add(table)
		}
	}
	return r
}

func (r *Ruleset) readIPTables(ctx context.Context, path string) (read []*Table) {
	if path == "" {
		return nil
	}
	for _, family := range []string{"ip", "ip6"} {
		command := iptables.Command{Path: path, IPv6: family == "ip6"}
		tables, _ := command.Save(ctx) // A family that the kernel lacks cannot be listed, and has no rules.
		if ctx.Err() != nil {
			r.Unread = append(r.Unread, fmt.Sprintf("%s (%v)", command, ctx.Err()))
		}
		for _, listed := range tables {
			if !listed.Opaque {
				read = append(read, fromIPTables(command.String(), family, listed))
				r.add(read[len(read)-1])
			}
		}
	}
	return read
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
