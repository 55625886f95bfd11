package plan

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/nodemeta"
)

// ControlPlaneLabel is on the Nodes of servers.
const ControlPlaneLabel = "node-role.kubernetes.io/control-plane"

// NodeOf returns what the network needs to know of a Node object.
func NodeOf(object *corev1.Node) Node {
	node := Node{
		Name: object.Name, Server: object.Labels[ControlPlaneLabel] == "true",
		Labels: object.Labels, Annotations: nodemeta.Own(object.Annotations),
	}
	// A Node has no such record until the first server is upgraded.
	if nodemeta.Accepted.Read(node.Annotations) != "" {
		claimed, accepted := nodemeta.Claimed(node.Annotations), nodemeta.Decode[nodemeta.Claims](nodemeta.Accepted, node.Annotations)
		if claimed.WireGuardKey != accepted.WireGuardKey {
			delete(node.Annotations, string(nodemeta.WireGuard))
		}
		for _, addr := range claimed.Addrs {
			if !slices.Contains(accepted.Addrs, addr) {
				node.Unaccepted = append(node.Unaccepted, addr)
			}
		}
	}
	for _, address := range object.Status.Addresses {
		addr, err := netip.ParseAddr(address.Address)
		switch {
		case err != nil:
		case address.Type == corev1.NodeInternalIP:
			node.Internal = append(node.Internal, addr)
		case address.Type == corev1.NodeExternalIP:
			node.External = append(node.External, addr)
		}
	}
	for _, text := range object.Spec.PodCIDRs {
		if prefix, err := netip.ParsePrefix(text); err == nil {
			node.PodRanges = append(node.PodRanges, prefix)
		}
	}
	for _, condition := range object.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			node.Ready = condition.Status == corev1.ConditionTrue
		}
	}
	return node
}
