package localpath

import (
	"cmp"
	"context"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/latest"
	"skerry/pkg/mirror"
	"skerry/pkg/network/plan"
)

// Node makes and removes the directories of one node's volumes.
type Node struct {
	Plan *latest.Value[plan.Plan]
	API  kubernetes.Interface
	// DefaultRoot holds the volumes unless default-local-storage-path is set.
	DefaultRoot string
	RecordFile  string
	Annotate    func(map[string]string)
	Board       *health.Board
}

// Run works until ctx ends.
func (n Node) Run(ctx context.Context) error {
	changed := mirror.NewSignal()
	own := volumes(n.API, nodeLabel+"="+n.Plan.Get().NodeName).Follow(ctx, changed)
	for {
		p, planChanged := n.Plan.Watch()
		var problems []health.Problem
		if list, whole := own.List(); !p.Cluster.Enabled(config.LocalStorage) {
			n.Annotate(nil)
		} else if whole {
			problems = n.reconcile(cmp.Or(p.Cluster.LocalStoragePath, n.DefaultRoot), list)
		}
		n.Board.Set("volumes", problems...)
		var retry <-chan time.Time
		if len(problems) > 0 {
			retry = time.After(lastRetry)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
		case <-planChanged:
		case <-retry:
		}
	}
}

func (n Node) reconcile(root string, volumes []*corev1.PersistentVolume) []health.Problem {
	removed, problems := disk{root: root, recordFile: n.RecordFile}.sync(volumes)
	annotations := map[string]string{rootAnnotation: root}
	if len(removed) > 0 {
		annotations[removedAnnotation] = strings.Join(removed, ",")
	}
	n.Annotate(annotations)
	return problems
}
