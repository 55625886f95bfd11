package sysctl

import "net/netip"

// StrictReversePath reports whether an interface drops the IPv4 packets whose source is routed
// elsewhere. The kernel takes the greater of its own value and that of "all".
func StrictReversePath(device string) bool {
	return max(Get(OfInterface("ipv4", "all", "rp_filter")), Get(OfInterface("ipv4", device, "rp_filter"))) == "1"
}

// Forwarding returns the parameter that lets packets like dst be forwarded from an interface.
// IPv6 has only one, for all.
func Forwarding(dst netip.Addr, device string) Key {
	switch {
	case dst.Is6():
		return OfInterface("ipv6", "all", "forwarding")
	case device == "all":
		return "net/ipv4/ip_forward"
	}
	return OfInterface("ipv4", device, "forwarding")
}
