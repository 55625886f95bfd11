package upgrades

import (
	"testing"
	"time"

	"skerry/pkg/health"
	"skerry/pkg/upgrade"
)

func TestOnlyALongOutageStopsASlowFetch(t *testing.T) {
	l := Leader{down: map[string]*health.Grace{}}
	roll := upgrade.Roll{ID: "id", Phase: upgrade.Checking, Nodes: []upgrade.Target{{Name: "a", Step: upgrade.Fetching}}}
	for _, c := range []struct {
		second           int64
		healthy, stopped bool
	}{{1, true, false}, {100, false, false}, {150, true, false}, {200, false, false}, {250, false, false}, {270, false, true}} {
		cluster := upgrade.Cluster{Machines: []upgrade.Machine{{Name: "a", Healthy: c.healthy}}, Lasted: func(string) time.Duration { return time.Hour }}
		l.timeOutages(cluster.Machines, time.Unix(c.second, 0))
		if roll = roll.Advance(cluster); (roll.Phase == upgrade.Stopped) != c.stopped {
			t.Fatalf("at second %d: %s", c.second, roll.Summary())
		}
	}
}
