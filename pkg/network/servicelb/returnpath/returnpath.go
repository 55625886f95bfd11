// Package returnpath keeps the VXLAN device, routes and routing rules by which a marked packet
// reaches the peer that its mark names, and a reply leaves by the link that its request came in by.
package returnpath

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/netdev"
	"skerry/pkg/network/plan"
	"skerry/pkg/network/servicelb/model"
	"skerry/pkg/network/sysctl"
)

const (
	// tableBase plus a peer's number is the routing table that leads to it.
	tableBase = 0x5300
	// narrowBase is the same for packets with model.NarrowMark.
	narrowBase = 0x5400
	// protocol marks our routes and rules.
	protocol = 83
	// minMTU is IPv6's least. On a narrower underlay the outer packet is fragmented.
	minMTU = 1280
)

// Apply makes the kernel hold path, changing only what differs. Without peers it has no device.
func Apply(path model.Path) error {
	if len(path.Peers) == 0 {
		return applyAlone(path)
	}
	link, err := ensureDevice(path)
	if err != nil {
		return fmt.Errorf("set up device %s: %w", plan.ReturnPathDevice, err)
	}
	// A backend's node may have no route to the client but the one that the mark selects.
	errs := []error{
		sysctl.Ensure(sysctl.OfInterface("ipv4", plan.ReturnPathDevice, "rp_filter"), "2"),
		sysctl.Ensure(sysctl.OfInterface("ipv4", plan.ReturnPathDevice, "src_valid_mark"), "1"),
		ensureProbeAddr(link),
		ensureNeighbours(link, unix.AF_BRIDGE, path.Peers),
	}
	for _, family := range families() {
		errs = append(errs, ensureNeighbours(link, family, path.Peers), ensureRoutes(link, family, path.Peers), ensureRules(family, path))
	}
	return errors.Join(errs...)
}

func families() []int {
	if sysctl.Get(sysctl.OfInterface("ipv6", plan.ReturnPathDevice, "disable_ipv6")) == "0" {
		return []int{unix.AF_INET, unix.AF_INET6}
	}
	return []int{unix.AF_INET}
}

// Remove deletes all that Apply and ApplyExits have made.
func Remove() error { return errors.Join(Apply(model.Path{}), ApplyExits(nil)) }

func applyAlone(path model.Path) error {
	errs := []error{ensureRules(unix.AF_INET, path)}
	if sysctl.Get(sysctl.OfInterface("ipv6", "all", "disable_ipv6")) != "" {
		errs = append(errs, ensureRules(unix.AF_INET6, path))
	}
	return errors.Join(append(errs, netdev.Remove(plan.ReturnPathDevice))...)
}

func ensureDevice(path model.Path) (netlink.Link, error) {
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.HardwareAddr, attrs.MTU = plan.ReturnPathDevice, model.MAC(path.Node), max(path.MTU, minMTU)
	// Without a UDP checksum, a NIC cannot segment or merge what the tunnel carries.
	wanted := &netlink.Vxlan{LinkAttrs: attrs, VxlanId: plan.ReturnPathVNI, SrcAddr: path.Local.AsSlice(), Port: plan.ReturnPathPort, UDPCSum: true}
	link, err := netlink.LinkByName(plan.ReturnPathDevice)
	if err == nil {
		if found, ok := link.(*netlink.Vxlan); !ok || found.VxlanId != plan.ReturnPathVNI || found.Port != plan.ReturnPathPort || !found.SrcAddr.Equal(wanted.SrcAddr) {
			if err := netlink.LinkDel(link); err != nil {
				return nil, err
			}
			link = nil
		}
	}
	if link == nil {
		if err := netlink.LinkAdd(wanted); err != nil {
			return nil, err
		}
		link = wanted
	}
	vxlan := &netdev.VXLAN{MAC: netdev.MAC(attrs.HardwareAddr), SoftChecksum: path.SoftChecksum}
	return link, netdev.Adjust(link, netdev.Device{MTU: attrs.MTU, VXLAN: vxlan})
}

// gateway is an address that only serves to name a peer's MAC in a route.
func gateway(family int, peer model.Peer) net.IP {
	if family == unix.AF_INET {
		return net.IP{169, 254, 83, byte(peer.Number)}
	}
	return net.IP{0: 0xfe, 1: 0x80, 13: 0x53, 15: byte(peer.Number)}
}

// ensureNeighbours keeps the neighbours of an IP family, or the forwarding entries of AF_BRIDGE.
func ensureNeighbours(link netlink.Link, family int, peers []model.Peer) error {
	type entry struct {
		addr netip.Addr
		mac  string
	}
	entryOf := func(n netlink.Neigh) entry { return entry{ipfamily.AddrOf(n.IP), string(n.HardwareAddr)} }
	missing := map[entry]netlink.Neigh{}
	for _, peer := range peers {
		n := netlink.Neigh{LinkIndex: link.Attrs().Index, Family: family, State: netlink.NUD_PERMANENT, HardwareAddr: model.MAC(peer.Name)}
		if family == unix.AF_BRIDGE {
			n.IP, n.Flags = peer.Remote.AsSlice(), netlink.NTF_SELF
		} else {
			n.IP = gateway(family, peer)
		}
		missing[entryOf(n)] = n
	}
	found, err := netlink.NeighList(link.Attrs().Index, family)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return fmt.Errorf("list the neighbours on %s: %w", plan.ReturnPathDevice, err)
	}
	var errs []error
	for _, n := range found {
		if n.State&netlink.NUD_PERMANENT == 0 || n.IP == nil {
			continue
		}
		if _, wanted := missing[entryOf(n)]; !wanted {
			errs = append(errs, netlink.NeighDel(&n))
		}
		delete(missing, entryOf(n))
	}
	for _, n := range missing {
		if err := netlink.NeighSet(&n); err != nil {
			errs = append(errs, fmt.Errorf("add neighbour %s: %w", n.IP, err))
		}
	}
	return errors.Join(errs...)
}

func ensureRoutes(link netlink.Link, family int, peers []model.Peer) error {
	index := link.Attrs().Index
	missing := map[int]netlink.Route{}
	for _, peer := range peers {
		table := tableBase + int(peer.Number)
		route := netlink.Route{LinkIndex: index, Gw: gateway(family, peer), Table: table, Protocol: protocol, Flags: int(netlink.FLAG_ONLINK)}
		missing[table] = route
		if family == unix.AF_INET6 {
			route.Table, route.MTU = narrowBase+int(peer.Number), minMTU
			missing[route.Table] = route
		}
	}
	found, err := netlink.RouteListFiltered(family, &netlink.Route{LinkIndex: index, Protocol: protocol},
		netlink.RT_FILTER_OIF|netlink.RT_FILTER_PROTOCOL|netlink.RT_FILTER_TABLE)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return fmt.Errorf("list the routes on %s: %w", plan.ReturnPathDevice, err)
	}
	var errs []error
	for _, route := range found {
		if _, wanted := missing[route.Table]; !wanted {
			errs = append(errs, netlink.RouteDel(&route))
		}
		delete(missing, route.Table)
	}
	for _, route := range missing {
		if err := netlink.RouteReplace(&route); err != nil {
			errs = append(errs, fmt.Errorf("add the route via %s: %w", route.Gw, err))
		}
	}
	return errors.Join(errs...)
}
