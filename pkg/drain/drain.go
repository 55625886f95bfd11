// Package drain moves pods off a node, as `kubectl drain --ignore-daemonsets` does.
package drain

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/kubectl/pkg/drain"

	"skerry/pkg/health"
)

// Cordon closes a node to new pods, or opens it again.
func Cordon(ctx context.Context, api kubernetes.Interface, node string, closed bool) error {
	patch := fmt.Appendf(nil, `{"spec":{"unschedulable":%t}}`, closed)
	_, err := api.CoreV1().Nodes().Patch(ctx, node, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

// Unmanaged names a node's unfinished pods that nothing would replace.
func Unmanaged(ctx context.Context, api kubernetes.Interface, node string) (names []string, err error) {
	pods, err := api.CoreV1().Pods("").List(ctx, metav1.ListOptions{
		FieldSelector: "spec.nodeName=" + node + ",status.phase!=Succeeded,status.phase!=Failed",
	})
	if err != nil {
		return nil, err
	}
	for _, pod := range pods.Items {
		if metav1.GetControllerOf(&pod) == nil {
			names = append(names, pod.Namespace+"/"+pod.Name)
		}
	}
	return names, nil
}

// Evict heeds disruption budgets. Unless the node is to go for good, it refuses to end a pod that nothing would replace.
// A health.Problem names what is in the way.
func Evict(ctx context.Context, api kubernetes.Interface, node string, limit time.Duration, forGood bool) error {
	helper := &drain.Helper{
		Ctx: ctx, Client: api, Timeout: limit, GracePeriodSeconds: -1, Out: io.Discard, ErrOut: io.Discard,
		IgnoreAllDaemonSets: true, DeleteEmptyDirData: true, Force: forGood, EvictErrorRetryDelay: 2 * time.Second,
	}
	pods, refusals := helper.GetPodsForDeletion(node)
	switch {
	case pods == nil:
		return refusals[0]
	case len(refusals) > 0:
		// That flag is kubectl's.
		return health.New("drain-failed", "it cannot be drained: %s", strings.ReplaceAll(health.List(refusals), " (use --force to override)", ""))
	}
	if err := helper.DeleteOrEvictPods(pods.Pods()); err == nil || ctx.Err() != nil {
		return err
	}
	pods, refusals = helper.GetPodsForDeletion(node)
	if pods == nil {
		return refusals[0]
	}
	var left []string
	for _, pod := range pods.Pods() {
		left = append(left, pod.Namespace+"/"+pod.Name)
	}
	if len(left) == 0 {
		return nil
	}
	return health.New("drain-failed", "after %s it still has %s, which a PodDisruptionBudget may hold", limit, health.Few(left, 5))
}
