package reconcile

import (
	"context"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"

	"skerry/pkg/lifecycle"
)

const (
	// Passes may use budgetBurst of processor time at once, and then a part of a core.
	budgetBurst, budgetShare = 500 * time.Millisecond, 0.025
	// maxPause bounds what a change waits for the budget.
	maxPause    = 3 * time.Second
	quietMoment = 100 * time.Millisecond
)

// Budget spaces the passes of a loop that reads all objects, so that a long run of changes takes few of them. A pass
// that follows a quiet moment never waits.
type Budget struct {
	microseconds *rate.Limiter
	// ended and used are of the last pass.
	ended time.Time
	used  time.Duration
}

// NewBudget returns a full one.
func NewBudget() *Budget {
	return &Budget{microseconds: rate.NewLimiter(budgetShare*1e6, int(budgetBurst.Microseconds()))}
}

// Paced returns the pass with its waits.
func (b *Budget) Paced(pass Pass) Pass {
	return func(ctx context.Context, changed bool) Next {
		if changed && time.Since(b.ended) < quietMoment {
			lifecycle.Sleep(ctx, b.spend(b.used))
		}
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		started := threadTime()
		next := pass(ctx, changed)
		b.ended, b.used = time.Now(), threadTime()-started
		return next
	}
}

func (b *Budget) spend(used time.Duration) (pause time.Duration) {
	return b.microseconds.ReserveN(time.Now(), int(min(used, time.Duration(budgetShare*float64(maxPause))).Microseconds())).Delay()
}

func threadTime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now) // Without the clock no pass waits.
	return time.Duration(now.Nano())
}
