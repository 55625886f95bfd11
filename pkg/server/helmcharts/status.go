package helmcharts

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"skerry/pkg/helmtask"
)

const (
	readyCondition = "Ready"
	// failedCondition is k3s's, which scripts wait on.
	failedCondition = "Failed"

	deployed = "Deployed"
	aborted  = "Aborted"

	// uninstalling begins the message of an uninstall that has failed.
	uninstalling = "uninstalling: "

	defaultBackOffLimit = 1000
	maxMessage          = 2000
)

func (s chartStatus) reason() string {
	if ready := meta.FindStatusCondition(s.Conditions, readyCondition); ready != nil {
		return ready.Reason
	}
	return ""
}

func (s chartStatus) message() string {
	return ptr.Deref(meta.FindStatusCondition(s.Conditions, readyCondition), metav1.Condition{}).Message
}

// finished reports whether nothing more is to be tried with these inputs.
func (s chartStatus) finished(digest string) bool {
	return s.Inputs == digest && (s.reason() == deployed || s.reason() == aborted)
}

// statusAfter returns the chart's status once a task for these inputs has had this outcome.
func statusAfter(in *inputs, namespace string, outcome helmtask.Outcome) chartStatus {
	status := in.chart.Status
	if digest := in.digest(); digest != status.Inputs {
		status.Inputs, status.Failures = digest, 0
	}
	if outcome.Revision > 0 {
		status.Namespace, status.Revision, status.Hooks = namespace, outcome.Revision, outcome.Hooks
	}
	reason, message := string(outcome.Reason), fmt.Sprintf("%.*s", maxMessage, outcome.Message)
	switch outcome.Reason {
	case "":
		status.Chart, status.Failures, status.SecretKeys = outcome.Chart, 0, in.filled
		status.Objects, status.UnknownValues, status.GatewayKinds = outcome.Vital, outcome.Unknown, outcome.GatewayKinds
		reason, message = deployed, fmt.Sprintf("%s is deployed in %s", outcome.Chart, namespace)
	case helmtask.ChartUnavailable:
		message = "waiting for the chart, which this server cannot fetch: " + message
	case helmtask.ReleaseFailed:
		status.Failures++
		limit := *cmp.Or(in.chart.Spec.BackOffLimit, new(defaultBackOffLimit))
		if in.chart.DeletionTimestamp == nil && (in.policy() == abort || status.Failures > limit) {
			reason, message = aborted, message+"; it is not tried again until the chart or its values change"
		}
	}
	if len(outcome.Kept) > 0 {
		message += "; " + keptMessage(outcome.Kept)
	}
	ready, failed := metav1.ConditionTrue, metav1.ConditionFalse
	if reason != deployed {
		ready, failed = failed, ready
	}
	status.Conditions = slices.Clone(status.Conditions)
	for _, condition := range []metav1.Condition{{Type: readyCondition, Status: ready}, {Type: failedCondition, Status: failed}} {
		condition.Reason, condition.Message, condition.ObservedGeneration = reason, message, in.chart.Generation
		meta.SetStatusCondition(&status.Conditions, condition)
	}
	return status
}
