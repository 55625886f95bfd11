package reconcile

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyALongRunOfCostlyPassesWaits(t *testing.T) {
	for cost, want := range map[time.Duration]time.Duration{time.Millisecond: 0, 50 * time.Millisecond: 2 * time.Second, time.Second: maxPause} {
		synctest.Test(t, func(t *testing.T) {
			budget := NewBudget()
			pause := budget.spend(cost)
			if pause > 0 {
				t.Errorf("the first pass of %s waits for %s", cost, pause)
			}
			for range 50 {
				time.Sleep(pause)
				pause = budget.spend(cost)
			}
			if pause.Round(10*time.Millisecond) != want {
				t.Errorf("passes of %s come to wait for %s", cost, pause)
			}
		})
	}
}
