// Package reconcile runs a pass over some inputs: at the start, whenever one changes, now and then without a
// change, and again after a failure. Work on single objects by their keys uses client-go's workqueue instead.
package reconcile

import (
	"context"
	"reflect"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"skerry/pkg/lifecycle"
)

// Input is something that a pass reads.
type Input interface {
	// Changed returns a channel that is closed at the next change.
	Changed() <-chan struct{}
}

// Pass brings something in line with the inputs. changed is false if only time has gone by since the last pass.
type Pass func(ctx context.Context, changed bool) Next

// Next says when a pass wants another. A change or a resync may bring that sooner.
type Next struct {
	after         time.Duration
	timed, failed bool
}

// Done asks for no other pass.
var Done = Next{}

// After asks for another pass in d.
func After(d time.Duration) Next { return Next{after: d, timed: true} }

// RetryIf asks for another pass after the loop's backoff, if this one has failed.
func RetryIf(failed bool) Next { return Next{failed: failed} }

// Loop says when passes run.
type Loop struct {
	Inputs []Input
	// Resync, unless it is zero, is the time between two passes that no change has asked for. Changes do not put them off.
	Resync time.Duration
	// Debounce lets a burst of changes go by before the pass that follows them.
	Debounce time.Duration
	// Retry spaces the passes that follow failures. It starts over with a success or a change.
	Retry wait.Backoff
}

// Run runs passes on the caller's goroutine, until ctx ends. No change is missed, though several may share a pass.
func (l Loop) Run(ctx context.Context, pass Pass) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	const ended, elapsed, firstInput = 0, 1, 2
	cases := make([]reflect.SelectCase, firstInput+len(l.Inputs))
	cases[ended], cases[elapsed] = receive(ctx.Done()), receive(timer.C)

	retry := l.Retry
	var resync time.Time
	for changed := true; ctx.Err() == nil; {
		// Before the pass reads the inputs, so that a change during it brings another.
		for i := 0; changed && i < len(l.Inputs); i++ {
			cases[firstInput+i] = receive(l.Inputs[i].Changed())
		}
		isResync := !time.Now().Before(resync)
		next := pass(ctx, changed)
		if changed || !next.failed {
			retry = l.Retry
		}
		if next.failed {
			next = After(retry.Step())
		}
		if isResync {
			resync = time.Now().Add(l.Resync)
		}
		if left := time.Until(resync); l.Resync > 0 && (!next.timed || left < next.after) {
			next = After(left)
		}
		if timer.Stop(); next.timed {
			timer.Reset(next.after)
		}
		woken, _, _ := reflect.Select(cases)
		if changed = woken >= firstInput; changed && l.Debounce > 0 {
			lifecycle.Sleep(ctx, l.Debounce)
		}
	}
}

func receive[T any](channel <-chan T) reflect.SelectCase {
	return reflect.SelectCase{Dir: reflect.SelectRecv, Chan: reflect.ValueOf(channel)}
}
