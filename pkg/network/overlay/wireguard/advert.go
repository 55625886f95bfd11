package wireguard

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"net/netip"
	"slices"

	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/plan"
	"skerry/pkg/nodemeta"
)

// maxObserved bounds the endpoints tried for one peer: a NAT may show each observer another.
const maxObserved = 3

// advert is what a node tells the others. Its JSON form is a stored format.
type advert struct {
	PublicKey string `json:"publicKey"`
	Port      uint16 `json:"port"`
	// Seen holds the endpoints of direct peers that are not where they say: their NATs' addresses.
	Seen     map[string]netip.AddrPort `json:"seen,omitempty"`
	Indirect []string                  `json:"indirect,omitempty"`
}

func advertise(key wgtypes.Key, port uint16, links []Link) string {
	a := advert{PublicKey: key.String(), Port: port, Seen: map[string]netip.AddrPort{}}
	for _, link := range links {
		if link.missing {
			a.Indirect = append(a.Indirect, link.Name)
		}
		if link.Direct && !slices.Contains(link.Declared, link.Endpoint) {
			a.Seen[link.Name] = link.Endpoint
		}
	}
	text, _ := json.Marshal(a) // it holds nothing that could fail
	return string(text)
}

// Reach is what this node has found out for itself, by the nodes' names.
type Reach struct {
	// Servers has the address at which each server's API answers.
	Servers map[string]netip.Addr
	// Silent has those that give no answer on the pod network.
	Silent map[string]bool
}

// cutOff reports whether news of the cluster can only come over the pod network.
func (r Reach) cutOff(p plan.Plan) bool {
	for _, addr := range r.Servers {
		if !ipfamily.Within(p.Cluster.PodRanges, addr) {
			return false
		}
	}
	return true
}

// peersOf returns the nodes that have a usable advert, servers first and otherwise in order.
func peersOf(p plan.Plan, own wgtypes.Key, nodes []plan.Node, reach Reach) []Peer {
	nodes = slices.Clone(nodes)
	rank := map[bool]int{true: 0, false: 1}
	slices.SortStableFunc(nodes, func(a, b plan.Node) int { return cmp.Compare(rank[a.Server], rank[b.Server]) })

	cutOff := reach.cutOff(p)
	var peers []Peer
	var adverts []advert
	taken := map[wgtypes.Key]bool{own: true}
	for _, node := range nodes {
		a := nodemeta.Decode[advert](nodemeta.WireGuard, node.Annotations)
		key, err := wgtypes.ParseKey(a.PublicKey)
		if err != nil || taken[key] {
			continue
		}
		taken[key] = true
		peer := Peer{Name: node.Name, Key: key, Ranges: node.PodRanges, Probe: ProbeAddr(node.PodRanges), Indirect: a.Indirect}
		peer.Sought, peer.Silent = cutOff && node.Server, reach.Silent[node.Name]
		for _, addr := range slices.Concat(node.Internal, node.External) {
			if endpoint := netip.AddrPortFrom(addr, a.Port); dialable(p, endpoint) {
				peer.Declared = append(peer.Declared, endpoint)
			}
		}
		if at := netip.AddrPortFrom(reach.Servers[node.Name], a.Port); dialable(p, at) && !slices.Contains(peer.Declared, at) {
			peer.Observed = append(peer.Observed, at)
		}
		peers, adverts = append(peers, peer), append(adverts, a)
	}
	for i := range peers {
		peer := &peers[i]
		for _, a := range adverts {
			if seen := a.Seen[peer.Name]; len(peer.Observed) < maxObserved && dialable(p, seen) && !slices.Contains(peer.Observed, seen) {
				peer.Observed = append(peer.Observed, seen)
			}
		}
	}
	return peers
}

// SeenBy returns where observer finds a peer, if that is not where the peer says it is.
func SeenBy(observer plan.Node, peer string) netip.Addr {
	return nodemeta.Decode[advert](nodemeta.WireGuard, observer.Annotations).Seen[peer].Addr()
}

// dialable keeps WireGuard's packets from this node itself and from the pod network that they carry.
func dialable(p plan.Plan, endpoint netip.AddrPort) bool {
	addr := endpoint.Addr()
	return addr.IsGlobalUnicast() && endpoint.Port() != 0 && !slices.Contains(p.Internal, addr) &&
		!ipfamily.Within(p.Cluster.PodRanges, addr)
}

// ProbeAddr returns a node's probe address: the one before its IPv4 gateway, which no pod gets,
// or else a link-local address derived from its range.
func ProbeAddr(podRanges []netip.Prefix) netip.Addr {
	if podRange, ok := ipfamily.IPv4.Prefix(podRanges); ok {
		return podRange.Addr()
	}
	addr, sum := [16]byte{0xfe, 0x80}, sha256.Sum256([]byte(podRanges[0].String()))
	copy(addr[8:], sum[:])
	return netip.AddrFrom16(addr)
}
