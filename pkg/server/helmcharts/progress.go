package helmcharts

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"skerry/pkg/helmtask"
)

// Most tasks end within moments, and are neither shown nor interrupted.
const showAfter, interruptAfter = 3 * time.Second, 10 * time.Second

var errInterrupted = errors.New("the chart has changed")

// runningTasks has a function for each that ends it.
type runningTasks struct{ interrupters sync.Map }

func (r *runningTasks) interrupt(name cache.ObjectName) {
	if interrupt, running := r.interrupters.Load(name); running {
		interrupt.(func())()
	}
}

// deploy runs a task, and shows that it does. It fails if a change of the chart has ended it, as one that waits for a hook.
func (c *controller) deploy(ctx context.Context, in *inputs, task helmtask.Task) (helmtask.Outcome, error) {
	running, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	name, earliest := cache.MetaObjectToName(&in.chart), time.Now().Add(interruptAfter)
	c.running.interrupters.Store(name, func() { time.AfterFunc(time.Until(earliest), func() { cancel(errInterrupted) }) })
	defer c.running.interrupters.Delete(name)

	ended := make(chan helmtask.Outcome, 1)
	go func(chart helmChart) { ended <- c.run(running, chart, task) }(in.chart)
	var outcome helmtask.Outcome
	select {
	case outcome = <-ended:
	case <-time.After(showAfter):
		c.showProgress(ctx, in, task)
		outcome = <-ended
	}
	if err := context.Cause(running); outcome.Reason != "" && err != nil {
		return outcome, err
	}
	return outcome, nil
}

// showProgress leaves the failure of an earlier try with the same inputs in view.
func (c *controller) showProgress(ctx context.Context, in *inputs, task helmtask.Task) {
	status, doing := in.chart.Status, "fetching the chart"
	if task.Uninstall {
		doing = "uninstalling the release"
	}
	if status.reason() != deployed && status.Inputs == in.digest() && (!task.Uninstall || strings.HasPrefix(status.message(), uninstalling)) {
		return
	}
	status.Conditions = slices.Clone(status.Conditions)
	meta.SetStatusCondition(&status.Conditions, metav1.Condition{
		Type: readyCondition, Status: metav1.ConditionFalse, Reason: "Progressing", ObservedGeneration: in.chart.Generation,
		Message: "Helm is " + doing + ", or waits for a hook, which `kubectl -n " + task.Namespace + " get jobs,pods` shows",
	})
	if errors.Is(c.report(ctx, in, status), errUnfinished) {
		in.chart.Status, _ = withNotes(in, status)
	}
}

var cures = map[string]string{
	string(helmtask.ChartUnavailable): "check its source, and the server's way there",
	string(helmtask.InvalidInput):     "correct its fields or its values",
	string(helmtask.ReleaseFailed):    "correct its values, or what its hooks need",
	aborted:                           "change it or its values, for it is not tried again",
}

// tellOfFailure leaves the cause to the status: it may quote values, and more people may read Events.
func (c *controller) tellOfFailure(ctx context.Context, in *inputs, status chartStatus) {
	before := in.chart.Status
	if cure, failed := cures[status.reason()]; failed && (before.reason() != status.reason() || before.Inputs != status.Inputs) {
		c.warn(ctx, "HelmChart", &in.chart, status.reason(), "the chart is not deployed, and its condition Ready says why; "+cure)
	}
}
