package overlay

import (
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"

	"skerry/pkg/config"
	"skerry/pkg/network/plan"
	"skerry/pkg/nodemeta"
)

// link is what the kernel knows about the overlay's parent device, beyond the host's facts.
type link struct {
	mac        string
	linkLocal  netip.Addr
	neighbours map[netip.Addr]string // to MACs
}

// readLink returns nothing unless it can read all, so that a device that is gone for a moment, or a
// listing that a change has spoiled, does not withdraw what peers were told.
func readLink(name string) link {
	device, err := netlink.LinkByName(name)
	if err != nil {
		return link{}
	}
	l := link{mac: device.Attrs().HardwareAddr.String(), neighbours: map[netip.Addr]string{}}
	addrs, addrsErr := netlink.AddrList(device, netlink.FAMILY_V6)
	neighbours, neighboursErr := netlink.NeighList(device.Attrs().Index, netlink.FAMILY_ALL)
	if addrsErr != nil || neighboursErr != nil {
		return link{}
	}
	for _, addr := range addrs {
		if addr.IP.IsLinkLocalUnicast() {
			l.linkLocal, _ = netip.AddrFromSlice(addr.IP)
		}
	}
	for _, neighbour := range neighbours {
		if addr, ok := netip.AddrFromSlice(neighbour.IP); ok && len(neighbour.HardwareAddr) > 0 {
			l.neighbours[addr.Unmap()] = neighbour.HardwareAddr.String()
		}
	}
	return l
}

// annotations returns what peers need to know of the link, and the addresses to look for on it.
func (l link) annotations(v view) (annotations map[string]string, unknown []netip.Addr) {
	annotations = map[string]string{}
	keep := func(keys ...nodemeta.Text) {
		for _, key := range keys {
			if key.Read(annotations) == "" && l.neighbours == nil {
				key.Write(annotations, key.Read(v.self.Annotations))
			}
		}
	}
	if v.Overlay.Backend == config.BackendHostGW || v.Overlay.VXLAN.DirectRouting {
		nodemeta.LinkLocalIP.Write(annotations, l.linkLocal)
		keep(nodemeta.Text(nodemeta.LinkLocalIP))
	}
	if v.Cluster.FlannelExternalIP && v.Overlay.Backend != config.BackendWireGuard && v.Overlay.Backend != plan.BackendTailscale {
		var names []string
		names, unknown = l.lanPeers(v)
		nodemeta.MAC.Write(annotations, l.mac)
		nodemeta.LANPeers.Write(annotations, names)
		keep(nodemeta.MAC, nodemeta.Text(nodemeta.LANPeers))
	}
	return annotations, unknown
}

// lanPeers names the peers on this link. Their addresses do not tell, since many sites use the
// same private range: the device that answers for the address must have the peer's MAC. A peer
// that was found stays on the list while nothing answers.
func (l link) lanPeers(v view) (names []string, unknown []netip.Addr) {
	for _, peer := range v.peers {
		i := slices.IndexFunc(peer.Internal, func(addr netip.Addr) bool { return v.onLink(addr) && !slices.Contains(v.Internal, addr) })
		if i < 0 {
			continue
		}
		mac, answered := l.neighbours[peer.Internal[i]]
		if answered && mac == nodemeta.MAC.Read(peer.Annotations) || !answered && nodemeta.LANPeers.Has(v.self.Annotations, peer.Name) {
			names = append(names, peer.Name)
		} else {
			unknown = append(unknown, peer.Internal[i])
		}
	}
	return names, unknown
}

// solicit has the kernel ask the link who has each address. The answers show in a later readLink.
func solicit(name string, addrs []netip.Addr) {
	if len(addrs) == 0 {
		return
	}
	device, err := net.InterfaceByName(name)
	if err != nil {
		return
	}
	for _, addr := range addrs {
		entry := &netlink.Neigh{LinkIndex: device.Index, IP: addr.AsSlice(), Flags: netlink.NTF_USE}
		_ = netlink.NeighSet(entry) // The next audit asks again.
	}
}
