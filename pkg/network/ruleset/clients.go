package ruleset

import (
	"net/netip"
	"slices"
	"strings"

	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/plan"
	"skerry/pkg/network/servicelb/model"
)

// maxEndpoints bounds those of one port that are looked at.
const maxEndpoints = 8

// Balanced returns a client's packet as the load balancer sends it on to an endpoint.
func (p Packet) Balanced(endpoint model.Endpoint) Packet {
	p = p.Redirected(Host(endpoint.Addr.Addr()), endpoint.Addr.Port(), false)
	if p.ConnMark, p.Out = endpoint.NextHop.Mark(), plan.ReturnPathDevice; endpoint.NextHop > model.LastPeer {
		p.Out = plan.PodBridge
	}
	return p
}

// usualClients stand for the internet and the LAN of an address. Rules that admit either are taken to mean that.
func (n Node) usualClients(own netip.Addr) []netip.Addr {
	if neighbour, onLAN := n.Neighbour(own); onLAN {
		return []netip.Addr{OutsideClient(own), neighbour}
	}
	return []netip.Addr{OutsideClient(own)}
}

func (n Node) isPod(addr netip.Addr) bool {
	return slices.ContainsFunc(n.Plan.Cluster.PodRanges, func(pods netip.Prefix) bool { return pods.Contains(addr) })
}

// StopsClients returns a rule that keeps the usual clients of one of the node's published ports from every endpoint.
func (r Ruleset) StopsClients(n Node, at model.Socket, target model.Target) (hit Hit, stopped bool) {
	if _, held := n.Facts.InterfaceWith(at.Addr); !held || !at.Addr.IsGlobalUnicast() || target.Sources.Restricted || len(target.Endpoints) == 0 {
		return Hit{}, false
	}
	for _, client := range n.usualClients(at.Addr) {
		packet := n.Arriving(client, at.Addr, strings.ToLower(string(at.Protocol)), at.Number)
		if hit, stopped = r.DeniedByName(packet); stopped {
			continue
		}
		if hit, stopped = r.Stopped(packet, Prerouting); stopped {
			continue
		}
		for _, endpoint := range target.Endpoints[:min(len(target.Endpoints), maxEndpoints)] {
			if hit, stopped = r.Stopped(packet.Balanced(endpoint), Forward); !stopped || !n.isPod(endpoint.Addr.Addr()) {
				return Hit{}, false
			}
		}
	}
	return hit, true
}

// ShutsOff reports whether the rules keep the usual clients that other nodes send from a pod of this one.
func (r Ruleset) ShutsOff(n Node, pod model.Socket) bool {
	own, _ := ipfamily.Of(pod.Addr).Addr(n.Plan.Internal)
	return n.isPod(pod.Addr) && own.IsValid() && !slices.ContainsFunc(n.usualClients(own), func(client netip.Addr) bool {
		packet := byReturnPath(Host(client), Host(pod.Addr))
		packet.Protocol, packet.Port = strings.ToLower(string(pod.Protocol)), pod.Number
		_, stopped := r.Stopped(packet, Prerouting, Forward)
		return !stopped
	})
}
