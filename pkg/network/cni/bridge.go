package cni

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/netdev"
	"skerry/pkg/network/plan"
	"skerry/pkg/network/sysctl"
)

// serviceRouteMetric marks the routes to service ranges, and lets any other route win.
const serviceRouteMetric = 4096

// RemoveBridge deletes the pods' bridge, and with it the routes that lead there.
func RemoveBridge() error { return netdev.Remove(plan.PodBridge) }

// ensureBridge does not wait for the first pod, and mends what the bridge plugin never would.
func ensureBridge(p plan.Plan) error {
	bridge, err := netdev.Find(plan.PodBridge)
	if err != nil {
		return err
	}
	created := bridge == nil
	if created {
		if bridge, err = createBridge(p.Overlay.PodMTU); err != nil {
			return fmt.Errorf("create %s: %w", plan.PodBridge, err)
		}
	}
	if created || bridge.Attrs().MTU != p.Overlay.PodMTU {
		if err := errors.Join(mendPods(bridge, p), netlink.LinkSetMTU(bridge, p.Overlay.PodMTU)); err != nil {
			return fmt.Errorf("give %s and its pods MTU %d: %w", plan.PodBridge, p.Overlay.PodMTU, err)
		}
	}
	off := []string{"accept_ra"} // A pod must not become the host's router.
	if _, ok := ipfamily.IPv6.Prefix(p.PodRanges); ok {
		off = append(off, "accept_dad", "disable_ipv6")
	}
	for _, name := range off {
		key := sysctl.OfInterface("ipv6", plan.PodBridge, name)
		_ = sysctl.Ensure(key, "0") // A host may lack IPv6, or have /proc/sys read-only, and still run pods.
	}
	if bridge.Attrs().Flags&net.FlagUp == 0 {
		if err := netlink.LinkSetUp(bridge); err != nil {
			return fmt.Errorf("set %s up: %w", plan.PodBridge, err)
		}
	}
	if err := setGateways(bridge, p.PodRanges); err != nil {
		return err
	}
	routes, err := netlink.RouteList(bridge, netlink.FAMILY_ALL)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return fmt.Errorf("list the routes of %s: %w", plan.PodBridge, err)
	}
	return errors.Join(restorePodRoutes(bridge, routes, p.PodRanges), setServiceRoutes(bridge, routes, p.ServiceRoutes))
}

func createBridge(mtu int) (netlink.Link, error) {
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MTU = plan.PodBridge, mtu
	// A bridge with no address of its own borrows a port's, and so changes it as pods come and go.
	attrs.HardwareAddr = make(net.HardwareAddr, 6)
	_, _ = rand.Read(attrs.HardwareAddr)
	attrs.HardwareAddr[0] = attrs.HardwareAddr[0]&^1 | 2
	if err := netlink.LinkAdd(&netlink.Bridge{LinkAttrs: attrs}); err != nil {
		return nil, err
	}
	return netlink.LinkByName(plan.PodBridge)
}

func setGateways(bridge netlink.Link, ranges []netip.Prefix) error {
	var gateways []netip.Prefix
	for _, subnet := range ranges {
		gateways = append(gateways, netip.PrefixFrom(plan.Gateway(subnet), subnet.Bits()))
	}
	if err := netdev.SetAddrs(bridge, gateways, netip.Addr{}); err != nil {
		return fmt.Errorf("device %s: %w", plan.PodBridge, err)
	}
	return nil
}

// restorePodRoutes puts back the routes that the kernel made with the gateways, and makes only once.
func restorePodRoutes(bridge netlink.Link, current []netlink.Route, ranges []netip.Prefix) error {
	for _, subnet := range ranges {
		if slices.ContainsFunc(current, func(r netlink.Route) bool { return ipfamily.PrefixOf(r.Dst) == subnet }) {
			continue
		}
		route := netlink.Route{LinkIndex: bridge.Attrs().Index, Dst: ipfamily.IPNet(subnet), Scope: netlink.SCOPE_LINK, Protocol: unix.RTPROT_KERNEL}
		if subnet.Addr().Is4() {
			// With this, the route goes when its address does.
			route.Src = plan.Gateway(subnet).AsSlice()
		}
		if err := netlink.RouteAdd(&route); err != nil && !errors.Is(err, unix.EEXIST) {
			return fmt.Errorf("add a route to %s: %w", subnet, err)
		}
	}
	return nil
}

func setServiceRoutes(bridge netlink.Link, current []netlink.Route, ranges []netip.Prefix) error {
	missing := slices.Clone(ranges)
	for _, r := range current {
		if r.Priority != serviceRouteMetric {
			continue
		}
		if i := slices.Index(missing, ipfamily.PrefixOf(r.Dst)); i >= 0 {
			missing = slices.Delete(missing, i, i+1)
		} else if err := netlink.RouteDel(&netlink.Route{LinkIndex: r.LinkIndex, Dst: r.Dst, Priority: r.Priority}); err != nil {
			return fmt.Errorf("remove the route to %s: %w", r.Dst, err)
		}
	}
	for _, dst := range missing {
		if err := netlink.RouteReplace(&netlink.Route{LinkIndex: bridge.Attrs().Index, Dst: ipfamily.IPNet(dst), Priority: serviceRouteMetric}); err != nil {
			return fmt.Errorf("add a route to %s: %w", dst, err)
		}
	}
	return nil
}
