package model

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/network/ipfamily"
)

// Limit holds a Service's source ranges and servicelb-listen on entrances that the load balancer does not carry.
// Its JSON form is kept across restarts.
type Limit struct {
	Service  string          `json:"service"`
	Family   ipfamily.Family `json:"family"`
	Entrance Entrance        `json:"entrance"`
	// Sockets have the unspecified address for a port on all of the node's.
	Sockets []Socket `json:"sockets"`
	Sources Sources  `json:"sources,omitzero"`
	// If Narrowed, the ports answer only on Addrs.
	Narrowed bool         `json:"narrowed,omitempty"`
	Addrs    []ListenAddr `json:"addresses,omitempty"`
}

// ListenAddr is an address that servicelb-listen has chosen. Via is as in a Frontend.
type ListenAddr struct {
	Addr netip.Addr `json:"address"`
	Via  string     `json:"via,omitempty"`
}

// Entrance is a kind of path into a Service.
type Entrance string

// The entrances. The cluster's own traffic is free to use a backend's port: probes and the ClusterIP lead there.
const (
	NodePorts   Entrance = "nodeport"
	ExternalIPs Entrance = "external-ip"
	BackendPort Entrance = "backend"
)

// Admits reports whether client may connect at addr.
func (l Limit) Admits(client, addr netip.Addr) bool {
	return l.Sources.Admit(client) && (!l.Narrowed || slices.ContainsFunc(l.Addrs, func(a ListenAddr) bool { return a.Addr == addr }))
}

// Narrowed reads the Services of type NodePort that have the annotation, such as one that was a LoadBalancer.
func Narrowed(objects []*corev1.Service) (services []*Service) {
	for _, object := range objects {
		if object.Spec.Type == corev1.ServiceTypeNodePort && object.Annotations[listenAnnotation] != "" {
			services = append(services, readService(object))
		}
	}
	slices.SortFunc(services, byAge)
	return services
}

// limits returns those of the node, whether or not it serves the Services itself: kube-proxy does.
func (d *decider) limits() []Limit {
	limits := []Limit{}
	for _, s := range slices.Concat(d.in.Services, d.in.Narrowed) {
		narrowed := d.in.Listen.narrows || s.listen.narrows
		if !narrowed && !s.sources.Restricted {
			continue
		}
		for _, family := range s.families {
			var addrs []ListenAddr
			for _, a := range s.listen.apply(d.self.Addresses) {
				if narrowed && ipfamily.Of(a.Addr) == family {
					addrs = append(addrs, ListenAddr{a.Addr, a.via})
				}
			}
			nodePorts, external, backend := d.entrances(s, family)
			for _, l := range []Limit{
				{Entrance: NodePorts, Sockets: nodePorts, Narrowed: narrowed, Addrs: addrs},
				{Entrance: ExternalIPs, Sockets: external},
				{Entrance: BackendPort, Sockets: backend, Narrowed: narrowed, Addrs: addrs},
			} {
				if len(l.Sockets) > 0 && (l.Narrowed || s.sources.Restricted) {
					l.Service, l.Family, l.Sources = s.Name, family, s.sources
					limits = append(limits, l)
				}
			}
		}
	}
	return limits
}

func (d *decider) entrances(s *Service, family ipfamily.Family) (nodePorts, external, backend []Socket) {
	spec := s.Object.Spec
	everywhere, _ := family.Addr([]netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()})
	// kube-proxy serves a Service that is set aside too.
	for _, written := range spec.Ports {
		port := Port{written.Protocol, uint16(written.Port)}
		if number := written.NodePort; number != 0 {
			nodePorts = append(nodePorts, Socket{everywhere, Port{port.Protocol, uint16(number)}})
		}
		if d.self.listensItself(s, port) {
			backend = append(backend, Socket{everywhere, port})
		}
		for _, text := range spec.ExternalIPs {
			if addr, err := netip.ParseAddr(text); err == nil && ipfamily.Of(addr) == family {
				external = append(external, Socket{addr.Unmap(), port})
			}
		}
	}
	if number := spec.HealthCheckNodePort; number != 0 {
		nodePorts = append(nodePorts, Socket{everywhere, Port{corev1.ProtocolTCP, uint16(number)}})
	}
	return nodePorts, external, backend
}
