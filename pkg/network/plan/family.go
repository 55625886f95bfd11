package plan

import "net/netip"

// Family is an IP version.
type Family string

// The families, spelled as Kubernetes spells them.
const (
	IPv4 Family = "IPv4"
	IPv6 Family = "IPv6"
)

// FamilyOf returns addr's family.
func FamilyOf(addr netip.Addr) Family {
	if addr.Unmap().Is4() {
		return IPv4
	}
	return IPv6
}

func (f Family) other() Family {
	if f == IPv4 {
		return IPv6
	}
	return IPv4
}

// Addr returns the first of addrs that is of this family.
func (f Family) Addr(addrs []netip.Addr) (netip.Addr, bool) {
	for _, addr := range addrs {
		if FamilyOf(addr) == f {
			return addr, true
		}
	}
	return netip.Addr{}, false
}

// Prefix returns the first of prefixes that is of this family.
func (f Family) Prefix(prefixes []netip.Prefix) (netip.Prefix, bool) {
	for _, prefix := range prefixes {
		if FamilyOf(prefix.Addr()) == f {
			return prefix, true
		}
	}
	return netip.Prefix{}, false
}

// Families returns the pod network's families, the primary one first.
func (p Plan) Families() []Family {
	families := make([]Family, len(p.Cluster.PodRanges))
	for i, prefix := range p.Cluster.PodRanges {
		families[i] = FamilyOf(prefix.Addr())
	}
	return families
}
