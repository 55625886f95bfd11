package model

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/network/ipfamily"
)

// obstacle is what keeps a port's clients from an answer.
type obstacle int

const (
	none obstacle = iota
	noBackend
	unheard
	refuses
	blocked
)

// nodeBackend is a backend, with the node that it names.
type nodeBackend struct {
	node string
	addr netip.AddrPort
}

// entrance is one port of a Service, in one family.
type entrance struct {
	service *Service
	port    Port
	family  ipfamily.Family
}

// reach is what the ready nodes report of the way from a client to a backend. Each is believed only about its own.
type reach struct {
	refusing, shutOff map[nodeBackend]bool
	// unheard are the nodes that no server hears.
	unheard map[string]bool
	// blockedAt has the nodes whose rules stop the clients of a socket.
	blockedAt map[Socket][]string
	// open has the nodes that let the clients of an entrance in. It lacks one that no node has.
	open map[entrance][]string
}

func reachOf(nodes []*reportingNode) reach {
	r := reach{map[nodeBackend]bool{}, map[nodeBackend]bool{}, map[string]bool{}, map[Socket][]string{}, map[entrance][]string{}}
	servers, missing, reported := 0, map[string]int{}, map[string]bool{}
	for _, node := range nodes {
		if !node.Ready {
			continue
		}
		for _, addr := range node.Refusing {
			if r.refusing[nodeBackend{node.Name, addr}] = true; node.Server {
				r.refusing[nodeBackend{"", addr}] = true
			}
		}
		for _, addr := range node.ShutOff {
			r.shutOff[nodeBackend{node.Name, addr}] = true
		}
		for _, socket := range node.Blocked {
			r.blockedAt[socket] = append(r.blockedAt[socket], node.Name)
		}
		if node.Server {
			servers++
			missing[node.Name]++ // It has no say about itself.
			for _, name := range node.Unheard {
				missing[name], reported[name] = missing[name]+1, true
			}
		}
	}
	for name, count := range missing {
		r.unheard[name] = count == servers && reported[name]
	}
	return r
}

// addEntrance keeps nothing in a cluster whose firewalls stop nobody.
func (r reach) addEntrance(m *reportingNode, c portRequest) {
	if len(r.blockedAt)+len(r.shutOff) == 0 || c.rival != nil || c.Private || !c.Addr.IsGlobalUnicast() {
		return
	}
	at := entrance{c.service, c.Port, ipfamily.Of(c.Addr)}
	nodes := r.open[at]
	if !slices.Contains(r.blockedAt[Socket{c.arrivesAt(), c.Port}], m.Name) {
		nodes = append(nodes, m.Name)
	}
	r.open[at] = nodes
}

func (r reach) obstacleTo(at entrance, backends []backend) obstacle {
	open, onNodes := r.open[at]
	atFloating := func(addr netip.Addr) bool {
		return ipfamily.Of(addr) == at.family && len(r.blockedAt[Socket{addr, at.port}]) > 0
	}
	if len(backends) == 0 {
		return noBackend
	}
	if onNodes && len(open) == 0 || !onNodes && slices.ContainsFunc(at.service.listed, atFloating) {
		return blocked
	}
	var why obstacle
	for _, b := range backends {
		switch own := (nodeBackend{b.node, b.addr}); {
		case r.unheard[b.node]:
			why = max(why, unheard)
		case at.port.Protocol == corev1.ProtocolTCP && r.refusing[own]:
			why = max(why, refuses)
		case onNodes && r.shutOff[own] && !slices.Contains(open, b.node):
			why = blocked
		default:
			return none
		}
	}
	return why
}
