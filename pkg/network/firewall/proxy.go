package firewall

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/iptables"
	"skerry/pkg/network/nft"
	"skerry/pkg/network/plan"
)

const proxyTable = "kube-proxy"

// proxyWatch notices that kube-proxy's rules are gone.
type proxyWatch struct {
	seen []string
}

// flushed reports whether a jump into kube-proxy's rules has gone since the last call. wiped says
// that skerry's own have: that shows a flush that came before kube-proxy's were first seen.
func (w *proxyWatch) flushed(s state, listings []listing, wiped bool) bool {
	if !s.runsKubeProxy {
		return false
	}
	present, err := proxyEntrances(s, listings)
	if err != nil {
		return false
	}
	gone := slices.ContainsFunc(w.seen, func(entrance string) bool { return !slices.Contains(present, entrance) })
	w.seen = present
	return gone || wiped && len(present) == 0
}

func proxyEntrances(s state, listings []listing) ([]string, error) {
	var present []string
	if s.firewall.Proxy == plan.ProxyNFTables {
		for _, f := range s.families {
			count, err := nft.NewFamilyWriter(f.family, proxyTable).CountRules("nat-prerouting")
			if err != nil && !errors.Is(err, unix.ENOENT) {
				return nil, err
			}
			if count > 0 {
				present = append(present, string(f.family))
			}
		}
		return present, nil
	}
	for _, l := range listings {
		for _, entrance := range [][3]string{{"nat", "PREROUTING", "KUBE-SERVICES"}, {"filter", "FORWARD", "KUBE-FORWARD"}} {
			hook, _ := iptables.Named(l.tables, entrance[0]).Chain(entrance[1])
			if slices.ContainsFunc(hook.Rules, func(rule iptables.Rule) bool { return rule.Target() == entrance[2] }) {
				present = append(present, fmt.Sprint(l.family, entrance))
			}
		}
	}
	return present, nil
}

// removeUnusedProxyTables does what kube-proxy cannot once the nft command is gone.
func removeUnusedProxyTables(s state) error {
	if !s.runsKubeProxy || s.firewall.Proxy == plan.ProxyNFTables {
		return nil
	}
	var errs []error
	for _, family := range []ipfamily.Family{ipfamily.IPv4, ipfamily.IPv6} {
		if table := nft.NewFamilyWriter(family, proxyTable); table.Exists() {
			errs = append(errs, table.Remove())
		}
	}
	return errors.Join(errs...)
}
