package ping

import (
	"net/netip"
	"time"
)

const (
	askEvery = 5 * time.Second
	// failureThreshold is how long a peer may be silent before it counts as unreachable.
	failureThreshold = 15 * time.Second
	measureEvery     = 30 * time.Second
	// round is the least time between two probes of one kind.
	round = 900 * time.Millisecond

	ladderStep   = 16
	ladderBottom = 1024
	ladderTop    = 1500 // above this the steps are wider
	ladderRounds = 2
)

// Path is how a peer is reached.
type Path struct {
	Peer   string
	Target netip.Addr // invalid if there is no path
	MTU    int        // the most that the path might carry; 0 if it is not to be measured
	Narrow int        // what an earlier run measured, or 0
	// NextHop tells paths to one target apart. When it changes the path is measured again.
	NextHop string
}

// Monitor follows the paths to peers. It has no clock and no socket: Step returns what to send.
type Monitor struct {
	watches map[string]*watch
	targets map[netip.Addr]*watch
}

type watch struct {
	Path
	since, asked, answered time.Time
	roundTrip              time.Duration

	narrow    int // the measured MTU, if it is less than Path.MTU
	measureAt time.Time
	rounds    int // of the running measurement
	largest   int // that was answered in it
}

// Step takes the current paths, and returns the probes that are due.
func (m *Monitor) Step(now time.Time, paths []Path) (probes []Probe) {
	before := m.watches
	m.watches, m.targets = map[string]*watch{}, map[netip.Addr]*watch{}
	for _, path := range paths {
		w := before[path.Peer]
		if w == nil {
			w = &watch{since: now, narrow: path.Narrow}
		}
		if w.NextHop != path.NextHop || w.MTU != path.MTU {
			w.measureAt, w.rounds, w.asked = now, 0, time.Time{}
		}
		if w.Path = path; w.narrow >= w.MTU {
			w.narrow = 0
		}
		m.watches[path.Peer], m.targets[path.Target] = w, w
		if !path.Target.IsValid() {
			continue
		}
		heard := !w.asked.IsZero() && !w.answered.Before(w.asked)
		if heard || w.rounds > 0 {
			for _, size := range w.measure(now) {
				probes = append(probes, Probe{Target: path.Target, Size: size})
			}
		}
		if waited := now.Sub(w.asked); waited >= askEvery || !heard && waited >= round && w.reachable(now) {
			w.asked = now
			probes = append(probes, Probe{Target: path.Target})
		}
	}
	return probes
}

// measure returns the sizes to try now. The first round checks what is known. If that no longer
// holds, a ladder of sizes follows, twice so that one lost packet does not narrow the path.
func (w *watch) measure(now time.Time) (sizes []int) {
	if w.MTU == 0 || now.Before(w.measureAt) {
		return nil
	}
	if w.rounds == 0 {
		w.rounds, w.largest, w.measureAt = 1, 0, now.Add(round)
		if w.narrow > 0 {
			return []int{w.MTU, w.narrow + ladderStep, w.narrow}
		}
		return []int{w.MTU}
	}
	confirmed := w.largest >= w.MTU || w.narrow > 0 && w.largest == w.narrow
	if confirmed || w.rounds > ladderRounds {
		w.rounds, w.measureAt = 0, now.Add(measureEvery)
		if w.largest > 0 {
			w.narrow = w.largest
		} else {
			w.measureAt = now.Add(askEvery)
		}
		if w.narrow >= w.MTU {
			w.narrow = 0
		}
		return nil
	}
	w.rounds, w.measureAt = w.rounds+1, now.Add(round)
	for size := ladderBottom; size < w.MTU; size += ladderStep {
		sizes = append(sizes, size)
		if size > ladderTop {
			size *= 2
		}
	}
	return append(sizes, w.MTU)
}

// Hear takes note of a received ping.
func (m *Monitor) Hear(now time.Time, packet Packet) {
	w := m.targets[packet.Addr]
	if w == nil || packet.Request {
		return
	}
	w.answered = now
	if packet.Size < ladderBottom {
		w.roundTrip = packet.RoundTrip
	}
	if packet.Size >= min(ladderBottom, w.MTU) {
		w.largest = max(w.largest, packet.Size)
	}
}

func (w *watch) reachable(now time.Time) bool {
	return now.Sub(w.answered) < failureThreshold || now.Sub(w.since) < failureThreshold
}

// Unreachable reports whether a peer has been silent for too long.
func (m *Monitor) Unreachable(now time.Time, peer string) bool {
	w := m.watches[peer]
	return w != nil && !w.reachable(now)
}

// Converged reports whether every peer has answered or has had its time to.
func (m *Monitor) Converged(now time.Time) bool {
	for _, w := range m.watches {
		if w.answered.IsZero() && w.reachable(now) {
			return false
		}
	}
	return true
}

// MTU returns the MTU of a peer's path if that is narrow, and else 0. It reports false for a
// peer that Step has not been given.
func (m *Monitor) MTU(peer string) (int, bool) {
	if w := m.watches[peer]; w != nil {
		return w.narrow, true
	}
	return 0, false
}

// RoundTrip returns how long a peer's last answer took, or 0.
func (m *Monitor) RoundTrip(peer string) time.Duration {
	if w := m.watches[peer]; w != nil {
		return w.roundTrip
	}
	return 0
}
