package storage

import (
	"context"
	"database/sql"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/k3s-io/kine/pkg/query"
	kine "github.com/k3s-io/kine/pkg/server"
)

// timedQueries notes when it was last asked.
type timedQueries struct {
	kine.Dialect
	asked time.Time
}

func (q *timedQueries) QueryAfter(context.Context, *query.Stmt, int64) (*sql.Rows, error) {
	q.asked = time.Now()
	return nil, sql.ErrNoRows
}

func TestWatchesWaitOnlyWhileWritesQueueUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for writers, want := range []time.Duration{0, 0, gatherFor, gatherFor} {
			database := &timedQueries{}
			g := gathering{Dialect: database, writers: new(atomic.Int32)}
			g.writers.Store(int32(writers))
			start := time.Now()
			_, _ = g.QueryAfter(t.Context(), nil, 0) // Only the wait before it is looked at.
			if waited := database.asked.Sub(start); waited != want {
				t.Errorf("with %d writers, a watch waited %v, want %v", writers, waited, want)
			}
		}
	})
}
