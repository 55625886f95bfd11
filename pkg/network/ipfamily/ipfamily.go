// Package ipfamily names the two versions of IP, and picks addresses by them.
package ipfamily

import "net/netip"

// Family is an IP version.
type Family string

// The families, spelled as Kubernetes spells them.
const (
	IPv4 Family = "IPv4"
	IPv6 Family = "IPv6"
)

// Of returns addr's family.
func Of(addr netip.Addr) Family {
	if addr.Unmap().Is4() {
		return IPv4
	}
	return IPv6
}

// Other returns the family that f is not.
func (f Family) Other() Family {
	if f == IPv4 {
		return IPv6
	}
	return IPv4
}

// Addr returns the first of addrs that is of this family.
func (f Family) Addr(addrs []netip.Addr) (netip.Addr, bool) {
	for _, addr := range addrs {
		if Of(addr) == f {
			return addr, true
		}
	}
	return netip.Addr{}, false
}

// Prefix returns the first of prefixes that is of this family.
func (f Family) Prefix(prefixes []netip.Prefix) (netip.Prefix, bool) {
	for _, prefix := range prefixes {
		if Of(prefix.Addr()) == f {
			return prefix, true
		}
	}
	return netip.Prefix{}, false
}
