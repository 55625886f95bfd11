package nodeview

import (
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/health"
	"skerry/pkg/latest"
	"skerry/pkg/network/plan"
	"skerry/pkg/nodemeta"
	"skerry/pkg/reconcile"
)

// CheckTaints reports changes to node-taint until ctx ends. The kubelet gives a Node its taints only when it makes
// it, and the API lets no node change them afterwards.
func CheckTaints(
	ctx context.Context, configured []string, self *latest.Value[*corev1.Node],
	annotate func(map[string]string), problems *health.Tracker,
) {
	var seen []string
	reconcile.Loop{Inputs: []reconcile.Input{self}}.Run(ctx, func(context.Context, bool) reconcile.Next {
		node := self.Get()
		if node == nil {
			return reconcile.Done
		}
		recorded := nodemeta.SeenTaints.Read(node.Annotations)
		if len(configured)+len(recorded)+len(seen) == 0 {
			return reconcile.Done
		}
		var found []health.Problem
		seen, found = compareTaints(configured, slices.Concat(seen, recorded), node)
		annotations := map[string]string{}
		nodemeta.SeenTaints.Write(annotations, seen)
		annotate(annotations)
		problems.Set("taints", found...)
		return reconcile.Done
	})
}

// compareTaints accepts the lack of a taint that the Node once had: a CNI takes its own off when it is ready.
func compareTaints(configured, seenBefore []string, node *corev1.Node) (seen []string, problems []health.Problem) {
	var present, wanted []string
	for _, taint := range node.Spec.Taints {
		present = append(present, taint.ToString())
	}
	for _, taint := range configured {
		wanted = append(wanted, strings.Replace(taint, "=:", ":", 1))
	}
	for _, taint := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(wanted, seenBefore)))) {
		isWanted, isPresent := slices.Contains(wanted, taint), slices.Contains(present, taint)
		if isPresent || isWanted && slices.Contains(seenBefore, taint) {
			seen = append(seen, taint)
		} else if isWanted {
			problems = append(problems, health.New("config-unused",
				"node-taint %s is not on the Node: the key counts only when a Node is made", taint).
				Fix("run `kubectl taint --overwrite node %s %s`", node.Name, taint))
		}
		if isPresent && !isWanted {
			problems = append(problems, health.New("config-unused",
				"the Node keeps the taint %s that node-taint has lost: the key counts only when a Node is made", taint).
				Fix("run `kubectl taint node %s %s-`", node.Name, taint))
		}
	}
	return seen, problems
}

// AwaitCloud reports, until ctx ends, a Node that waits for a cloud's controller.
func AwaitCloud(ctx context.Context, self *latest.Value[*corev1.Node], problems *health.Tracker) {
	waiting := health.Grace{Period: 20 * time.Second}
	reconcile.Loop{Inputs: []reconcile.Input{self}}.Run(ctx, func(context.Context, bool) reconcile.Next {
		node := self.Get()
		if waiting.Over(time.Now(), node != nil && plan.LeftToCloud(node) && plan.Uninitialized(node)) {
			problems.Set("cloud", health.New("cloud-controller-missing", "no cloud's controller has initialized this Node, so no pods are scheduled to it").
				Fix("install your cloud's controller manager, or read its log; to do without one, take cloud-provider out of kubelet-arg"))
		} else if problems.Set("cloud"); waiting.Troubled() {
			return reconcile.After(5 * time.Second)
		}
		return reconcile.Done
	})
}
