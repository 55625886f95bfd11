package helmcharts

import (
	"fmt"
	"testing"

	"skerry/pkg/helmtask"
)

func TestWhenAChartIsTriedAgain(t *testing.T) {
	for _, c := range []struct {
		spec   chartSpec
		config tuning
		reason helmtask.Reason
		want   string
	}{
		{want: "[true true]"},
		{reason: helmtask.ReleaseFailed, want: "[false false]"},
		{spec: chartSpec{BackOffLimit: new(1)}, reason: helmtask.ReleaseFailed, want: "[false true]"},
		{config: tuning{FailurePolicy: abort}, reason: helmtask.ReleaseFailed, want: "[true true]"},
		// No release has failed while the repository is away.
		{spec: chartSpec{BackOffLimit: new(0)}, config: tuning{FailurePolicy: abort}, reason: helmtask.ChartUnavailable, want: "[false false]"},
	} {
		in := &inputs{chart: helmChart{Spec: c.spec}, config: c.config}
		var finished []bool
		for range 2 {
			in.chart.Status = statusAfter(in, "ns", helmtask.Outcome{Reason: c.reason})
			finished = append(finished, in.chart.Status.finished(in.digest()))
		}
		if in.config.ValuesContent = "a: b"; fmt.Sprint(finished) != c.want || in.chart.Status.finished(in.digest()) {
			t.Errorf("%+v: finished is %v, or stays so with new values", c, finished)
		}
	}
}
