package model

import (
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/network/ipfamily"
)

// State is all that one node programs. A node records it under /run and the next skerry resumes
// from it, so its JSON form is a stored format.
type State struct {
	Frontends []Frontend `json:"frontends"`
	// Proxied are the ClusterIPs and NodePorts that the node takes from kube-proxy, which knows of no sites.
	Proxied []Frontend        `json:"proxied,omitempty"`
	Sites   Sites             `json:"sites,omitzero"`
	Targets map[string]Target `json:"targets"`
	Path    Path              `json:"path"`
	// PeerAddrs are the peers' own addresses, less those in Sites.Clashes. A connection from one is that of a client
	// which the peer masquerades, and the peer would not take it back with that source.
	PeerAddrs []Clash `json:"peerAddresses,omitempty"`
	// Silent are the peers that do not answer on the path.
	Silent []string `json:"silent,omitempty"`
	// Floating are the pool's addresses that Services have, or that the node has yet to give up.
	Floating  []netip.Addr   `json:"floating,omitempty"`
	PodRanges []netip.Prefix `json:"podRanges"`
	// OwnCNI says that pods are on plan.PodBridge.
	OwnCNI bool `json:"ownCNI"`
	// Userspace says that the kernel has no nf_tables, so the listeners carry all traffic.
	Userspace bool `json:"userspace,omitempty"`
}

// Frontend is a port that connections are taken from.
type Frontend struct {
	Socket
	// Inside names the Target for this node and its pods, and Outside the one for everybody else.
	// On another node's address, Outside is empty.
	Inside  string `json:"inside"`
	Outside string `json:"outside,omitempty"`
	// Listens says that the node keeps a socket there.
	Listens bool `json:"listens,omitempty"`
	// Wide lets one socket, which takes nothing, hold the port on all addresses.
	Wide bool `json:"wide,omitempty"`
	// Via is the only interface on which other machines' connections may arrive. It is empty for any.
	Via string `json:"via,omitempty"`
}

// Target is where the connections to one port of a Service go, in one family.
type Target struct {
	Service   string          `json:"service"`
	Family    ipfamily.Family `json:"family"`
	Port      Port            `json:"port"`
	Endpoints []Endpoint      `json:"endpoints"`
	Sources   Sources         `json:"sources,omitzero"`
	Affinity  time.Duration   `json:"affinity,omitempty"`
}

// Equal reports whether both send the same clients to the same endpoints.
func (t Target) Equal(other Target) bool {
	return t.Service == other.Service && t.Family == other.Family && t.Port == other.Port && t.Affinity == other.Affinity &&
		slices.Equal(t.Endpoints, other.Endpoints) &&
		t.Sources.Restricted == other.Sources.Restricted && slices.Equal(t.Sources.Ranges, other.Sources.Ranges)
}

// Endpoint is a backend, and the next hop to it.
type Endpoint struct {
	Addr    netip.AddrPort `json:"address"`
	NextHop NextHop        `json:"way"`
	// Hidden says that it gets the return path, but cannot be shown the client's address.
	Hidden bool `json:"hidden,omitempty"`
	// Aliased says that this node has the same address, so that packets travel to its Alias.
	Aliased bool `json:"aliased,omitempty"`
}

// Destination returns where this node sends the endpoint's packets.
func (e Endpoint) Destination() netip.AddrPort {
	if e.Aliased {
		return netip.AddrPortFrom(Alias(e.Addr.Addr()), e.Addr.Port())
	}
	return e.Addr
}

// NextHop is the top byte of a balanced connection's mark: a peer's number, or one of the constants.
type NextHop uint8

// The next hops, and the bits of a mark that hold one.
const (
	LastPeer    NextHop = 0xfd
	Masqueraded NextHop = 0xfe
	OnThisNode  NextHop = 0xff

	MarkMask uint32 = 0xff000000
)

// Mark returns the next hop's bits of a mark.
func (w NextHop) Mark() uint32 { return uint32(w) << 24 }

// Equal is reflect.DeepEqual, but quick on the parts that grow with the number of Services.
func (s State) Equal(other State) bool {
	if (s.Targets == nil) != (other.Targets == nil) ||
		!slices.Equal(s.Frontends, other.Frontends) || !maps.EqualFunc(s.Targets, other.Targets, Target.Equal) {
		return false
	}
	s.Frontends, s.Targets = other.Frontends, other.Targets
	return reflect.DeepEqual(s, other)
}

// Sockets returns those that the node listens on.
func (s State) Sockets() (sockets Sockets) {
	for _, f := range s.Frontends {
		if f.Listens && f.Wide {
			sockets.Wide = append(sockets.Wide, f.Socket)
		} else if f.Listens {
			sockets.Narrow = append(sockets.Narrow, f.Socket)
		}
	}
	return sockets
}

// Sockets are those of Frontends, by whether they are Wide.
type Sockets struct{ Narrow, Wide []Socket }

// Published is what outsiders can call on a node, besides NodePorts and hostPorts.
type Published struct {
	Ports    map[corev1.Protocol][]uint16
	Floating []netip.Addr
}

// Published adds to the state's own ports those of the externalIPs of services.
func (s State) Published(services []*corev1.Service) Published {
	open := Published{Ports: map[corev1.Protocol][]uint16{}, Floating: s.Floating}
	for _, f := range s.Frontends {
		if f.Outside != "" {
			open.Ports[f.Protocol] = append(open.Ports[f.Protocol], f.Number)
		}
	}
	for _, service := range services {
		for _, port := range service.Spec.Ports {
			if len(service.Spec.ExternalIPs) > 0 {
				open.Ports[port.Protocol] = append(open.Ports[port.Protocol], uint16(port.Port))
			}
		}
	}
	for protocol, ports := range open.Ports {
		slices.Sort(ports)
		open.Ports[protocol] = slices.Clone(slices.Compact(ports))
	}
	return open
}

// Without returns the state less the ports that others hold. A floating address is not the host's,
// so a program that listens on every address does not hold it.
func (s State) Without(held map[Socket]Holder) State {
	if len(held) > 0 {
		s.Frontends = slices.DeleteFunc(slices.Clone(s.Frontends), func(f Frontend) bool {
			_, taken := held[f.Socket]
			return taken && !slices.Contains(s.Floating, f.Addr)
		})
	}
	return s
}

// AllFrontends returns the load balancer's own, and then the Proxied.
func (s State) AllFrontends() []Frontend { return slices.Concat(s.Frontends, s.Proxied) }

// Index finds the target of a single connection, as the kernel's rules do.
type Index struct {
	state     State
	frontends map[Socket]Frontend
	own       map[netip.Addr]bool
}

// Index prepares the state for look-ups.
func (s State) Index() *Index {
	index := &Index{state: s, frontends: make(map[Socket]Frontend, len(s.Frontends)), own: map[netip.Addr]bool{}}
	for _, f := range s.AllFrontends() {
		index.frontends[f.Socket] = f
		if f.Outside != "" {
			index.own[f.Addr] = true
		}
	}
	return index
}

// Target returns where a client's connections to socket go.
func (x *Index) Target(socket Socket, client netip.Addr) (Target, bool) {
	f, found := x.frontends[socket]
	name := f.Outside
	if name == "" || client.IsLoopback() || x.own[client] || anyContains(x.state.PodRanges, client) {
		name = f.Inside
	}
	return x.state.Targets[name], found
}
