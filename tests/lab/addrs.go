package lab

import (
	"net/netip"
	"strings"
)

// Addrs are the addresses of one thing, at most one of each family.
type Addrs []netip.Addr

// ParseAddrs parses addresses that the API server has checked.
func ParseAddrs(texts ...string) Addrs {
	var addrs Addrs
	for _, text := range texts {
		addrs = append(addrs, netip.MustParseAddr(text))
	}
	return addrs
}

// V4 is the IPv4 address, or the zero address.
func (addrs Addrs) V4() netip.Addr { return addrs.Like(netip.IPv4Unspecified()) }

// V6 is the IPv6 address, or the zero address.
func (addrs Addrs) V6() netip.Addr { return addrs.Like(netip.IPv6Unspecified()) }

// Like is the address of the same family as other, or the zero address.
func (addrs Addrs) Like(other netip.Addr) netip.Addr {
	for _, addr := range addrs {
		if addr.Is4() == other.Is4() {
			return addr
		}
	}
	return netip.Addr{}
}

// At is the first address with a port, ready to dial.
func (addrs Addrs) At(port int32) string { return At(addrs[0], port) }

// At is an address with a port, ready to dial.
func At(addr netip.Addr, port int32) string { return netip.AddrPortFrom(addr, uint16(port)).String() }

// String joins the addresses with commas, as skerry's keys take them.
func (addrs Addrs) String() string {
	var texts []string
	for _, addr := range addrs {
		texts = append(texts, addr.String())
	}
	return strings.Join(texts, ",")
}

// numbered gives the nth address of each range.
func numbered(ranges []netip.Prefix, n int) Addrs {
	var addrs Addrs
	for _, prefix := range ranges {
		addr := prefix.Masked().Addr()
		for range n {
			addr = addr.Next()
		}
		addrs = append(addrs, addr)
	}
	return addrs
}

func parseRanges(t T, texts []string) []netip.Prefix {
	t.Helper()
	var ranges []netip.Prefix
	for _, text := range texts {
		prefix, err := netip.ParsePrefix(text)
		must(t, err)
		ranges = append(ranges, prefix)
	}
	return ranges
}
