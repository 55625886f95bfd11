package health

import "time"

// Grace holds trouble back until it has lasted for a period, since most of it passes by itself.
type Grace struct {
	Period time.Duration

	since time.Time
}

// Over notes whether there is trouble now, and reports whether there has been without a break for the whole period.
func (g *Grace) Over(now time.Time, troubled bool) bool {
	if !troubled {
		g.since = time.Time{}
	} else if g.since.IsZero() {
		g.since = now
	}
	return troubled && g.Lasted(now) >= g.Period
}

// Troubled reports whether there was trouble at the last look.
func (g *Grace) Troubled() bool { return !g.since.IsZero() }

// Lasted returns for how long there has been trouble.
func (g *Grace) Lasted(now time.Time) time.Duration {
	if !g.Troubled() {
		return 0
	}
	return now.Sub(g.since)
}
