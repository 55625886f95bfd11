package footprint

import (
	"testing"
	"time"

	"skerry/tests/bench/figure"
	"skerry/tests/lab"
)

// BenchmarkStart has one cluster on the machine at a time.
func BenchmarkStart(b *testing.B) {
	l := lab.New(b)
	var first, again samples
	inTurn(5, func(side int) {
		s := newSite(b, l, side)
		first.add(side, s.firstAnswer.Seconds())
		s.stop(b)
		started := time.Now()
		_, ready := s.start(b)
		again.add(side, ready.Sub(started).Seconds())
		s.host.PowerOff(b)
	})
	figure.Compare(b, "first answer through a Service", "s", first[0], first[1])
	figure.Compare(b, "restart to a ready API", "s", again[0], again[1])
}
