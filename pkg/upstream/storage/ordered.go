package storage

import (
	"cmp"
	"context"
	"time"

	kine "github.com/k3s-io/kine/pkg/server"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"skerry/pkg/latest"
	"skerry/pkg/lifecycle"
)

// commitTimeout is well past the second after which kine's poll gives up on a missing revision.
const commitTimeout = 5 * time.Second

// ErrLagging is gRPC's Unavailable, after which clients try again.
var ErrLagging = status.Error(codes.Unavailable, "the database's earlier writes have not all appeared within 5 s")

// ordered is a database whose lists and watches miss no write that commits late.
//
// PostgreSQL and MySQL number a write before they commit it, so revision 8 can be visible while 7 is not.
// kine's poll waits for such a gap, but its lists and the start of its watches do not. A cache that is
// filled at that moment would lack revision 7 for good.
type ordered struct {
	kine.Backend
	// committed is as far as the poll has come. No write up to it is still to appear.
	committed latest.Value[int64]
}

// newOrdered follows the poll until ctx ends.
func newOrdered(ctx context.Context, backend kine.Backend) (*ordered, error) {
	s := &ordered{Backend: backend}
	watch := backend.Watch(ctx, 0)
	// The poll has started by now, and says nothing of what came before.
	start, err := newestRevision(ctx, backend)
	if err != nil {
		return nil, err
	}
	s.committed.Set(start)
	go func() {
		// kine drops a watch that falls behind.
		for ; ; watch = backend.Watch(ctx, 0) {
			<-watch.Eventc // The first batch is not the poll's.
			for batch := range watch.Eventc {
				s.committed.Set(max(s.committed.Get(), batch.CurrentRev))
			}
			if !lifecycle.Sleep(ctx, sharedPollInterval) {
				return
			}
		}
	}()
	return s, nil
}

// awaitEarlierCommits waits until a revision can be read whole, and returns it. 0 is the newest.
func (s *ordered) awaitEarlierCommits(ctx context.Context, revision int64) (int64, error) {
	if revision > 0 && revision <= s.committed.Get() {
		return revision, nil
	}
	newest, err := newestRevision(ctx, s.Backend)
	if err != nil {
		return 0, err
	}
	revision = cmp.Or(revision, newest)
	limited, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	reached := func(floor int64) bool { return floor >= min(revision, newest) }
	if _, err := s.committed.Await(limited, reached); err != nil {
		return 0, cmp.Or(ctx.Err(), ErrLagging)
	}
	return revision, nil
}

func (s *ordered) List(ctx context.Context, key, end string, limit, revision int64, keysOnly bool) (int64, []*kine.KeyValue, error) {
	at, err := s.awaitEarlierCommits(ctx, revision)
	if err != nil {
		return 0, nil, err
	}
	current, entries, err := s.Backend.List(ctx, key, end, limit, at, keysOnly)
	if revision == 0 {
		current = at
	}
	return current, entries, err
}

func (s *ordered) ListStream(ctx context.Context, key, end string, limit, revision int64, keysOnly bool) kine.ListResult {
	at, err := s.awaitEarlierCommits(ctx, revision)
	if err != nil {
		entries, errs := failed[*kine.KeyValue](err)
		return kine.ListResult{KVc: entries, Errorc: errs}
	}
	result := s.Backend.ListStream(ctx, key, end, limit, at, keysOnly)
	if revision == 0 {
		result.CurrentRevision = at
	}
	return result
}

// Watch starts again while its first batch, which catches up with the database, has a gap.
func (s *ordered) Watch(ctx context.Context, revision int64) kine.WatchResult {
	for started := time.Now(); ; {
		attempt, cancel := context.WithCancel(ctx)
		after := max(s.committed.Get(), revision-1)
		watch := s.Backend.Watch(attempt, revision)
		first := <-watch.Eventc
		if revision == 0 || watch.CompactRevision != 0 || isWhole(first, after) {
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
		_, err := s.awaitEarlierCommits(ctx, first.CurrentRev)
		if err != nil || time.Since(started) >= commitTimeout {
			batches, errs := failed[kine.EventBatch](cmp.Or(err, ErrLagging))
			return kine.WatchResult{Eventc: batches, Errorc: errs}
		}
	}
}

// failed returns a stream that has ended with err.
func failed[T any](err error) (<-chan T, <-chan error) {
	items, errs := make(chan T), make(chan error, 1)
	errs <- err
	close(items)
	close(errs)
	return items, errs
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
