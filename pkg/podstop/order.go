package podstop

import (
	"context"
	"log/slog"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"skerry/pkg/atomicfile"
	"skerry/pkg/datadir"
	"skerry/pkg/latest"
)

const (
	// orderFile is under /run, because no pod outlives a reboot.
	orderFile = datadir.RunDir + "/stop-order.json"
	// criticalPriority is that of the class system-cluster-critical.
	criticalPriority = 2_000_000_000
)

// Order holds what the runtime does not know of the order in which containers stop.
type Order map[types.UID]podOrder

type podOrder struct {
	Critical bool `json:"critical,omitempty"`
	// Sidecars are in the order in which they start.
	Sidecars []string `json:"sidecars,omitempty"`
}

// KeepOrder keeps the order of the node's pods on disk until ctx ends.
func KeepOrder(ctx context.Context, pods *latest.Value[[]*corev1.Pod], log *slog.Logger) {
	latest.Follow(ctx, pods, func(pods []*corev1.Pod) {
		if pods == nil { // The API has not answered yet, and the last run's pods go on.
			return
		}
		if err := atomicfile.WriteJSON(orderFile, orderOf(pods)); err != nil {
			log.Debug("the order in which pods stop is not noted", "error", err)
		}
	})
}

// KeptOrder returns what KeepOrder last wrote.
func KeptOrder() Order {
	order, _ := atomicfile.ReadJSON[Order](orderFile) // without it, a pod's containers stop together
	return order
}

func orderOf(pods []*corev1.Pod) Order {
	order := Order{}
	for _, pod := range pods {
		own := podOrder{Critical: pod.Spec.Priority != nil && *pod.Spec.Priority >= criticalPriority}
		for _, c := range pod.Spec.InitContainers {
			if c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways {
				own.Sidecars = append(own.Sidecars, c.Name)
			}
		}
		if own.Critical || own.Sidecars != nil {
			order[pod.UID] = own
		}
	}
	return order
}
