// Package netdev makes the host's overlay devices and its routes to other nodes' pods match a
// State. It changes only what differs, so applying a State again disturbs no packet.
package netdev

import (
	"errors"
	"net"
	"net/netip"
)

// State is all that the pod network wants of the kernel.
type State struct {
	// Cluster are the cluster's pod ranges, and Local this node's. Routes into Cluster but not
	// into Local are the overlay's, unless a routing daemon or the kernel made them.
	Cluster, Local []netip.Prefix
	// Devices are the overlay's devices. Any other that has one of flannel's names is removed.
	Devices []Device
	Routes  []Route
	// VPNMark, unless zero, is the packet mark of a VPN's own traffic, which is kept from pod ranges.
	VPNMark Mark
}

// Device is a tunnel device.
type Device struct {
	Name string
	// VXLAN says how to make the device. Without it the device must exist already.
	VXLAN *VXLAN
	MTU   int
	Addrs []netip.Prefix
	// LinkScope, if it is one of Addrs, is never the source that the kernel chooses, as it does in masquerading.
	LinkScope  netip.Addr
	Neighbours []Neighbour
}

// VXLAN describes a VXLAN device. It is tied to no parent, so it outlives one that is deleted.
type VXLAN struct {
	VNI   int
	Port  uint16
	Local netip.Addr // the outer source; unspecified lets the route choose
	MAC   MAC
	GBP   bool
	// SoftChecksum has checksums computed before a packet is encapsulated, not by the NIC.
	SoftChecksum bool
}

// MAC is an Ethernet address.
type MAC [6]byte

func (m MAC) String() string { return net.HardwareAddr(m[:]).String() }

// Neighbour says where a MAC is. On a VXLAN device it is an entry of the neighbour table, which
// maps a next hop to a MAC, or of the forwarding database, which maps a MAC to an outer address.
type Neighbour struct {
	Forwarding bool
	MAC        MAC
	Addr       netip.Addr
	Delegated  bool
}

// Route is a route of the main table. One without a Device refuses its packets.
type Route struct {
	Dst    netip.Prefix
	Device string
	Via    netip.Addr // may be IPv6 for an IPv4 Dst
	Source netip.Addr
	MTU    int // 0 for the device's
	// Delegated entries are written by flannel. Apply keeps them, and reports when one is missing.
	Delegated bool
}

// Apply makes the kernel match want, going on past errors. It reports whether anything that is
// Delegated is missing.
func Apply(want State) (incomplete bool, err error) {
	links, err := removeOtherDevices(want.Devices)
	if err != nil {
		return false, err
	}
	var errs []error
	for _, device := range want.Devices {
		link, err := applyDevice(device, links[device.Name])
		if err == nil {
			var missing bool
			links[device.Name] = link
			missing, err = applyNeighbours(link, device.Neighbours)
			incomplete = incomplete || missing
		}
		errs = append(errs, describe(err, "device %s", device.Name))
	}
	dropOldBroadcast(want.Local)
	missing, err := applyRoutes(want, links)
	return incomplete || missing, errors.Join(append(errs, err, applyRules(want))...)
}
