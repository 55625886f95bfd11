package controllers

import (
	"context"
	"math"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"skerry/pkg/health"
	"skerry/pkg/reconcile"
	"skerry/pkg/server/datastore"
)

// gracePeriod is how long a step may fail before the user hears of it.
const gracePeriod = time.Minute

// stepBackoff pauses for 3% of the time that has gone by, so that it hardly slows a start.
var stepBackoff = wait.Backoff{Duration: 50 * time.Millisecond, Factor: 1.03, Cap: 5 * time.Second, Steps: math.MaxInt}

// retry repeats step until it succeeds, and reports trouble if that takes long. It fails only when ctx ends.
func (c *Controllers) retry(ctx context.Context, trouble string, step func(context.Context) error) error {
	defer c.Problems.Set(trouble)
	grace, reported := health.Grace{Period: gracePeriod}, false
	return reconcile.Retry(ctx, stepBackoff, func() bool {
		err := step(ctx)
		// Only once, since an error's text may differ each time.
		if grace.Over(time.Now(), err != nil) && !reported {
			reported = true
			c.Problems.Set(trouble, health.New("control-plane-stuck", "%s: %v", trouble, err).Fix("read %s", c.LogFile))
		}
		return err == nil
	})
}

// OnChange returns a unit's function that does step for what the servers share, and again whenever that changes.
func (c *Controllers) OnChange(
	trouble string, step func(context.Context, datastore.Cluster) error,
) func(context.Context, func()) error {
	return func(ctx context.Context, _ func()) error {
		shared := &c.Records.Current
		reconcile.Loop{Inputs: []reconcile.Input{shared}}.Run(ctx, func(ctx context.Context, _ bool) reconcile.Next {
			_ = c.retry(ctx, trouble, func(ctx context.Context) error { return step(ctx, shared.Get()) }) // Only ctx ends it.
			return reconcile.Done
		})
		return nil
	}
}
