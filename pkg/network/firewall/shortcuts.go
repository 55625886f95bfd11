package firewall

import (
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/config"
	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/nft"
	"skerry/pkg/network/plan"
	"skerry/pkg/nodemeta"
)

const (
	maxSharedHostPorts = 256
	lowestNodePort     = 20000
)

// shortcut takes a pod's calls to another node's NodePort or hostPort over the pod network. On the way to that node's
// own address they would be masqueraded, and pass for this node's with a NetworkPolicy or a source range.
type shortcut struct {
	node     netip.Addr
	protocol corev1.Protocol
	ports    config.PortRange
	// to has no port if the call keeps its own.
	to netip.AddrPort
}

func (s shortcut) target() string {
	if s.to.Port() == 0 {
		return s.to.Addr().String()
	}
	return s.to.String()
}

func hostPortsMetadata(ports []hostPort) map[string]string {
	if len(ports) == 0 {
		return nil
	}
	return nodemeta.Encode(nodemeta.HostPorts, ports[:min(len(ports), maxSharedHostPorts)])
}

// shortcutsOf leaves out an address that several nodes have, as they do behind one NAT, and another site's private
// ones.
func shortcutsOf(p plan.Plan, nodes []plan.Node) (all []shortcut) {
	apart := plan.Apart(nodes, p.NodeName)
	addrsOf := func(node plan.Node) []netip.Addr {
		return slices.DeleteFunc(node.Addrs(), func(addr netip.Addr) bool { return apart[node.Name] && !plan.IsPublic(addr) })
	}
	owners := map[netip.Addr]int{}
	for _, node := range nodes {
		for _, addr := range addrsOf(node) {
			owners[addr]++
		}
	}
	for _, node := range nodes {
		ports := nodemeta.Decode[[]hostPort](nodemeta.HostPorts, node.Annotations)
		for _, addr := range addrsOf(node) {
			pods, ok := ipfamily.Of(addr).Prefix(node.PodRanges)
			if !ok || owners[addr] > 1 || node.Name == p.NodeName {
				continue
			}
			for _, h := range ports[:min(len(ports), maxSharedHostPorts)] {
				if _, known := nft.Protocols[h.Protocol]; known && pods.Contains(h.Pod.Addr()) && (h.onEveryAddress() || h.Host.Addr() == addr) {
					all = append(all, shortcut{addr, h.Protocol, config.PortRange{First: h.Host.Port(), Last: h.Host.Port()}, h.Pod})
				}
			}
			// A range that reaches down among the hosts' own ports says nothing of which are NodePorts.
			if p.Cluster.DisableKubeProxy || p.Firewall.SomeNodePorts || p.Cluster.NodePorts.First < lowestNodePort {
				continue
			}
			for _, protocol := range slices.Sorted(maps.Keys(nft.Protocols)) {
				all = append(all, shortcut{addr, protocol, p.Cluster.NodePorts, netip.AddrPortFrom(plan.Gateway(pods), 0)})
			}
		}
	}
	return all
}

// addShortcuts returns the chain that has them. Only a call to a node comes there.
func addShortcuts(s state, prerouting *nft.Chain) nft.Chain {
	chain := nft.Chain{Name: "other-nodes-ports"}
	for _, f := range s.families {
		if len(f.shortcuts) > 0 {
			addRule(prerouting, fromPods, nft.DstAddr(f.family).In(hostsSet(f.family)), nft.Jump(chain.Name))
		}
		for _, short := range f.shortcuts {
			addRule(&chain, toAddr(short.node), nft.Protocol.Is(nft.Protocols[short.protocol]),
				nft.DstPort.Between(nft.Port(short.ports.First), nft.Port(short.ports.Last)), nft.DNAT(short.to))
		}
	}
	return chain
}

// HasHostPort reports whether a node has told the others of this hostPort, on any of its addresses.
func HasHostPort(node plan.Node, protocol corev1.Protocol, port uint16) bool {
	return slices.ContainsFunc(nodemeta.Decode[[]hostPort](nodemeta.HostPorts, node.Annotations), func(h hostPort) bool {
		return h.Protocol == protocol && h.Host.Port() == port
	})
}
