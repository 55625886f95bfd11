package health

import (
	"log/slog"
	"maps"
	"slices"
	"sync"
)

// Tracker holds a node's active problems and logs each when it appears and when it clears.
type Tracker struct {
	log *slog.Logger
	// forward, if set, is told of each change in place of the log.
	forward func(source string, problems []Problem)

	mu       sync.Mutex
	bySource map[string][]Problem
}

// NewTracker returns an empty tracker.
func NewTracker(log *slog.Logger) *Tracker {
	return &Tracker{log: log, bySource: map[string][]Problem{}}
}

// NewForwardingTracker returns a tracker that forwards its problems to another, in another process.
func NewForwardingTracker(forward func(source string, problems []Problem)) *Tracker {
	problems := NewTracker(slog.New(slog.DiscardHandler))
	problems.forward = forward
	return problems
}

// Set replaces all that source has reported. With no problems it clears them.
func (b *Tracker) Set(source string, problems ...Problem) {
	b.mu.Lock()
	defer b.mu.Unlock()
	before := b.bySource[source]
	if b.forward != nil && !slices.Equal(before, problems) {
		b.forward(source, problems)
	}
	for _, p := range problems {
		if !slices.Contains(before, p) {
			b.log.Warn(p.Error(), "code", p.Code)
		}
	}
	for _, old := range before {
		if !slices.ContainsFunc(problems, func(p Problem) bool { return p.Code == old.Code }) {
			b.log.Info("cleared: "+old.Cause, "code", old.Code)
		}
	}
	b.bySource[source] = slices.Clone(problems)
}

// Active returns the current problems, ordered by source.
func (b *Tracker) Active() []Problem {
	b.mu.Lock()
	defer b.mu.Unlock()
	var all []Problem
	for _, source := range slices.Sorted(maps.Keys(b.bySource)) {
		all = append(all, b.bySource[source]...)
	}
	return all
}
