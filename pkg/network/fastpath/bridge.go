package fastpath

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// pod is an address behind a port of the bridge.
type pod struct {
	addr netip.Addr
	port int // its index
}

// readBridge returns the names of a bridge's ports, and the pods that can be reached by their port alone.
func readBridge(bridge int, podRanges []netip.Prefix) (ports []string, pods []pod, err error) {
	links, err := netlink.LinkList()
	if err != nil {
		return nil, nil, fmt.Errorf("list the pods' devices: %w", err)
	}
	for _, link := range links {
		if link.Attrs().MasterIndex == bridge {
			ports = append(ports, link.Attrs().Name)
		}
	}
	pods, err = copyNeighbours(bridge, podRanges)
	return ports, pods, err
}

// copyNeighbours gives each port the neighbours that the bridge has found behind it, since a port
// cannot ask for them itself. They go when the port does.
func copyNeighbours(bridge int, podRanges []netip.Prefix) ([]pod, error) {
	stations, stationsErr := netlink.NeighList(0, unix.AF_BRIDGE)
	neighbours, neighboursErr := netlink.NeighList(0, unix.AF_UNSPEC)
	if err := errors.Join(stationsErr, neighboursErr); err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return nil, fmt.Errorf("list the pods' neighbour entries: %w", err)
	}
	portOf := map[string]int{}
	for _, station := range stations {
		if station.MasterIndex == bridge && station.State&netlink.NUD_PERMANENT == 0 {
			portOf[string(station.HardwareAddr)] = station.LinkIndex
		}
	}
	macOf := map[pod]string{}
	for _, n := range neighbours {
		macOf[pod{addrOf(n), n.LinkIndex}] = string(n.HardwareAddr)
	}
	var pods []pod
	for _, n := range neighbours {
		found := pod{addrOf(n), portOf[string(n.HardwareAddr)]}
		if n.LinkIndex != bridge || found.port == 0 || !slices.ContainsFunc(podRanges, func(r netip.Prefix) bool { return r.Contains(found.addr) }) {
			continue
		}
		copied := netlink.Neigh{LinkIndex: found.port, State: netlink.NUD_PERMANENT, IP: n.IP, HardwareAddr: n.HardwareAddr}
		// A pod that is left out is still reached, through the bridge.
		if macOf[found] == string(n.HardwareAddr) || netlink.NeighSet(&copied) == nil {
			pods = append(pods, found)
		}
	}
	slices.SortFunc(pods, func(a, b pod) int { return a.addr.Compare(b.addr) })
	return pods, nil
}

func addrOf(n netlink.Neigh) netip.Addr {
	addr, _ := netip.AddrFromSlice(n.IP)
	return addr.Unmap()
}
