package storage

import (
	"context"
	"database/sql"
	"sync/atomic"
	"time"

	"github.com/k3s-io/kine/pkg/query"
	kine "github.com/k3s-io/kine/pkg/server"
)

const gatherFor = 5 * time.Millisecond

// gathering is a database whose watches are told of several writes at once while those queue up. Each
// telling costs a query, and wakes every watch.
type gathering struct {
	kine.Dialect
	writers *atomic.Int32
}

func (g gathering) QueryAfter(ctx context.Context, statement *query.Stmt, revision int64) (*sql.Rows, error) {
	if g.writers.Load() > 1 {
		time.Sleep(gatherFor)
	}
	return g.Dialect.QueryAfter(ctx, statement, revision)
}
