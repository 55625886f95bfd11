// Package nodes is the kubelets' external cloud provider: it gives each Node its addresses and
// role, which a node may not write itself, and then lets pods onto it.
package nodes

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	wranglercore "github.com/rancher/wrangler/v3/pkg/generated/controllers/core/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/network/plan"
	"skerry/pkg/nodemeta"
)

const (
	etcdLabel = "node-role.kubernetes.io/etcd"
	// egressLabel only informs: the tunnel goes by what each agent says when it connects.
	egressLabel = "egress.skerry.io/cluster"
)

// Controller completes Nodes.
type Controller struct {
	Judge
	// Etcd says that every server is a member of embedded etcd.
	Etcd   bool
	Egress config.EgressMode
	// Contests is told of each write of addresses.
	Contests *health.Contests
	Cordons  Cordons
	// Deleted is told of a Node that is gone, until it succeeds.
	Deleted func(ctx context.Context, name string) error
}

// Register makes the controller follow nodes once their factory is started.
func (c Controller) Register(ctx context.Context, nodes wranglercore.NodeController) {
	var cordoned cordonWatch
	nodes.OnChange(ctx, "skerry-nodes", func(name string, node *corev1.Node) (*corev1.Node, error) {
		if err := cordoned.follow(ctx, c.Cordons, name, node); err != nil {
			return nil, err
		}
		if node == nil {
			return nil, c.Deleted(ctx, name)
		}
		all, err := nodes.Cache().List(labels.Everything())
		if err != nil {
			return nil, err
		}
		addresses, rejections := c.addresses(node, all)
		c.tell(nodes, node, rejections)
		asked := len(nodemeta.InternalIPs.Read(node.Annotations)) > 0
		clouds := c.leftToCloud(node) && !plan.Uninitialized(node)
		if !clouds && !slices.Equal(addresses, node.Status.Addresses) && (asked || len(rejections) > 0) {
			wanted := node.DeepCopy()
			wanted.Status.Addresses = addresses
			if node, err = nodes.UpdateStatus(wanted); err != nil {
				return nil, err
			}
			c.Contests.Wrote(time.Now(), "node/"+name, fmt.Sprint(node.UID, addresses))
		}
		// kube-proxy waits for the addresses that its node has asked for, so pods would find no Service.
		if !asked || len(rejections) > 0 && plan.Uninitialized(node) {
			return node, nil
		}
		return c.initialize(ctx, nodes, node)
	})
}

func (c Controller) initialize(ctx context.Context, nodes wranglercore.NodeController, node *corev1.Node) (*corev1.Node, error) {
	cordon, err := c.returnsCordoned(ctx, node)
	wanted := c.initialized(node)
	if wanted.Spec.Unschedulable = wanted.Spec.Unschedulable || cordon; err != nil || equality.Semantic.DeepEqual(wanted, node) {
		return node, err
	}
	if node, err = nodes.Update(wanted); err != nil || !cordon {
		return node, err
	}
	c.Warn(node, returned(node.Name))
	return node, c.Cordons.DropCordon(ctx, node.Name)
}

func (c Controller) initialized(node *corev1.Node) *corev1.Node {
	node = node.DeepCopy()
	// Neither can be changed later, so they are left for a cloud's controller that may yet come.
	if !c.Cluster().DisableCloudController {
		metav1.SetMetaDataLabel(&node.ObjectMeta, corev1.LabelInstanceTypeStable, cmp.Or(node.Labels[corev1.LabelInstanceTypeStable], "skerry"))
		node.Spec.ProviderID = cmp.Or(node.Spec.ProviderID, "skerry://"+node.Name)
	} else if node.Labels == nil {
		node.Labels = map[string]string{}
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
	if c.Egress == config.EgressPod || c.Egress == config.EgressCluster {
		node.Labels[egressLabel] = "true"
	} else {
		delete(node.Labels, egressLabel)
	}
	if !c.leftToCloud(node) {
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, plan.IsUninitialized)
	}
	return node
}
