package overlay

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"skerry/pkg/health"
	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/netdev"
	"skerry/pkg/network/overlay/wireguard"
	"skerry/pkg/network/ping"
	"skerry/pkg/network/plan"
	"skerry/pkg/nodemeta"
)

func (r *runner) syncWireGuard(now time.Time, v view) (layout, error) {
	links, annotation, err := r.wireguard.Sync(now, v.Plan, v.peers, r.reach(now, v))
	l := wireGuardLayout(v, links)
	nodemeta.LANPeers.Write(l.annotations, r.findLANPeers(now, v, l.links))
	nodemeta.WireGuard.Write(l.annotations, cmp.Or(annotation, nodemeta.WireGuard.Read(v.self.Annotations)))
	for _, link := range links {
		if link.Ping {
			l.probes = append(l.probes, ping.Probe{Target: link.Probe.WithZone(strconv.Itoa(r.wireguard.Index)), Source: wireguard.ProbeAddr(v.PodRanges)})
		}
	}
	return l, err
}

func (r *runner) reach(now time.Time, v view) wireguard.Reach {
	reach := wireguard.Reach{Silent: map[string]bool{}}
	for _, peer := range v.peers {
		if r.monitor.Unreachable(now, peer.Name) {
			reach.Silent[peer.Name] = true
		}
	}
	if r.Servers != nil {
		reach.Servers = r.Servers.Get()
	}
	return reach
}

// movedAfter is how long a peer that was on the LAN must answer through a relay alone to count as gone from it.
const movedAfter = 2 * time.Minute

// findLANPeers names those that answer at their internal addresses. One that falls silent stays on the list.
func (r *runner) findLANPeers(now time.Time, v view, links map[string]wireguard.Link) (names []string) {
	before, known := r.relayedOnly, nodemeta.LANPeers.Read(v.self.Annotations)
	r.relayedOnly = map[string]health.Grace{}
	for _, peer := range v.peers {
		link, grace := links[peer.Name], before[peer.Name]
		remote := link.Endpoint.Addr()
		own, _ := ipfamily.Of(remote).Addr(v.Internal)
		grace.Period = movedAfter
		moved := grace.Over(now, link.Relay != "" && !r.monitor.Unreachable(now, peer.Name))
		r.relayedOnly[peer.Name] = grace
		if link.Direct && slices.Contains(peer.Internal, remote) && plan.SameSite(own, remote) ||
			!link.Direct && !moved && slices.Contains(known, peer.Name) {
			names = append(names, peer.Name)
		}
	}
	return names
}

// wireGuardLayout routes every peer's pods into the device, which knows who is relayed. The host
// sends from its pods' gateway, because the probe address is never relayed.
func wireGuardLayout(v view, links []wireguard.Link) layout {
	l := newLayout(v)
	probe := ipfamily.Host(wireguard.ProbeAddr(v.PodRanges))
	if probe.Addr().Is6() {
		probe = netip.PrefixFrom(probe.Addr(), 64)
	}
	device := netdev.Device{Name: plan.WireGuardDevice, MTU: v.Overlay.PodMTU, Addrs: []netip.Prefix{probe}}
	device.LinkScope = probe.Addr()
	for _, podRange := range v.PodRanges {
		device.Addrs = append(device.Addrs, ipfamily.Host(plan.Gateway(podRange)))
	}
	l.kernel.Devices = []netdev.Device{device}

	l.links = map[string]wireguard.Link{}
	for _, link := range links {
		l.links[link.Name] = link
	}
	for _, peer := range v.peers {
		for _, podRange := range peer.PodRanges {
			if own, ok := ipfamily.Of(podRange.Addr()).Prefix(v.PodRanges); ok {
				l.kernel.Routes = append(l.kernel.Routes, netdev.Route{Dst: podRange, Device: device.Name, Source: plan.Gateway(own), MTU: v.mtus[peer.Name]})
			}
		}
		hop := describeLink(l.links[peer.Name])
		l.paths = append(l.paths, path{ping.Path{Peer: peer.Name, Target: plan.Gateway(lowest(peer.PodRanges)), MTU: device.MTU, NextHop: hop}, hop})
	}
	return l
}

func describeLink(link wireguard.Link) string {
	switch {
	case link.Name == "":
		return "it has no WireGuard key of its own"
	case link.Direct:
		return "UDP " + link.Endpoint.String()
	}
	var hops []string
	for _, endpoint := range link.Tried {
		hops = append(hops, "UDP "+endpoint.String())
	}
	if link.Relay != "" {
		hops = append(hops, "through "+link.Relay)
	}
	if len(hops) == 0 {
		return "no address is known for it"
	}
	return strings.Join(hops, ", ")
}

// tailscaleLayout has no device and no routes: tailscaled makes those from what nodes advertise.
func tailscaleLayout(v view) layout {
	l := newLayout(v)
	for _, peer := range v.peers {
		target := plan.Gateway(lowest(peer.PodRanges))
		l.paths = append(l.paths, path{ping.Path{Peer: peer.Name, Target: target}, fmt.Sprintf("%s through Tailscale at %v", target, peer.Internal)})
	}
	return l
}
