package warnings

import (
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/record"

	"skerry/pkg/health"
)

func TestAProblemIsRecordedWhenItIsNewOrItsEventGrowsOld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sink := record.NewFakeRecorder(10)
		r := &Recorder{events: func() record.EventRecorder { return sink }, now: map[notice]time.Time{}}
		for i, pass := range []struct {
			after  time.Duration
			active bool
			total  int
		}{{0, true, 1}, {time.Minute, true, 1}, {Interval, true, 2}, {0, false, 2}, {0, true, 3}} {
			if time.Sleep(pass.after); pass.active {
				r.Tell(&corev1.Pod{}, health.New("too-large", "it is"))
			}
			if r.EndPass(); len(sink.Events) != pass.total {
				t.Errorf("after pass %d there are %d Events", i, len(sink.Events))
			}
		}
	})
}
