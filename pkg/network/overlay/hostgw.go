package overlay

import (
	"fmt"
	"net/netip"
	"slices"

	"skerry/pkg/health"
	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/netdev"
	"skerry/pkg/network/ping"
	"skerry/pkg/network/plan"
	"skerry/pkg/nodemeta"
)

func hostGWLayout(v view) layout {
	l := newLayout(v)
	if _, present := v.facts.Interface(v.Overlay.Interface); !present {
		return l
	}
	for _, peer := range v.peers {
		if len(peer.Internal) == 0 || l.routeOnLink(v, peer, true) {
			continue
		}
		l.paths = append(l.paths, path{ping.Path{Peer: peer.Name}, fmt.Sprintf("%s is not on the link of %s", peer.Internal[0], v.Overlay.Interface)})
		l.problems = append(l.problems, health.New("host-gw-no-link", "flannel-backend is host-gw, but node %s (%s) is not on the link of %s", peer.Name, peer.Internal[0], v.Overlay.Interface).
			Fix("set flannel-backend to vxlan or wireguard-native on the servers, or set node-ip to addresses on one link"))
	}
	return l
}

// routeOnLink adds plain routes to a peer's pods, and reports false if it is not on the link.
func (l *layout) routeOnLink(v view, peer plan.Node, toFlannel bool) bool {
	addrs := slices.DeleteFunc(slices.Clone(peer.Internal), func(addr netip.Addr) bool { return !v.onLink(addr) })
	if len(addrs) == 0 {
		return false
	}
	// A link-local address stands in for a family that one of the two nodes has no address of.
	if linkLocal, _ := ipfamily.IPv6.Addr(nodemeta.LinkLocalIP.Read(peer.Annotations)); linkLocal.IsLinkLocalUnicast() {
		addrs = append(addrs, linkLocal.WithZone(""))
	}
	destinations := slices.Clone(peer.PodRanges)
	// The peer masquerades NodePort clients to its own address, which this node must then reach.
	for _, addr := range peer.Internal {
		family := ipfamily.Of(addr)
		_, has := family.Addr(v.Internal)
		if _, podsHave := family.Prefix(v.PodRanges); podsHave && !has && !v.onLink(addr) {
			destinations = append(destinations, ipfamily.Host(addr))
		}
	}
	for _, dst := range destinations {
		via, ok := ipfamily.Of(dst.Addr()).Addr(addrs)
		if !ok {
			via, ok = ipfamily.IPv6.Addr(addrs)
		}
		if !ok {
			continue
		}
		route := netdev.Route{Dst: dst, Device: v.Overlay.Interface, Via: via}
		if toFlannel {
			l.delegate(v, &route, peer, via)
		}
		l.kernel.Routes = append(l.kernel.Routes, route)
	}
	l.paths = append(l.paths, path{ping.Path{Peer: peer.Name, Target: addrs[0]}, fmt.Sprintf("%s on %s", addrs[0], v.Overlay.Interface)})
	return true
}
