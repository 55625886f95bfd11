package netdev

import (
	"errors"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"skerry/pkg/network/ipfamily"
)

// vpnRulePriority is just ahead of Tailscale's rules, which start at 5210.
const vpnRulePriority = 5209

// Mark selects packets by some bits of their mark.
type Mark struct{ Value, Mask uint32 }

// applyRules keeps a VPN out of the pod ranges. It would otherwise take the pod bridge's address
// for one more path to its peer, and might tunnel itself through the overlay that it carries.
func applyRules(want State) error {
	var errs []error
	for _, podRange := range want.Cluster {
		rule := netlink.NewRule()
		rule.Family, rule.Priority, rule.Dst, rule.Type = familyOf(podRange.Addr()), vpnRulePriority, ipfamily.IPNet(podRange), unix.FR_ACT_UNREACHABLE
		rules, err := netlink.RuleList(rule.Family)
		present := slices.ContainsFunc(rules, func(r netlink.Rule) bool {
			return r.Priority == vpnRulePriority && ipfamily.PrefixOf(r.Dst) == podRange
		})
		switch wanted := (want.VPNMark != Mark{}); {
		case wanted && err != nil:
			errs = append(errs, err)
		case wanted && !present:
			rule.Mark, rule.Mask = want.VPNMark.Value, &want.VPNMark.Mask
			errs = append(errs, netlink.RuleAdd(rule))
		case present && !wanted:
			errs = append(errs, netlink.RuleDel(rule))
		}
	}
	return describe(errors.Join(errs...), "routing rule %d", vpnRulePriority)
}
