package policy

import (
	"maps"
	"net/netip"
	"slices"

	"skerry/pkg/network/ipfamily"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	netutils "k8s.io/utils/net"
)

var everywhere = []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0")}

// selectorOf takes a missing selector for one that matches all.
func selectorOf(selector *metav1.LabelSelector) labels.Selector {
	if selector == nil {
		return labels.Everything()
	}
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	if err != nil {
		return labels.Nothing()
	}
	return parsed
}

// selector returns the test for the pods that the policy guards.
func (p Policy) selector() func(Pod) bool {
	selector := selectorOf(&p.Spec.PodSelector)
	return func(pod Pod) bool { return pod.Namespace == p.Namespace && selector.Matches(pod.Labels) }
}

// peerRanges returns the addresses that a rule of a policy in this namespace names.
func (c *compiler) peerRanges(namespace string, peers []networkingv1.NetworkPolicyPeer) []netip.Prefix {
	return append(blocksOf(peers), c.podsOf(namespace, peers)...)
}

func blocksOf(peers []networkingv1.NetworkPolicyPeer) (ranges []netip.Prefix) {
	if len(peers) == 0 {
		return slices.Clone(everywhere)
	}
	for _, peer := range peers {
		if peer.IPBlock != nil {
			ranges = append(ranges, blockRanges(*peer.IPBlock)...)
		}
	}
	return ranges
}

// selectsPods is false for a peer with no field that this release knows, which admits nothing.
func selectsPods(peer networkingv1.NetworkPolicyPeer) bool {
	return peer.PodSelector != nil || peer.NamespaceSelector != nil
}

func (c *compiler) podsOf(namespace string, peers []networkingv1.NetworkPolicyPeer) (ranges []netip.Prefix) {
	for _, peer := range peers {
		if !selectsPods(peer) {
			continue
		}
		pods, inScope := selectorOf(peer.PodSelector), []string{namespace}
		if namespaces := selectorOf(peer.NamespaceSelector); peer.NamespaceSelector != nil {
			inScope = slices.DeleteFunc(slices.Collect(maps.Keys(c.byNamespace)), func(name string) bool {
				namespaceLabels, known := c.namespaces[name]
				return !namespaces.Empty() && (!known || !namespaces.Matches(namespaceLabels))
			})
		}
		for _, name := range inScope {
			for _, pod := range c.byNamespace[name] {
				for _, addr := range pod.Addrs {
					if pods.Matches(pod.Labels) {
						ranges = append(ranges, netip.PrefixFrom(addr, addr.BitLen()))
					}
				}
			}
		}
	}
	return ranges
}

// blockRanges admits nothing if a part of the block cannot be read.
func blockRanges(block networkingv1.IPBlock) []netip.Prefix {
	whole, ok := parseRange(block.CIDR)
	var holes []netip.Prefix
	for _, text := range block.Except {
		hole, read := parseRange(text)
		if ok = ok && read; hole.Overlaps(whole) {
			holes = append(holes, hole)
		}
	}
	if !ok {
		return nil
	}
	slices.SortFunc(holes, netip.Prefix.Compare)
	return appendWithout(nil, whole, holes)
}

// parseRange takes the leading zeros and host bits that older apiservers have let into objects.
func parseRange(text string) (netip.Prefix, bool) {
	_, network, err := netutils.ParseCIDRSloppy(text)
	if err != nil {
		return netip.Prefix{}, false
	}
	prefix, err := netip.ParsePrefix(network.String())
	return prefix, err == nil
}

// appendWithout halves prefix until the holes are cut out of it. They overlap it, and are in order.
func appendWithout(ranges []netip.Prefix, prefix netip.Prefix, holes []netip.Prefix) []netip.Prefix {
	if len(holes) == 0 {
		return append(ranges, prefix)
	}
	if holes[0].Bits() <= prefix.Bits() {
		return ranges
	}
	halves := ipfamily.Halves(prefix)
	upper, _ := slices.BinarySearchFunc(holes, halves[1].Addr(), func(hole netip.Prefix, addr netip.Addr) int { return hole.Addr().Compare(addr) })
	return appendWithout(appendWithout(ranges, halves[0], holes[:upper]), halves[1], holes[upper:])
}
