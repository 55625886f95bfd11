package reconcile

import (
	"context"
	"math"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// Backoff doubles a pause from first up to longest. Each pause is up to a fifth shorter or longer, so that nodes
// that lost their server at one moment do not all call it at another.
func Backoff(first, longest time.Duration) wait.Backoff {
	return wait.Backoff{Duration: first * 4 / 5, Cap: longest * 4 / 5, Jitter: 0.5, Factor: 2, Steps: math.MaxInt}
}

// Retry calls done until it reports true, with backoff's pauses in between. It fails only when ctx ends.
func Retry(ctx context.Context, backoff wait.Backoff, done func() bool) error {
	const atOnce, pauseAfterEach = true, true
	return backoff.DelayFunc().Until(ctx, atOnce, pauseAfterEach, func(context.Context) (bool, error) {
		return done(), nil
	})
}
