package lifecycle

import (
	"context"
	"time"
)

// Sleep waits for d, and reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}

// Poll calls done every interval until it reports true. It fails only when ctx ends.
func Poll(ctx context.Context, interval time.Duration, done func() bool) error {
	for !done() {
		if !Sleep(ctx, interval) {
			return ctx.Err()
		}
	}
	return nil
}
