package helmcharts

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/pkg/health"
	"skerry/pkg/helmtask"
	"skerry/pkg/prune"
)

// run does a task, and tells of what it deleted and what it kept. The HelmChart may be about to go, so
// its status is not enough.
func (c *controller) run(ctx context.Context, chart helmChart, task helmtask.Task) helmtask.Outcome {
	task.Access = c.Admin
	outcome := c.Helm.Run(ctx, task)
	name := "the HelmChart " + chart.Namespace + "/" + chart.Name
	for _, ref := range outcome.Deleted {
		c.Log.Info(fmt.Sprintf("deleted %s for %s", ref, name))
	}
	if len(outcome.Kept) == 0 {
		return outcome
	}
	message := keptMessage(outcome.Kept)
	c.Log.Warn(name+": "+message, "code", "helm-kept")
	c.warn(ctx, "HelmChart", &chart, "Kept", message)
	return outcome
}

// warn records an Event.
func (c *controller) warn(ctx context.Context, kind string, object metav1.Object, reason, message string) {
	now := metav1.Now()
	event := &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{GenerateName: object.GetName() + "."},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: group.String(), Kind: kind,
			Namespace: object.GetNamespace(), Name: object.GetName(), UID: object.GetUID(),
		},
		Type: corev1.EventTypeWarning, Reason: reason, Message: message,
		Source: corev1.EventSource{Component: "helm"}, Count: 1, FirstTimestamp: now, LastTimestamp: now,
	}
	if _, err := c.core.Events(object.GetNamespace()).Create(ctx, event, metav1.CreateOptions{}); err != nil {
		c.Log.Debug("an event cannot be recorded", "error", err)
	}
}

func keptMessage(kept []prune.Kept) string {
	names, command := prune.Describe(kept)
	return health.New("helm-kept", "skerry kept what Helm would have deleted: %s", names).
		Fix("to delete that, with any data, run `%s`", command).Error()
}
