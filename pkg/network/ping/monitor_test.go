package ping

import (
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"
)

// wire is a path that answers probes up to a size, and loses some of those.
type wire struct {
	Monitor
	now     time.Time
	path    Path
	carries int
	loss    float64
	random  *rand.Rand
}

func newWire(carries int) *wire {
	return &wire{
		now: time.Unix(1e9, 0), carries: carries, random: rand.New(rand.NewPCG(1, 2)),
		path: Path{Peer: "b", Target: netip.MustParseAddr("10.42.1.0"), MTU: 1450},
	}
}

// run returns the MTU after so many seconds.
func (w *wire) run(seconds int) int {
	for range seconds {
		w.now = w.now.Add(time.Second)
		for _, probe := range w.Step(w.now, []Path{w.path}) {
			if size := max(probe.Size, 60); size <= w.carries && w.random.Float64() >= w.loss {
				w.Hear(w.now, Packet{Addr: probe.Target, Size: size})
			}
		}
	}
	mtu, _ := w.MTU("b")
	return mtu
}

func TestTheMTUFollowsThePath(t *testing.T) {
	w := newWire(1250)
	for _, step := range []struct{ carries, seconds, want int }{
		{1250, 5, 1248}, {1250, 100, 1248}, {1100, 35, 1088}, {1400, 35, 1392}, {1450, 35, 0}, {0, 100, 0},
	} {
		if w.carries = step.carries; w.run(step.seconds) != step.want {
			t.Fatalf("%+v: got %d", step, w.run(0))
		}
	}
}

func TestAnEarlierRunsMTUHoldsUntilItIsMeasured(t *testing.T) {
	w := newWire(1250)
	w.path.Narrow = 1248
	for range 60 {
		if got := w.run(1); got != 1248 {
			t.Fatalf("got %d", got)
		}
	}
}

func TestSomeLossChangesLittle(t *testing.T) {
	w := newWire(1450)
	w.loss = 0.1
	for range 3600 {
		if got := w.run(1); got != 0 && got < 1400 || w.Unreachable(w.now, "b") {
			t.Fatalf("the MTU is %d, and unreachable is %t", got, w.Unreachable(w.now, "b"))
		}
	}
}

func TestASilentPeerIsUnreachableAfterAWhile(t *testing.T) {
	w := newWire(0)
	if w.run(10); w.Unreachable(w.now, "b") || w.Converged(w.now) {
		t.Error("it was judged too soon")
	}
	if w.run(10); !w.Unreachable(w.now, "b") {
		t.Error("it is still reachable")
	}
	w.carries = 1450
	if w.run(6); w.Unreachable(w.now, "b") {
		t.Error("it did not come back")
	}
}
