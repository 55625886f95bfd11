package health

import (
	"log/slog"
	"maps"
	"slices"
	"sync"
)

// Board holds a node's standing problems and logs each when it appears and when it clears.
type Board struct {
	log *slog.Logger
	// forward, if set, is told of each change in place of the log.
	forward func(source string, problems []Problem)

	mu       sync.Mutex
	bySource map[string][]Problem
}

// NewBoard returns an empty board.
func NewBoard(log *slog.Logger) *Board {
	return &Board{log: log, bySource: map[string][]Problem{}}
}

// NewForwardingBoard returns a board whose problems are to stand on another, in another process.
func NewForwardingBoard(forward func(source string, problems []Problem)) *Board {
	board := NewBoard(slog.New(slog.DiscardHandler))
	board.forward = forward
	return board
}

// Set replaces all that source has reported. With no problems it clears them.
func (b *Board) Set(source string, problems ...Problem) {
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

// Standing returns the current problems, ordered by source.
func (b *Board) Standing() []Problem {
	b.mu.Lock()
	defer b.mu.Unlock()
	var all []Problem
	for _, source := range slices.Sorted(maps.Keys(b.bySource)) {
		all = append(all, b.bySource[source]...)
	}
	return all
}
