package ipfamily

import (
	"net/netip"
	"testing"
)

func TestAFamilyPicksItsFirstAddressAndRange(t *testing.T) {
	addr, prefix := netip.MustParseAddr, netip.MustParsePrefix
	addrs := []netip.Addr{addr("::ffff:192.0.2.1"), addr("fd00::1"), addr("192.0.2.2"), addr("fd00::2")}
	prefixes := []netip.Prefix{prefix("10.0.0.0/8"), prefix("fd00::/64"), prefix("192.0.2.0/24")}
	for i, family := range []Family{"IPv4", "IPv6"} {
		if got, found := family.Addr(addrs); !found || got != addrs[i] {
			t.Errorf("%s picked %v", family, got)
		}
		if got, found := family.Prefix(prefixes); !found || got != prefixes[i] {
			t.Errorf("%s picked %v", family, got)
		}
		_, hasAddr := family.Other().Addr(addrs[i : i+1])
		_, hasPrefix := family.Other().Prefix(prefixes[i : i+1])
		if hasAddr || hasPrefix {
			t.Errorf("%s picked one of %s", family.Other(), family)
		}
	}
}
