package fastpath

import (
	"net/netip"
	"slices"

	"github.com/safchain/ethtool"

	"skerry/pkg/config"
	"skerry/pkg/network/host"
	"skerry/pkg/network/plan"
)

// layout is all that the tables follow from. Without ways there is no fast path.
type layout struct {
	cluster, local []netip.Prefix
	bridge         int // its index
	ports          []string
	pods           []pod
	ways           []way
	// inbound is false where packets from other nodes must take the ordinary path.
	inbound bool
}

// way leads through one device to other nodes' pod ranges of one family and size.
type way struct {
	device string
	index  int
	family plan.Family
	bits   int
	hops   []hop
}

type hop struct{ network, neighbour netip.Addr }

// These drivers hand up a sum over the whole packet, which forwarding from a device's hook does not
// keep right. The packet still arrives, but the kernel logs a fault of the hardware.
var summingDrivers = []string{
	"bcmgenet", "fsl_enetc", "gve", "idpf", "ionic", "lan78xx", "mlx4_en", "mlx5_core", "nfp", "sky2", "smsc75xx", "smsc95xx",
}

// suits is false for Tailscale, which routes by rules of its own, and where the pods are another CNI's.
func suits(p plan.Plan) bool {
	return p.Firewall.NFTables && p.Overlay.Backend != config.BackendNone && p.Overlay.Backend != plan.BackendTailscale
}

// layOut copies the kernel's routes to other nodes' pods.
func layOut(p plan.Plan, facts host.Facts) layout {
	bridge, bridged := facts.Interface(plan.PodBridge)
	if !bridged {
		return layout{}
	}
	l := layout{cluster: p.Cluster.PodRanges, local: p.PodRanges, bridge: bridge.Index}
	l.inbound = p.Overlay.Backend == config.BackendWireGuard ||
		!slices.ContainsFunc(facts.Interfaces, func(i host.Interface) bool { return i.Up && slices.Contains(summingDrivers, i.Driver) })
	for _, route := range facts.Routes {
		device, _ := facts.Interface(route.Interface)
		if neighbour, plain := l.plainHop(route, device); plain && device.MTU >= bridge.MTU {
			l.add(device, route.Dst, neighbour)
		}
	}
	l.inbound = l.inbound && !slices.ContainsFunc(l.devices(), func(name string) bool {
		device, _ := facts.Interface(name)
		return device.Kind == "vxlan" && !coalesces(name)
	})
	return l
}

// plainHop reports whether a route to other pods does nothing but name a neighbour.
func (l layout) plainHop(route host.Route, device host.Interface) (netip.Addr, bool) {
	all, _ := plan.FamilyOf(route.Dst.Addr()).Prefix(l.cluster)
	toPeer := all.Overlaps(route.Dst) && route.Dst.Bits() > all.Bits() && !slices.ContainsFunc(l.local, route.Dst.Overlaps)
	if !toPeer || route.Table != host.MainTable || route.MTU != 0 {
		return netip.Addr{}, false
	}
	if !route.Gateway.IsValid() {
		// A tunnel has no neighbours, so any address will do.
		return route.Dst.Addr(), device.Tunnel()
	}
	return route.Gateway, route.Gateway.Is4() == route.Dst.Addr().Is4()
}

func (l *layout) add(device host.Interface, podRange netip.Prefix, neighbour netip.Addr) {
	family := plan.FamilyOf(neighbour)
	i := slices.IndexFunc(l.ways, func(w way) bool { return w.index == device.Index && w.family == family && w.bits == podRange.Bits() })
	if i < 0 {
		i, l.ways = len(l.ways), append(l.ways, way{device: device.Name, index: device.Index, family: family, bits: podRange.Bits()})
	}
	l.ways[i].hops = append(l.ways[i].hops, hop{podRange.Addr(), neighbour})
}

// devices returns the name of each device that a way leads through, once.
func (l layout) devices() []string {
	var names []string
	for _, w := range l.ways {
		names = append(names, w.device)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// coalesces reports whether a device has GRO on. Without it a VXLAN device hands up large packets
// that only the ordinary path can forward.
func coalesces(device string) bool {
	tool, err := ethtool.NewEthtool()
	if err != nil {
		return false
	}
	defer tool.Close()
	features, _ := tool.Features(device)
	return features["rx-gro"]
}
