package plan

import (
	"math"
	"net/netip"
	"slices"

	"skerry/pkg/config"
	"skerry/pkg/network/ipfamily"
	"skerry/pkg/nodemeta"
)

// BackendTailscale is the backend of a node that has vpn-auth.
const BackendTailscale config.Backend = "tailscale"

// Overlay is this node's end of the pod network.
type Overlay struct {
	Backend   config.Backend
	Interface string // the device that carries it
	LinkMTU   int    // the largest outer packet
	PodMTU    int
	Port      uint16 // UDP; 0 for a backend that has none
	// HeldExternal are the external addresses that are on this host, not on a NAT before it.
	HeldExternal []netip.Addr
	// SoftChecksum has VXLAN devices compute checksums themselves, where offload is known to fail.
	SoftChecksum bool

	VXLAN     VXLAN
	WireGuard WireGuard
}

// VXLAN holds the settings of the vxlan backend.
type VXLAN struct {
	VNI           int
	GBP           bool
	DirectRouting bool // peers on the same link get plain routes
}

// WireGuard holds the settings of the wireguard-native backend.
type WireGuard struct {
	PresharedKey     config.Secret // in base64; may be empty
	KeepaliveSeconds int
}

// Ports returns the UDP ports that peers send to: those that only nodes may use, because the
// backend does not authenticate, and those that anyone may.
func (o Overlay) Ports() (guarded, open []uint16) {
	switch o.Backend {
	case config.BackendVXLAN:
		return []uint16{o.Port}, nil
	case config.BackendWireGuard:
		return nil, []uint16{o.Port}
	}
	return nil, nil
}

// Sealed reports whether the pod network is encrypted, and carries only the cluster's own addresses.
func (o Overlay) Sealed() bool {
	return o.Backend == config.BackendWireGuard || o.Backend == BackendTailscale
}

// VXLANOverhead is what VXLAN adds to a packet that it sends over a family.
func VXLANOverhead(f ipfamily.Family) int {
	if f == ipfamily.IPv4 {
		return 50
	}
	return 70
}

// Underlay is a pair of addresses between which this node and a peer can exchange UDP datagrams
// of their own, with the pod network's protection. The load balancer's return path runs on it.
type Underlay struct {
	// Local is on this host. The peer sees another source if a 1:1 NAT stands before this node.
	Local, Remote netip.Addr
	MTU           int // the largest IP packet between the two
	// Authenticated is true inside an encrypted pod network, where a source cannot be forged.
	Authenticated bool
}

// UnderlayTo returns the underlay to peer, if there is one.
func (p Plan) UnderlayTo(peer Node) (Underlay, bool) {
	if p.Overlay.Backend == config.BackendWireGuard {
		local, remote, ok := pair(gateways(p.PodRanges), gateways(peer.PodRanges))
		return Underlay{Local: local, Remote: remote, MTU: min(p.Overlay.PodMTU, p.measuredBy(peer)), Authenticated: true}, ok
	}
	local, remote, ok := p.plainAddrsTo(peer)
	mtu := min(p.Overlay.LinkMTU, p.measuredBy(peer)+VXLANOverhead(ipfamily.Of(remote)))
	return Underlay{Local: local, Remote: remote, MTU: mtu, Authenticated: p.Overlay.Backend == BackendTailscale}, ok
}

// measuredBy returns the largest packet between this node's pods and peer's, as far as peer knows.
func (p Plan) measuredBy(peer Node) int {
	const least = 1024 // no smaller size is ever measured
	if mtu, measured := nodemeta.PathMTUs.Read(peer.Annotations, p.NodeName); measured {
		return max(mtu, least)
	}
	return math.MaxUint16
}

// plainAddrsTo chooses the addresses between which plain packets travel. Both nodes must come to
// the same family, so the choice does not depend on which of them makes it.
func (p Plan) plainAddrsTo(peer Node) (local, remote netip.Addr, ok bool) {
	if p.Cluster.FlannelExternalIP && p.Overlay.Backend != BackendTailscale && !p.sharesLANWith(peer) {
		if local, remote, ok = pair(outside(p.Internal, p.External), outside(peer.Internal, peer.External)); ok {
			if !slices.Contains(p.Overlay.HeldExternal, local) {
				local, ok = ipfamily.Of(local).Addr(p.Internal)
			}
			if ok {
				return local, remote, true
			}
		}
	}
	return pair(p.Internal, peer.Internal)
}

func (p Plan) sharesLANWith(peer Node) bool {
	return nodemeta.LANPeers.Has(peer.Annotations, p.NodeName)
}

// outside returns the addresses at which other sites find a node.
func outside(internal, external []netip.Addr) []netip.Addr {
	if len(external) > 0 {
		return external
	}
	return internal
}

// pair returns an address of each list, of one family. IPv4 comes first for its smaller header.
func pair(ours, theirs []netip.Addr) (local, remote netip.Addr, ok bool) {
	for _, family := range []ipfamily.Family{ipfamily.IPv4, ipfamily.IPv6} {
		local, weHave := family.Addr(ours)
		remote, theyHave := family.Addr(theirs)
		if weHave && theyHave {
			return local, remote, true
		}
	}
	return netip.Addr{}, netip.Addr{}, false
}

func gateways(podRanges []netip.Prefix) []netip.Addr {
	addrs := make([]netip.Addr, len(podRanges))
	for i, podRange := range podRanges {
		addrs[i] = Gateway(podRange)
	}
	return addrs
}
