package policy

import (
	"net/netip"
	"slices"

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
	if len(peers) == 0 {
		return everywhere
	}
	var ranges []netip.Prefix
	for _, peer := range peers {
		if peer.IPBlock != nil {
			ranges = append(ranges, blockRanges(*peer.IPBlock)...)
			continue
		}
		// A peer with no field that this release knows admits nothing.
		if peer.PodSelector == nil && peer.NamespaceSelector == nil {
			continue
		}
		pods, namespaces := selectorOf(peer.PodSelector), selectorOf(peer.NamespaceSelector)
		for _, pod := range c.pods {
			inScope := pod.Namespace == namespace
			if peer.NamespaceSelector != nil {
				namespaceLabels, known := c.namespaces[pod.Namespace]
				inScope = namespaces.Empty() || known && namespaces.Matches(namespaceLabels)
			}
			if inScope && pods.Matches(pod.Labels) {
				for _, addr := range pod.Addrs {
					ranges = append(ranges, netip.PrefixFrom(addr, addr.BitLen()))
				}
			}
		}
	}
	return ranges
}

// blockRanges admits nothing if a part of the block cannot be read.
func blockRanges(block networkingv1.IPBlock) []netip.Prefix {
	whole, ok := parseRange(block.CIDR)
	if !ok {
		return nil
	}
	ranges := []netip.Prefix{whole}
	for _, text := range block.Except {
		hole, ok := parseRange(text)
		if !ok {
			return nil
		}
		var left []netip.Prefix
		for _, prefix := range ranges {
			left = append(left, without(prefix, hole)...)
		}
		ranges = left
	}
	return ranges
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

// without halves prefix until the hole is cut out of it.
func without(prefix, hole netip.Prefix) []netip.Prefix {
	if !prefix.Overlaps(hole) {
		return []netip.Prefix{prefix}
	}
	bits := prefix.Bits()
	if hole.Bits() <= bits {
		return nil
	}
	bytes := prefix.Addr().AsSlice()
	bytes[bits/8] |= 0x80 >> (bits % 8)
	upper, _ := netip.AddrFromSlice(bytes)
	return slices.Concat(without(netip.PrefixFrom(prefix.Addr(), bits+1), hole), without(netip.PrefixFrom(upper, bits+1), hole))
}
