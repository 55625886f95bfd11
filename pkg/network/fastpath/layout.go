package fastpath

import (
	"net/netip"
	"slices"

	"skerry/pkg/config"
	"skerry/pkg/network/host"
	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/plan"
)

// layout says which traffic may take the fast path. Without exits there is none.
type layout struct {
	local, remote []netip.Prefix // pod ranges
	exits         []string       // the devices that lead to the remote ones
}

// suits is false for Tailscale, which routes by rules of its own, and where the pods are another CNI's.
func suits(p plan.Plan) bool {
	return p.Firewall.NFTables && p.Overlay.Backend != config.BackendNone && p.Overlay.Backend != plan.BackendTailscale
}

// layOut finds the routes to other nodes' pods that take any packet a pod can send. The fast path
// cannot say that one is too big.
func layOut(p plan.Plan, facts host.Facts) layout {
	bridge, bridged := facts.Interface(plan.PodBridge)
	if !bridged {
		return layout{}
	}
	l := layout{local: p.PodRanges}
	for _, route := range facts.Routes {
		device, _ := facts.Interface(route.Interface)
		if toPeer(p, route.Dst) && route.Table == host.MainTable && route.MTU == 0 && device.MTU >= bridge.MTU {
			l.remote, l.exits = append(l.remote, route.Dst), append(l.exits, device.Name)
		}
	}
	slices.Sort(l.exits)
	l.exits = slices.Compact(l.exits)
	return l
}

func toPeer(p plan.Plan, dst netip.Prefix) bool {
	all, _ := ipfamily.Of(dst.Addr()).Prefix(p.Cluster.PodRanges)
	return all.Overlaps(dst) && dst.Bits() > all.Bits() && !slices.ContainsFunc(p.PodRanges, dst.Overlaps)
}
