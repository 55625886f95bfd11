package nodes

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/health"
	"skerry/pkg/network/plan"
)

// Cordons are those of deleted Nodes, which a running machine registers again.
type Cordons interface {
	KeepCordon(ctx context.Context, node, machine string) error
	HasCordon(ctx context.Context, node, machine string) (bool, error)
	DropCordon(ctx context.Context, node string) error
}

// cordonWatch has each cordoned Node as it was last seen.
type cordonWatch struct{ seen sync.Map }

// follow notes the cordon of a Node that is gone, or has been made again.
func (w *cordonWatch) follow(ctx context.Context, cordons Cordons, name string, node *corev1.Node) error {
	seen, _ := w.seen.Load(name)
	if last, cordoned := seen.(*corev1.Node); cordoned && (node == nil || node.UID != last.UID) {
		if err := cordons.KeepCordon(ctx, name, last.Status.NodeInfo.MachineID); err != nil {
			return err
		}
	}
	if node != nil && node.Spec.Unschedulable {
		w.seen.Store(name, node)
	} else {
		w.seen.Delete(name)
	}
	return nil
}

// returnsCordoned is asked before a Node takes pods.
func (c Controller) returnsCordoned(ctx context.Context, node *corev1.Node) (bool, error) {
	if !plan.Uninitialized(node) {
		return false, nil
	}
	return c.Cordons.HasCordon(ctx, node.Name, node.Status.NodeInfo.MachineID)
}

func returned(name string) health.Problem {
	return health.New("node-returned", "its machine has registered the deleted Node again, and it is cordoned as it was").
		Fix("`kubectl uncordon %s` puts it to work, and `skerry node remove %[1]s` on a server keeps it out", name)
}
