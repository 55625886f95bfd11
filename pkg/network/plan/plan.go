// Package plan decides, once, what a node's network is. Every other package reads addresses,
// ranges, MTUs and modes from a Plan and detects none of them. Nothing here touches the host.
package plan

import (
	"net/netip"

	"skerry/pkg/config"
	"skerry/pkg/network/ipfamily"
)

// Plan is one node's network. It is immutable: when a fact changes, a new one is computed.
type Plan struct {
	NodeName string
	Server   bool
	Cluster  config.Cluster

	// Internal and External hold at most one address a family, the primary family first.
	Internal []netip.Addr
	External []netip.Addr
	// PodRanges are this node's share of the cluster's. They are empty until a server assigns them.
	PodRanges []netip.Prefix
	// Advertise is where a server tells the cluster to find its API. It is zero on an agent.
	Advertise netip.AddrPort
	// APIAddrs are where nodes may find the server. The last is Advertise.
	APIAddrs []netip.AddrPort
	// StandIn are the addresses that the node must hold itself, because its host has no network yet.
	StandIn []netip.Addr
	// ServiceRoutes are the service ranges to which the host has no route of its own.
	ServiceRoutes []netip.Prefix
	Physical      []Physical

	Listeners Listeners
	Overlay   Overlay
	Firewall  Firewall

	// Annotations are what the Node must carry.
	Annotations map[string]string

	// guessed is true when no route spoke for Internal, so that a later one may overrule it.
	guessed bool
}

// Firewall says which kernel interface each writer of rules uses.
type Firewall struct {
	NFTables bool                // the kernel has nf_tables
	IPTables config.IPTablesMode // nft or legacy; empty on a host with no iptables command
	Proxy    ProxyMode
	Reason   string
	// SomeNodePorts says that kube-proxy serves NodePorts only on the addresses that the user has chosen.
	SomeNodePorts bool
	// The path of each mode's iptables command; empty where the host lacks it.
	NFTCommand, LegacyCommand string
}

// ProxyMode is kube-proxy's mode.
type ProxyMode string

// kube-proxy's modes.
const (
	ProxyNFTables ProxyMode = "nftables"
	ProxyIPTables ProxyMode = "iptables"
	ProxyIPVS     ProxyMode = "ipvs"
)

// The devices that more than one part must know.
const (
	// PodBridge is the device that a node's pods are attached to.
	PodBridge = "cni0"
	// ReturnPathDevice carries the load balancer's connections to other nodes, and their replies.
	ReturnPathDevice = "skerry-lb"
	WireGuardDevice  = "flannel-wg"
)

// FastPathMark is the bit of a packet's mark that puts its connection on the fast path.
const FastPathMark uint32 = 0x1000

// MasqueradeMark is the bit of a first packet's mark with which kube-proxy, and skerry too, say that it will be masqueraded.
const MasqueradeMark uint32 = 0x4000

// Gateway returns the address that a node has in one of its own pod ranges.
func Gateway(podRange netip.Prefix) netip.Addr { return podRange.Masked().Addr().Next() }

// Families returns the pod network's families, the primary one first.
func (p Plan) Families() []ipfamily.Family {
	families := make([]ipfamily.Family, len(p.Cluster.PodRanges))
	for i, prefix := range p.Cluster.PodRanges {
		families[i] = ipfamily.Of(prefix.Addr())
	}
	return families
}
