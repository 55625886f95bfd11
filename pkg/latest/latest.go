// Package latest shares a value that changes over time. Readers see the newest value and are
// told when it changes; they may miss values in between, which suits a reconciler.
package latest

import (
	"context"
	"reflect"
	"sync"
)

// Value holds the newest T. The zero Value is ready to use and holds the zero T. A stored value
// is shared with every reader, so nobody may modify it.
type Value[T any] struct {
	mu      sync.Mutex
	value   T
	changed Signal
}

// Of returns a Value that holds initial.
func Of[T any](initial T) *Value[T] {
	return &Value[T]{value: initial}
}

// Get returns the current value.
func (v *Value[T]) Get() T {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.value
}

// Changed returns a channel that is closed when the value is next replaced.
func (v *Value[T]) Changed() <-chan struct{} { return v.changed.Changed() }

// Watch returns the current value and a channel that is closed when it is replaced.
func (v *Value[T]) Watch() (T, <-chan struct{}) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.value, v.Changed()
}

// Set stores value and wakes the readers, unless it is deeply equal to the current one.
func (v *Value[T]) Set(value T) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if reflect.DeepEqual(v.value, value) {
		return
	}
	v.value = value
	v.changed.Raise()
}

// Await blocks until the value satisfies wanted, and returns it.
func (v *Value[T]) Await(ctx context.Context, wanted func(T) bool) (T, error) {
	for {
		value, changed := v.Watch()
		if wanted(value) {
			return value, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return value, ctx.Err()
		}
	}
}

// While returns a context that also ends when the value no longer satisfies holds.
func (v *Value[T]) While(ctx context.Context, holds func(T) bool) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		_, _ = v.Await(ctx, func(value T) bool { return !holds(value) }) // It fails only when ctx has ended.
	}()
	return ctx, cancel
}
