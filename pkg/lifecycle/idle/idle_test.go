package idle

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyAnAlertWatchEndsAtABurst(t *testing.T) {
	const burstAfter = 300 * time.Millisecond
	for _, c := range []struct {
		what       string
		alert      bool
		load, want float64
		took       time.Duration
	}{
		{"a burst", true, 1, 1, burstAfter + glance},
		{"light work", true, 0.5, 0.35, interval},
		{"a burst that nobody looks out for", false, 1, 0.7, interval},
	} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			used := func() time.Duration { return time.Duration(c.load * float64(max(0, time.Since(start)-burstAfter))) }
			if share := watch(c.alert, used); share != c.want || time.Since(start) != c.took {
				t.Errorf("%s: got %v of a core after %v, want %v after %v", c.what, share, time.Since(start), c.want, c.took)
			}
		})
	}
}
