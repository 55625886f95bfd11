package plan

import (
	"net/netip"
	"slices"

	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/network/host"
)

// clusterRange is a pod or service range, with the key that sets it.
type clusterRange struct {
	key    string
	prefix netip.Prefix
}

func clusterRanges(cluster config.Cluster) []clusterRange {
	var ranges []clusterRange
	for _, prefix := range cluster.PodRanges {
		ranges = append(ranges, clusterRange{"cluster-cidr", prefix})
	}
	for _, prefix := range cluster.ServiceRanges {
		ranges = append(ranges, clusterRange{"service-cidr", prefix})
	}
	return ranges
}

// checkRanges refuses a range that would cut the host off from a network that it is on.
func checkRanges(in Inputs, p *Plan) ([]health.Problem, error) {
	var warnings []health.Problem
	for _, r := range clusterRanges(p.Cluster) {
		if device, link, ok := collision(in.Facts, *p, r.prefix); ok {
			problem := health.New("range-collision", "%s %s collides with %s, this host's network on %s", r.key, r.prefix, link, device).
				Fix("move that network, or create the cluster with a range that no node uses, such as %s: %s", r.key, freeRange(in, r.prefix))
			if !in.running() {
				return nil, problem
			}
			warnings = append(warnings, problem)
		} else if route, ok := widerRoute(in.Facts, r.prefix); ok {
			warnings = append(warnings, health.New("range-covered", "the route to %s on %s covers %s %s, so machines behind it with addresses in that range are out of reach", route.Dst, route.Interface, r.key, r.prefix).
				Fix("if there are any, create the cluster with another range, such as %s: %s", r.key, freeRange(in, r.prefix)))
		}
	}
	return warnings, nil
}

func collision(facts host.Facts, p Plan, r netip.Prefix) (name string, link netip.Prefix, found bool) {
	for _, device := range facts.Interfaces {
		uplink := slices.ContainsFunc(device.Addrs, func(a host.Addr) bool { return slices.Contains(p.Internal, a.Prefix.Addr()) })
		// Another CNI's devices cannot be told from the host's by name.
		if !uplink && (device.Own() || device.Loopback || !device.Up || p.Cluster.Backend == config.BackendNone) {
			continue
		}
		for _, addr := range device.Addrs {
			inside := r.Contains(addr.Prefix.Addr())
			onWiderLAN := uplink && !device.Tunnel() && covers(addr.Prefix, r)
			if inside || onWiderLAN {
				return device.Name, addr.Prefix.Masked(), true
			}
		}
	}
	return "", netip.Prefix{}, false
}

// widerRoute passes over default routes, also one that a VPN has split into two halves.
func widerRoute(facts host.Facts, r netip.Prefix) (host.Route, bool) {
	for _, route := range facts.Routes {
		device, _ := facts.Interface(route.Interface)
		if isSpecific(route.Dst) && route.Dst.Bits() < r.Bits() && covers(route.Dst, r) && !device.Own() {
			return route, true
		}
	}
	return host.Route{}, false
}

func isSpecific(dst netip.Prefix) bool { return dst.Bits() > 3 }

// freeRange returns a private range as large as like that neither the host nor the cluster uses.
func freeRange(in Inputs, like netip.Prefix) netip.Prefix {
	used := slices.Concat(in.Cluster.PodRanges, in.Cluster.ServiceRanges)
	for _, route := range in.Facts.Routes {
		if isSpecific(route.Dst) {
			used = append(used, route.Dst)
		}
	}
	for _, device := range in.Facts.Interfaces {
		for _, addr := range device.Addrs {
			used = append(used, addr.Prefix)
		}
	}
	var choices []netip.Prefix
	for n := range byte(100) {
		if like.Addr().Is6() {
			choices = append(choices, netip.PrefixFrom(netip.AddrFrom16([16]byte{0xfd, 0, 0, 0x52 + n}), max(like.Bits(), 32)))
		} else {
			choices = append(choices, netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 52 + n}), max(like.Bits(), 16)))
		}
	}
	for n := byte(31); n >= 16 && like.Addr().Is4(); n-- {
		choices = append(choices, netip.PrefixFrom(netip.AddrFrom4([4]byte{172, n}), max(like.Bits(), 16)))
	}
	free := slices.IndexFunc(choices, func(choice netip.Prefix) bool { return !slices.ContainsFunc(used, choice.Overlaps) })
	return choices[max(free, 0)]
}
