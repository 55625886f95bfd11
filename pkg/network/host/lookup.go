package host

import (
	"cmp"
	"errors"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Way is how the kernel would send a packet now, by all its routing rules and tables.
type Way struct {
	Interface string
	Gateway   netip.Addr // invalid when the destination is on the link
	Source    netip.Addr
	MTU       int  // the route's, or what the path has taught the kernel, or else the interface's
	Local     bool // the destination is this host
}

// WayTo asks the kernel for the way to dst. from, if valid, is one of this host's addresses.
func WayTo(dst, from netip.Addr) (Way, error) {
	routes, err := netlink.RouteGetWithOptions(dst.AsSlice(), &netlink.RouteGetOptions{SrcAddr: from.AsSlice()})
	if err != nil {
		return Way{}, err
	}
	if len(routes) == 0 {
		return Way{}, errors.New("no route")
	}
	route := routes[0]
	link, err := netlink.LinkByIndex(route.LinkIndex)
	if err != nil {
		return Way{}, err
	}
	return Way{
		Interface: link.Attrs().Name, Gateway: ipFrom(route.Gw), Source: ipFrom(route.Src),
		MTU: cmp.Or(route.MTU, link.Attrs().MTU), Local: route.Type == unix.RTN_LOCAL,
	}, nil
}
