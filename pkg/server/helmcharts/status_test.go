package helmcharts

import (
	"fmt"
	"testing"

	"skerry/pkg/upstream/helm"
)

func TestWhenAChartIsTriedAgain(t *testing.T) {
	for _, c := range []struct {
		spec   chartSpec
		config tuning
		reason helm.Reason
		want   string
	}{
		{want: "[true true]"},
		{reason: helm.ReleaseFailed, want: "[false false]"},
		{spec: chartSpec{BackOffLimit: new(1)}, reason: helm.ReleaseFailed, want: "[false true]"},
		{config: tuning{FailurePolicy: abort}, reason: helm.ReleaseFailed, want: "[true true]"},
		// No release has failed while the repository is away.
		{spec: chartSpec{BackOffLimit: new(0)}, config: tuning{FailurePolicy: abort}, reason: helm.ChartUnavailable, want: "[false false]"},
	} {
		in := &inputs{chart: helmChart{Spec: c.spec}, config: c.config}
		var finished []bool
		for range 2 {
			in.chart.Status = statusAfter(in, "ns", helm.Outcome{Reason: c.reason})
			finished = append(finished, in.chart.Status.finished(in.digest()))
		}
		if in.config.ValuesContent = "a: b"; fmt.Sprint(finished) != c.want || in.chart.Status.finished(in.digest()) {
			t.Errorf("%+v: finished is %v, or stays so with new values", c, finished)
		}
	}
}
