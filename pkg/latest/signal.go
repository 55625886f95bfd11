package latest

import "sync"

// Signal tells any number of readers that something has happened. Its zero value is ready to use.
type Signal struct {
	mu     sync.Mutex
	raised chan struct{}
}

// Changed returns a channel that the next Raise closes.
func (s *Signal) Changed() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.raised == nil {
		s.raised = make(chan struct{})
	}
	return s.raised
}

// Raise wakes the readers, and never blocks.
func (s *Signal) Raise() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.raised != nil {
		close(s.raised)
		s.raised = nil
	}
}
