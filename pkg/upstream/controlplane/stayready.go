package controlplane

import (
	"context"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/kubernetes/pkg/apis/core"
)

// csiNodePending is what a starting kubelet reports if its first status outruns the check of its
// CSINode. It hides no fault: when that check fails, the message is another.
const csiNodePending = "CSINode is not yet initialized"

// While a Node is kept Ready, its condition has startingReason, and the time since when as its heartbeat.
const startingReason, startingLimit = "KubeletStarting", time.Minute

// stayReady keeps a restart from making a Node NotReady until the kubelet's next report, 10 s later.
// A node controller that starts in that time would take all of the Node's pods out of their Services.
type stayReady struct{}

func (stayReady) Handles(operation admission.Operation) bool { return operation == admission.Update }

func (stayReady) Admit(_ context.Context, request admission.Attributes, _ admission.ObjectInterfaces) error {
	node, isNode := request.GetObject().(*core.Node)
	old, wasNode := request.GetOldObject().(*core.Node)
	if !isNode || !wasNode {
		return nil
	}
	before, after := readyCondition(old), readyCondition(node)
	switch {
	case before == nil || after == nil || before.Status != core.ConditionTrue || after.Message != csiNodePending:
	case before.Reason != startingReason:
		*after = *before
		after.Reason, after.LastHeartbeatTime = startingReason, metav1.Now()
	case time.Since(before.LastHeartbeatTime.Time) < startingLimit:
		*after = *before
	}
	return nil
}

func readyCondition(node *core.Node) *core.NodeCondition {
	i := slices.IndexFunc(node.Status.Conditions, func(condition core.NodeCondition) bool { return condition.Type == core.NodeReady })
	if i < 0 {
		return nil
	}
	return &node.Status.Conditions[i]
}
