package child

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestAChildIsReportedSoonAndReplacedOnlyWhenItSurelyHangs(t *testing.T) {
	const never = time.Hour
	for name, c := range map[string]struct {
		// The child answers from start until silent, and again from back.
		start, silent, back time.Duration
		stopped, reported   bool
		replacedBy          time.Duration
	}{
		"healthy":             {silent: never, back: never},
		"slow to start":       {start: 10 * time.Minute, silent: never, back: never},
		"one lost answer":     {silent: 59 * time.Second, back: 62 * time.Second},
		"starved for a while": {silent: time.Minute, back: 3 * time.Minute, reported: true},
		"deadlocked":          {silent: time.Minute, back: never, reported: true, replacedBy: time.Minute + replaceAfter + 20*time.Second},
		"stopped by a signal": {silent: time.Minute, back: never, stopped: true, reported: true, replacedBy: 80 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), 20*time.Minute)
				defer cancel()
				began := time.Now()
				silent := func() bool { return time.Since(began) >= c.silent && time.Since(began) < c.back }
				var firstReport time.Duration
				var overdue bool
				hang := watchdog{
					stopped: func() bool { return c.stopped && silent() },
					probe: func(ctx context.Context) error {
						if silent() || time.Since(began) < c.start {
							<-ctx.Done()
						}
						return ctx.Err()
					},
					report: func(now bool) {
						if overdue = now; now && firstReport == 0 {
							firstReport = time.Since(began)
						}
					},
				}.run(ctx)
				if (firstReport > 0) != c.reported || firstReport > c.silent+30*time.Second || overdue {
					t.Errorf("it is first reported at %s, and at the end: %t", firstReport, overdue)
				}
				if (hang != nil) != (c.replacedBy > 0) || hang != nil && time.Since(began) > c.replacedBy {
					t.Errorf("the verdict at %s is %v", time.Since(began), hang)
				}
			})
		})
	}
}
