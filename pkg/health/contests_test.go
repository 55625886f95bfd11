package health

import (
	"fmt"
	"testing"
	"time"
)

func TestOnlyTheSameWriteAgainAndAgainIsAContest(t *testing.T) {
	start := time.Unix(0, 0)
	for name, c := range map[string]struct {
		every   time.Duration
		changes bool
		want    int
	}{
		"undone each second":   {every: time.Second, want: 1},
		"undone by a person":   {every: time.Minute},
		"a value that changes": {every: time.Second, changes: true},
	} {
		var contests Contests
		now := start
		for i := range 20 {
			now = now.Add(c.every)
			contests.Wrote(now, "node/a", fmt.Sprint(c.changes && i%2 == 0))
		}
		if got := contests.Problems(now); len(got) != c.want {
			t.Errorf("%s: %v", name, got)
		}
		if got := contests.Problems(now.Add(contestWindow + time.Second)); got != nil {
			t.Errorf("%s, long after: %v", name, got)
		}
	}
}
