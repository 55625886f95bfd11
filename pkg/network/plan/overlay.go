package plan

import (
	"net/netip"

	"skerry/pkg/config"
)

// Overlay is this node's end of the pod network.
type Overlay struct {
	Backend   config.Backend
	Interface string // the device that carries it
	PodMTU    int
}

// Carrier is a pair of addresses between which this node and a peer can exchange UDP datagrams
// of their own, with the pod network's protection. The load balancer's return path runs on it.
type Carrier struct {
	Local, Remote netip.Addr
	MTU           int
	// Authenticated is true inside an encrypted pod network, where a source cannot be forged.
	Authenticated bool
}

// CarrierTo returns the carrier to peer, if there is one.
func (p Plan) CarrierTo(peer Node) (Carrier, bool) {
	const vxlanOverhead = 50
	for _, local := range p.Internal {
		if remote, ok := FamilyOf(local).Addr(peer.Internal); ok {
			return Carrier{Local: local, Remote: remote, MTU: p.Overlay.PodMTU + vxlanOverhead}, true
		}
	}
	return Carrier{}, false
}
