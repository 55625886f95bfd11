package reconcile

import (
	"context"
	"sync"

	"skerry/pkg/latest"
)

// InputFunc makes an Input of a function. It may return nil while there is nothing to watch.
type InputFunc func() <-chan struct{}

// Changed calls f.
func (f InputFunc) Changed() <-chan struct{} { return f() }

// Inbox is an Input that holds messages, none of which may be missed.
type Inbox[T any] struct {
	latest.Signal

	mu      sync.Mutex
	waiting []T
}

// Collect returns an inbox that takes messages until ctx ends.
func Collect[T any](ctx context.Context, messages <-chan T) *Inbox[T] {
	inbox := &Inbox[T]{}
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case message := <-messages:
				inbox.mu.Lock()
				inbox.waiting = append(inbox.waiting, message)
				inbox.mu.Unlock()
				inbox.Raise()
			}
		}
	}()
	return inbox
}

// Take empties the inbox, and returns what it held, oldest first.
func (i *Inbox[T]) Take() (messages []T) {
	i.mu.Lock()
	defer i.mu.Unlock()
	messages, i.waiting = i.waiting, nil
	return messages
}
