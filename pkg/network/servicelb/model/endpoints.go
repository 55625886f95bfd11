package model

import (
	"net/netip"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/network/ipfamily"
)

// scope says which of a port's clients a Target is for.
type scope string

const (
	anyBackend   scope = ""
	localBackend scope = "/local"
	// clusterIP is free of what a Service says of its outside clients.
	clusterIP scope = "/cluster-ip"
)

func (d *decider) frontend(s *Service, socket Socket) Frontend {
	family := ipfamily.Of(socket.Addr)
	if !s.local {
		name := d.target(s, socket.Port, family, anyBackend)
		return Frontend{Socket: socket, Inside: name, Outside: name}
	}
	name := d.target(s, socket.Port, family, localBackend)
	f := Frontend{Socket: socket, Inside: name, Outside: name}
	if len(d.State.Targets[name].Endpoints) == 0 {
		f.Inside = d.target(s, socket.Port, family, anyBackend)
	}
	return f
}

// target makes a Target, and returns its name.
func (d *decider) target(s *Service, port Port, family ipfamily.Family, in scope) string {
	name := s.Name + "/" + string(port.Protocol) + "/" + strconv.Itoa(int(port.Number)) + "/" + string(family) + string(in)
	if _, made := d.State.Targets[name]; made {
		return name
	}
	target, node := Target{Service: s.Name, Family: family, Port: port, Affinity: s.affinity}, ""
	if in != clusterIP {
		target.Sources = s.sources
	}
	if in == localBackend {
		node = d.self.Name
	}
	for _, b := range d.preferred(s, s.usable(port, family, node)) {
		if endpoint, reached := d.endpoint(s, port, b, in); !reached {
			d.unreached[b.addr.Addr().String()+" of Service "+s.Name] = true
		} else if last := len(target.Endpoints) - 1; last < 0 || target.Endpoints[last] != endpoint {
			target.Endpoints = append(target.Endpoints, endpoint)
		}
	}
	d.State.Targets[name] = target
	return name
}

// preferred narrows backends to those that answer, and of them to the closest that the Service asks for. It never
// narrows them to none.
func (d *decider) preferred(s *Service, backends []backend) []backend {
	narrow := func(keep func(backend) bool) {
		if kept := slices.DeleteFunc(slices.Clone(backends), func(b backend) bool { return !keep(b) }); len(kept) > 0 {
			backends = kept
		}
	}
	if len(d.in.Silent) > 0 {
		narrow(func(b backend) bool { return !d.silent(b.node) })
	}
	zone := d.self.Labels[corev1.LabelTopologyZone]
	inZone := func(b backend) bool {
		m := d.byName[b.node]
		return zone != "" && m != nil && m.Labels[corev1.LabelTopologyZone] == zone
	}
	switch s.prefers {
	case corev1.ServiceTrafficDistributionPreferSameNode:
		narrow(func(b backend) bool { return b.node == d.self.Name })
		narrow(inZone)
	case corev1.ServiceTrafficDistributionPreferSameZone, "PreferClose":
		narrow(inZone)
	}
	return backends
}

// silent tells a node that is gone from one whose return path a firewall blocks, which masquerading still reaches.
func (d *decider) silent(node string) bool {
	gone := slices.Contains(d.in.Silent, node) && (d.State.Path.Authenticated || slices.Contains(d.in.Unreachable, node))
	if gone {
		d.unheard[node] = true
	}
	return gone
}

// endpoint reports false if no path leads to the backend.
func (d *decider) endpoint(s *Service, port Port, b backend, in scope) (Endpoint, bool) {
	addr := b.addr.Addr()
	m := d.byName[b.node]
	if m == nil {
		i := slices.IndexFunc(d.nodes, func(m *reportingNode) bool {
			return anyContains(m.PodRanges, addr) || m.hasAddr(addr) && !d.foreign(m, addr)
		})
		if i < 0 {
			return Endpoint{Addr: b.addr, NextHop: Masqueraded}, true
		}
		m = d.nodes[i]
	}
	// A program on a node needs a route to the client, which it always has to the cluster's own.
	hidden := in != clusterIP && (s.masquerade || m != d.self && m.hasAddr(addr) && !slices.Contains(m.Routed, ipfamily.Of(addr)))
	if d.atOtherSite(m, addr) {
		return d.farEndpoint(m, b.addr, hidden)
	}
	if hidden {
		return Endpoint{Addr: b.addr, NextHop: Masqueraded}, true
	}
	return Endpoint{Addr: b.addr, NextHop: d.nextHopTo(s, port, m, addr)}, true
}

func (d *decider) nextHopTo(s *Service, port Port, m *reportingNode, addr netip.Addr) NextHop {
	onHost, repliesAsAsked := m.hasAddr(addr), d.report.RepliesAsAsked && (m == d.self || m.RepliesAsAsked)
	switch {
	case onHost && port.Protocol == corev1.ProtocolUDP && !repliesAsAsked:
		return Masqueraded
	case !onHost && d.State.OwnCNI && !anyContains(m.PodRanges, addr):
		return Masqueraded
	case m == d.self:
		return OnThisNode
	case d.nextHops[m.Name] != 0:
		return d.nextHops[m.Name]
	}
	if !s.local && !d.unheard[m.Name] {
		d.masqueraded[m.Name] = true
	}
	return Masqueraded
}
