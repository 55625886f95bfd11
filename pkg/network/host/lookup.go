package host

import (
	"cmp"
	"errors"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// NextHop is how the kernel would send a packet now, by all its routing rules and tables.
type NextHop struct {
	Interface string
	Gateway   netip.Addr // invalid when the destination is on the link
	Source    netip.Addr
	MTU       int  // the route's, or what the path has taught the kernel, or else the interface's
	Local     bool // the destination is this host
}

// NextHopTo asks the kernel for the next hop to dst. from, if valid, is one of this host's addresses.
func NextHopTo(dst, from netip.Addr) (NextHop, error) {
	routes, err := netlink.RouteGetWithOptions(dst.AsSlice(), &netlink.RouteGetOptions{SrcAddr: from.AsSlice()})
	if err != nil {
		return NextHop{}, err
	}
	if len(routes) == 0 {
		return NextHop{}, errors.New("no route")
	}
	route := routes[0]
	link, err := netlink.LinkByIndex(route.LinkIndex)
	if err != nil {
		return NextHop{}, err
	}
	return NextHop{
		Interface: link.Attrs().Name, Gateway: ipFrom(route.Gw), Source: ipFrom(route.Src),
		MTU: cmp.Or(route.MTU, link.Attrs().MTU), Local: route.Type == unix.RTN_LOCAL,
	}, nil
}
