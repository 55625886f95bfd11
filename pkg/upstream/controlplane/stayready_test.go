package controlplane

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/kubernetes/pkg/apis/core"
)

func TestOnlyAPendingCSINodeLeavesANodeReady(t *testing.T) {
	node := func(status core.ConditionStatus, message string) *core.Node {
		return &core.Node{Status: core.NodeStatus{Conditions: []core.NodeCondition{
			{Type: core.NodeDiskPressure, Status: core.ConditionTrue}, {Type: core.NodeReady, Status: status, Message: message},
		}}}
	}
	startingFor := func(d time.Duration) *core.Node {
		kept := node(core.ConditionTrue, "")
		kept.Status.Conditions[1].Reason, kept.Status.Conditions[1].LastHeartbeatTime = startingReason, metav1.NewTime(time.Now().Add(-d))
		return kept
	}
	for _, c := range []struct {
		name    string
		old     *core.Node
		message string
		want    core.ConditionStatus
	}{
		{"a restart", node(core.ConditionTrue, ""), csiNodePending, core.ConditionTrue},
		{"its second report", startingFor(startingLimit / 6), csiNodePending, core.ConditionTrue},
		{"a kubelet that is stuck", startingFor(startingLimit), csiNodePending, core.ConditionFalse},
		{"a second cause", node(core.ConditionTrue, ""), "[container runtime is down, " + csiNodePending + "]", core.ConditionFalse},
		{"the check fails", node(core.ConditionTrue, ""), "failed to initialize CSINode: forbidden", core.ConditionFalse},
		{"a node that was lost", node(core.ConditionUnknown, ""), csiNodePending, core.ConditionFalse},
		{"a new node", &core.Node{}, csiNodePending, core.ConditionFalse},
	} {
		reported := node(core.ConditionFalse, c.message)
		request := admission.NewAttributesRecord(reported, c.old, core.Kind("Node").WithVersion("v1"), "", "node",
			core.Resource("nodes").WithVersion("v1"), "status", admission.Update, nil, false, nil)
		if err := (stayReady{}).Admit(t.Context(), request, nil); err != nil {
			t.Fatal(err)
		}
		if got := reported.Status.Conditions[1].Status; got != c.want {
			t.Errorf("%s: Ready is %s, not %s", c.name, got, c.want)
		}
	}
}
