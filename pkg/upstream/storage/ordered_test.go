package storage

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	kine "github.com/k3s-io/kine/pkg/server"
)

// lateCommit is a database in which revision 3 is visible before revision 2.
type lateCommit struct {
	kine.Backend
	visible atomic.Pointer[[]int64]
	poll    chan kine.EventBatch
}

func (db *lateCommit) newest() int64 { return slices.Max(*db.visible.Load()) }

func (db *lateCommit) Get(context.Context, string, int64, bool) (int64, *kine.KeyValue, error) {
	return db.newest(), nil, nil
}

func (db *lateCommit) List(_ context.Context, _, _ string, _, at int64, _ bool) (_ int64, entries []*kine.KeyValue, _ error) {
	for _, revision := range *db.visible.Load() {
		if at == 0 || revision <= at {
			entries = append(entries, &kine.KeyValue{ModRevision: revision})
		}
	}
	return db.newest(), entries, nil
}

func (db *lateCommit) ListStream(ctx context.Context, key, end string, limit, at int64, keysOnly bool) kine.ListResult {
	current, entries, _ := db.List(ctx, key, end, limit, at, keysOnly) // The fake never fails.
	stream := make(chan *kine.KeyValue, len(entries))
	for _, entry := range entries {
		stream <- entry
	}
	close(stream)
	return kine.ListResult{CurrentRevision: current, KVc: stream}
}

func (db *lateCommit) Watch(ctx context.Context, from int64) kine.WatchResult {
	first, batches := kine.EventBatch{CurrentRev: db.newest()}, make(chan kine.EventBatch, 1)
	for _, revision := range *db.visible.Load() {
		first.Events = append(first.Events, &kine.Event{KV: &kine.KeyValue{ModRevision: revision}})
	}
	batches <- first
	if from == 0 {
		db.poll = batches
	}
	context.AfterFunc(ctx, func() { close(batches) })
	return kine.WatchResult{CurrentRevision: first.CurrentRev, Eventc: batches}
}

func openWithAGap(t *testing.T) (*lateCommit, *ordered) {
	db := &lateCommit{}
	db.visible.Store(&[]int64{1})
	s, err := newOrdered(t.Context(), db)
	if err != nil {
		t.Fatal(err)
	}
	db.visible.Store(&[]int64{1, 3})
	return db, s
}

// readers return the revision that they were told they had reached, and how many writes they saw.
var readers = map[string]func(context.Context, kine.Backend) (int64, int){
	"list": func(ctx context.Context, db kine.Backend) (int64, int) {
		revision, entries, _ := db.List(ctx, "", "", 0, 0, false) // A failure shows as no writes.
		return revision, len(entries)
	},
	"list at a revision": func(ctx context.Context, db kine.Backend) (int64, int) {
		_, entries, _ := db.List(ctx, "", "", 0, 3, false) // A failure shows as no writes.
		return 3, len(entries)
	},
	"streamed list": func(ctx context.Context, db kine.Backend) (int64, int) {
		result := db.ListStream(ctx, "", "", 0, 0, false)
		return result.CurrentRevision, len(result.KVc)
	},
	"watch": func(ctx context.Context, db kine.Backend) (int64, int) {
		first := <-db.Watch(ctx, 2).Eventc
		return first.CurrentRev, len(first.Events)
	},
}

func TestAWriteThatCommitsLateIsNotMissed(t *testing.T) {
	const lateBy = 100 * time.Millisecond
	for name, read := range readers {
		synctest.Test(t, func(t *testing.T) {
			db, s := openWithAGap(t)
			start := time.Now()
			time.AfterFunc(lateBy, func() {
				db.visible.Store(&[]int64{1, 2, 3, 4})
				db.poll <- kine.EventBatch{CurrentRev: 3}
			})
			if revision, writes := read(t.Context(), s); revision < 3 || int64(writes) != revision || time.Since(start) != lateBy {
				t.Errorf("%s: %d writes up to revision %d, after %v", name, writes, revision, time.Since(start))
			}
		})
	}
}

func TestASilentPollFailsItsReadersSoThatTheyTryAgain(t *testing.T) {
	for name, read := range map[string]func(context.Context, kine.Backend) error{
		"list": func(ctx context.Context, db kine.Backend) error {
			_, _, err := db.List(ctx, "", "", 0, 0, false)
			return err
		},
		"streamed list": func(ctx context.Context, db kine.Backend) error {
			return <-db.ListStream(ctx, "", "", 0, 0, false).Errorc
		},
		"watch": func(ctx context.Context, db kine.Backend) error { return <-db.Watch(ctx, 2).Errorc },
	} {
		synctest.Test(t, func(t *testing.T) {
			_, s := openWithAGap(t)
			start := time.Now()
			if err := read(t.Context(), s); !errors.Is(err, ErrLagging) || time.Since(start) != commitTimeout {
				t.Errorf("%s: %v after %v", name, err, time.Since(start))
			}
		})
	}
}
