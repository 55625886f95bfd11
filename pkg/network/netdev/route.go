package netdev

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"skerry/pkg/network/ipfamily"
)

const (
	// rejectMetric ranks a refusing route behind any that the admin has for the same range.
	rejectMetric = 4096
	// nodeMetric marks a route to a node's address, outside the pod ranges, as the overlay's.
	nodeMetric = 4242
)

func applyRoutes(want State, links map[string]netlink.Link) (incomplete bool, err error) {
	all, err := netlink.RouteList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return false, describe(err, "list routes")
	}
	names := map[int]string{}
	for name, link := range links {
		names[link.Attrs().Index] = name
	}
	missing := map[netip.Prefix]Route{}
	for _, route := range want.Routes {
		missing[route.Dst] = route
	}
	var errs []error
	for _, entry := range all {
		if !want.owns(entry) {
			continue
		}
		have := routeOf(entry, names)
		route, wanted := missing[have.Dst]
		have.Delegated = route.Delegated
		switch {
		case have == route:
			delete(missing, have.Dst)
		case !wanted || have.Device != route.Device || have.Via != route.Via:
			entry.Flags = 0 // the kernel refuses its own linkdown flag
			errs = append(errs, describe(netlink.RouteDel(&entry), "remove the route to %s", have.Dst))
		}
	}
	for _, route := range missing {
		if route.Delegated {
			incomplete = true
		} else {
			errs = append(errs, describe(want.addRoute(route, links[route.Device]), "add the route to %s", route.Dst))
		}
	}
	return incomplete, errors.Join(errs...)
}

// dropOldBroadcast undoes a habit of kernels before 5.14. They take the first address of the pod
// bridge's range for a broadcast address, but the overlay's devices use it.
func dropOldBroadcast(local []netip.Prefix) {
	for _, podRange := range local {
		if first := podRange.Addr(); first.Is4() {
			_ = netlink.RouteDel(&netlink.Route{ // Newer kernels have no such route.
				Dst:   ipfamily.IPNet(ipfamily.Host(first)),
				Table: unix.RT_TABLE_LOCAL, Type: unix.RTN_BROADCAST, Scope: netlink.SCOPE_LINK,
			})
		}
	}
}

func (s State) owns(entry netlink.Route) bool {
	dst := ipfamily.PrefixOf(entry.Dst)
	if entry.Protocol != unix.RTPROT_BOOT || !dst.IsValid() {
		return false
	}
	if entry.Type != unix.RTN_UNICAST {
		return entry.Priority == rejectMetric && slices.Contains(s.Cluster, dst)
	}
	return entry.Priority == nodeMetric && dst.IsSingleIP() || s.inCluster(dst) && !slices.ContainsFunc(s.Local, dst.Overlaps)
}

func (s State) inCluster(dst netip.Prefix) bool {
	return slices.ContainsFunc(s.Cluster, func(all netip.Prefix) bool { return all.Bits() < dst.Bits() && all.Overlaps(dst) })
}

func routeOf(entry netlink.Route, names map[int]string) Route {
	route := Route{Dst: ipfamily.PrefixOf(entry.Dst), Via: ipfamily.AddrOf(entry.Gw), Source: ipfamily.AddrOf(entry.Src), MTU: entry.MTU}
	if entry.Type == unix.RTN_UNICAST {
		route.Device = names[entry.LinkIndex]
	}
	if via, ok := entry.Via.(*netlink.Via); ok {
		route.Via = ipfamily.AddrOf(via.Addr)
	}
	return route
}

func (s State) addRoute(route Route, link netlink.Link) error {
	entry := &netlink.Route{Dst: ipfamily.IPNet(route.Dst), Src: route.Source.AsSlice(), MTU: route.MTU}
	switch {
	case route.Device == "":
		entry.Type, entry.Priority = unix.RTN_UNREACHABLE, rejectMetric
		return netlink.RouteReplace(entry)
	case link == nil:
		return describe(unix.ENODEV, "%s", route.Device)
	case !route.Via.IsValid():
		entry.Scope = netlink.SCOPE_LINK
	case route.Via.Is4() == route.Dst.Addr().Is4():
		entry.Gw = route.Via.AsSlice()
	default:
		entry.Via = &netlink.Via{AddrFamily: familyOf(route.Via), Addr: route.Via.AsSlice()}
	}
	entry.LinkIndex = link.Attrs().Index
	if route.Dst.IsSingleIP() && !s.inCluster(route.Dst) {
		entry.Priority = nodeMetric
	}
	if route.Dst.Contains(route.Via) {
		entry.SetFlag(netlink.FLAG_ONLINK)
	}
	return netlink.RouteReplace(entry)
}
