// Package nodes is the kubelets' external cloud provider: it gives each Node its addresses and
// role, which a node may not write itself, and then lets pods onto it.
package nodes

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	wranglercore "github.com/rancher/wrangler/v3/pkg/generated/controllers/core/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/plan"
	"skerry/pkg/nodemeta"
)

const (
	uninitializedTaint = "node.cloudprovider.kubernetes.io/uninitialized"
	etcdLabel          = "node-role.kubernetes.io/etcd"
	// egressLabel only informs: the tunnel goes by what each agent says when it connects.
	egressLabel = "egress.skerry.io/cluster"
)

// Controller completes Nodes.
type Controller struct {
	IsServer func(name string) bool
	// Etcd says that every server is a member of embedded etcd.
	Etcd    bool
	Cluster config.Cluster
	// Contests is told of each write of addresses.
	Contests *health.Contests
	// Deleted is told of a Node that is gone, until it succeeds.
	Deleted func(ctx context.Context, name string) error
}

// Register makes the controller follow nodes once their factory is started.
func (c Controller) Register(ctx context.Context, nodes wranglercore.NodeController) {
	nodes.OnChange(ctx, "skerry-nodes", func(name string, node *corev1.Node) (*corev1.Node, error) {
		if node == nil {
			return nil, c.Deleted(ctx, name)
		}
		addresses := c.addresses(node)
		if addresses == nil {
			return node, nil
		}
		var err error
		if !slices.Equal(addresses, node.Status.Addresses) {
			wanted := node.DeepCopy()
			wanted.Status.Addresses = addresses
			if node, err = nodes.UpdateStatus(wanted); err != nil {
				return nil, err
			}
			c.Contests.Wrote(time.Now(), "node/"+name, fmt.Sprint(node.UID, addresses))
		}
		if wanted := c.initialized(node); !equality.Semantic.DeepEqual(wanted, node) {
			return nodes.Update(wanted)
		}
		return node, nil
	})
}

// addresses returns what the node has asked for, or nil until it has.
func (c Controller) addresses(node *corev1.Node) []corev1.NodeAddress {
	internal := c.accepted(corev1.NodeInternalIP, nodemeta.InternalIPs.Read(node.Annotations))
	if internal == nil {
		return nil
	}
	return slices.Concat(internal, c.accepted(corev1.NodeExternalIP, nodemeta.ExternalIPs.Read(node.Annotations)),
		[]corev1.NodeAddress{{Type: corev1.NodeHostName, Address: node.Name}})
}

// accepted keeps one address a family, and none that belongs to a pod, a Service or no machine.
func (c Controller) accepted(kind corev1.NodeAddressType, requested []netip.Addr) []corev1.NodeAddress {
	var addresses []corev1.NodeAddress
	seen := map[ipfamily.Family]bool{}
	for _, addr := range requested {
		holds := func(prefix netip.Prefix) bool { return prefix.Contains(addr) }
		if !addr.IsGlobalUnicast() || seen[ipfamily.Of(addr)] ||
			slices.ContainsFunc(c.Cluster.PodRanges, holds) || slices.ContainsFunc(c.Cluster.ServiceRanges, holds) {
			continue
		}
		seen[ipfamily.Of(addr)] = true
		addresses = append(addresses, corev1.NodeAddress{Type: kind, Address: addr.String()})
	}
	return addresses
}

func (c Controller) initialized(node *corev1.Node) *corev1.Node {
	node = node.DeepCopy()
	if node.Labels[corev1.LabelInstanceTypeStable] == "" {
		metav1.SetMetaDataLabel(&node.ObjectMeta, corev1.LabelInstanceTypeStable, "skerry")
	}
	if c.IsServer(node.Name) {
		node.Labels[plan.ControlPlaneLabel] = "true"
		if c.Etcd {
			node.Labels[etcdLabel] = "true"
		} else {
			// A snapshot of etcd may have been restored into SQLite.
			delete(node.Labels, etcdLabel)
		}
	}
	if node.Spec.ProviderID == "" {
		node.Spec.ProviderID = "skerry://" + node.Name
	}
	if c.Cluster.Egress == config.EgressPod || c.Cluster.Egress == config.EgressCluster {
		node.Labels[egressLabel] = "true"
	} else {
		delete(node.Labels, egressLabel)
	}
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == uninitializedTaint })
	return node
}
