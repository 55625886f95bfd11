package nodeview

import (
	"fmt"
	"regexp"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/health"
)

func TestAChangeToNodeTaintIsReportedUntilItIsMade(t *testing.T) {
	gpu, cni := corev1.Taint{Key: "gpu", Value: "yes", Effect: "NoSchedule"}, corev1.Taint{Key: "cni", Effect: "NoExecute"}
	admins := corev1.Taint{Key: "admins", Effect: "NoSchedule"}
	both := []string{"cni=:NoExecute", "gpu=yes:NoSchedule"}
	var seen []string
	for _, step := range []struct {
		what       string
		configured []string
		present    []corev1.Taint
		want       string
	}{
		{"the Node is made", both[:1], []corev1.Taint{cni}, `^\[\]$`},
		{"the CNI takes its taint off", both[:1], []corev1.Taint{admins}, `^\[\]$`},
		{"one is added to the key", both, nil, "^[^;]*; run `kubectl taint --overwrite node a gpu=yes:NoSchedule`.$"},
		{"and to the Node", both, []corev1.Taint{gpu}, `^\[\]$`},
		{"it is taken out of the key", nil, []corev1.Taint{gpu}, "^[^;]*; run `kubectl taint node a gpu=yes:NoSchedule-`.$"},
		{"and off the Node", nil, nil, `^\[\]$`},
		{"an admin gives it again", nil, []corev1.Taint{gpu}, `^\[\]$`},
	} {
		node := &corev1.Node{Spec: corev1.NodeSpec{Taints: step.present}}
		node.Name = "a"
		var problems []health.Problem
		seen, problems = compareTaints(step.configured, seen, node)
		if !regexp.MustCompile(step.want).MatchString(fmt.Sprint(problems)) {
			t.Errorf("%s: got %v", step.what, problems)
		}
	}
}
