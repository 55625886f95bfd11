package firewall

import (
	"context"
	"errors"
	"slices"

	"skerry/pkg/config"
	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/iptables"
	"skerry/pkg/network/ruleset"
)

var iptablesTables = []string{"filter", "nat", "mangle", "raw"}

// listing is what one iptables command showed.
type listing struct {
	command iptables.Command
	mode    config.IPTablesMode
	family  ipfamily.Family
	tables  []iptables.Table
	// wiped is true if none of the chains that skerry wants there was there.
	wiped bool
}

// syncIPTables brings one mode in line with s. It returns both families as it found them.
func syncIPTables(ctx context.Context, s state, mode config.IPTablesMode) ([]listing, error) {
	path := s.firewall.Command(mode)
	if path == "" {
		return nil, nil
	}
	var listings []listing
	var errs []error
	for _, family := range []ipfamily.Family{ipfamily.IPv4, ipfamily.IPv6} {
		l := listing{command: iptables.Command{Path: path, IPv6: family == ipfamily.IPv6}, mode: mode, family: family}
		err := l.sync(ctx, s)
		// A kernel may lack a mode or a family that the cluster has no use for.
		if _, used := s.of(family); used && (mode == s.firewall.IPTables || len(l.tables) > 0) {
			errs = append(errs, err)
		}
		listings = append(listings, l)
	}
	return listings, errors.Join(errs...)
}

func (l *listing) sync(ctx context.Context, s state) (err error) {
	if l.mode == config.IPTablesNFT || len(iptables.LegacyTables(l.command.IPv6)) > 0 { // Most hosts have none, and run no command.
		if l.tables, err = l.command.Save(ctx); err != nil {
			return err
		}
	}
	for i, table := range l.tables {
		if table.Opaque {
			if l.tables[i], err = ruleset.OutlineOpaque(ctx, l.command, table.Name, isOwnChain); err != nil {
				return err
			}
		}
	}
	wanted := l.wantedChains(s)
	l.wiped = len(wanted) > 0 && !slices.ContainsFunc(wanted, func(c chain) bool { return c.isIn(iptables.Named(l.tables, c.table)) })
	if _, used := s.of(l.family); used && l.mode == s.firewall.IPTables && s.firewall.NFTables {
		// The kubelet makes no chains here.
		wanted = append(wanted, chain{table: "mangle", name: hintChain})
	}
	removable := isOwnChain
	if l.mode != s.firewall.IPTables && s.runsKubeProxy {
		removable = iptables.ClusterChain
	}
	for _, name := range iptablesTables {
		if lines := edits(iptables.Named(l.tables, name), wanted, removable); len(lines) > 0 {
			err = errors.Join(err, l.command.Restore(ctx, name, lines))
		}
	}
	return err
}

// wantedChains wants none in the mode that the plan did not choose, unless rules there would
// stop the cluster's traffic: the kernel applies both modes.
func (l *listing) wantedChains(s state) []chain {
	f, used := s.of(l.family)
	filter := iptables.Named(l.tables, "filter")
	switch {
	case !used:
		return nil
	case l.mode != s.firewall.IPTables:
		return slices.DeleteFunc(acceptChains(s, f), func(c chain) bool { return !c.isBlockedIn(filter) })
	case s.firewall.NFTables:
		// Every packet for the host would pay for an input chain that has nothing to get it past.
		return slices.DeleteFunc(acceptChains(s, f), func(c chain) bool { return c.name == inputChain && !c.isBlockedIn(filter) })
	}
	return slices.Concat(acceptChains(s, f), natChains(s, f), mangleChains(s, f))
}
