package storage

import (
	"context"
	"time"

	kine "github.com/k3s-io/kine/pkg/server"

	"skerry/pkg/latest"
)

// settleLimit is well past the second after which kine's poll gives up on a missing revision.
const settleLimit = 5 * time.Second

// settling is a database whose lists and watches miss no write that commits late.
//
// PostgreSQL and MySQL number a write before they commit it, so revision 8 can be visible while 7 is not.
// kine's poll waits for such a gap, but its lists and the start of its watches do not. A cache that is
// filled at that moment would lack revision 7 for good.
type settling struct {
	kine.Backend
	// settled is as far as the poll has come. No write up to it is still to appear.
	settled latest.Value[int64]
}

// newSettling follows the poll until ctx ends.
func newSettling(ctx context.Context, backend kine.Backend) (*settling, error) {
	s := &settling{Backend: backend}
	watch := backend.Watch(ctx, 0)
	// The poll has started by now, and says nothing of what came before.
	start, err := newestRevision(ctx, backend)
	if err != nil {
		return nil, err
	}
	s.settled.Set(start)
	go func() {
		// kine drops a watch that falls behind.
		for ; ; watch = backend.Watch(ctx, 0) {
			<-watch.Eventc // The first batch is not the poll's.
			for batch := range watch.Eventc {
				s.settled.Set(max(s.settled.Get(), batch.CurrentRev))
			}
			select {
			case <-ctx.Done():
				return
			case <-time.After(sharedPollInterval):
			}
		}
	}()
	return s, nil
}

// settle waits until a revision can be read whole, and returns it. 0 is the newest.
func (s *settling) settle(ctx context.Context, revision int64) (int64, error) {
	if revision > 0 && revision <= s.settled.Get() {
		return revision, nil
	}
	newest, err := newestRevision(ctx, s.Backend)
	if err != nil {
		return 0, err
	}
	if revision == 0 {
		revision = newest
	}
	limited, cancel := context.WithTimeout(ctx, settleLimit)
	defer cancel()
	reached := func(settled int64) bool { return settled >= min(revision, newest) }
	_, _ = s.settled.Await(limited, reached) // Past the limit, the reader goes on with what is there.
	return revision, ctx.Err()
}

func (s *settling) List(ctx context.Context, key, end string, limit, revision int64, keysOnly bool) (int64, []*kine.KeyValue, error) {
	at, err := s.settle(ctx, revision)
	if err != nil {
		return 0, nil, err
	}
	current, entries, err := s.Backend.List(ctx, key, end, limit, at, keysOnly)
	if revision == 0 {
		current = at
	}
	return current, entries, err
}

func (s *settling) ListStream(ctx context.Context, key, end string, limit, revision int64, keysOnly bool) kine.ListResult {
	at, err := s.settle(ctx, revision)
	if err != nil {
		entries, errs := make(chan *kine.KeyValue), make(chan error, 1)
		errs <- err
		close(entries)
		close(errs)
		return kine.ListResult{KVc: entries, Errorc: errs}
	}
	result := s.Backend.ListStream(ctx, key, end, limit, at, keysOnly)
	if revision == 0 {
		result.CurrentRevision = at
	}
	return result
}

// Watch starts again while its first batch, which catches up with the database, has a gap.
func (s *settling) Watch(ctx context.Context, revision int64) kine.WatchResult {
	for started := time.Now(); ; {
		attempt, cancel := context.WithCancel(ctx)
		after := max(s.settled.Get(), revision-1)
		watch := s.Backend.Watch(attempt, revision)
		first := <-watch.Eventc
		if revision == 0 || watch.CompactRevision != 0 || isWhole(first, after) || time.Since(started) >= settleLimit {
			batches := make(chan kine.EventBatch, max(1, cap(watch.Eventc)))
			batches <- first
			go func(rest <-chan kine.EventBatch) {
				defer cancel()
				forward(attempt, rest, batches)
			}(watch.Eventc)
			watch.Eventc = batches
			return watch
		}
		cancel()
		_, _ = s.settle(ctx, first.CurrentRev) // The next attempt reports what is wrong.
	}
}

// isWhole reports whether a batch has every revision that follows after.
func isWhole(batch kine.EventBatch, after int64) bool {
	return int64(len(batch.After(after).Events)) >= batch.CurrentRev-after
}

func forward(ctx context.Context, from <-chan kine.EventBatch, to chan<- kine.EventBatch) {
	defer close(to)
	for batch := range from {
		select {
		case to <- batch:
		case <-ctx.Done():
			return
		}
	}
}
