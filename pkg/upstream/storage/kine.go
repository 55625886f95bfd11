package storage

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"time"

	"github.com/k3s-io/kine/pkg/drivers"
	"github.com/k3s-io/kine/pkg/drivers/generic"
	kine "github.com/k3s-io/kine/pkg/server"
	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"
)

const (
	// The apiserver picks the etcd features that it uses by this version.
	emulatedEtcd = "3.6.11"
	// Each kind's watch is told the revision this often, unasked. The apiserver asks whenever it needs to know.
	progressInterval = 30 * time.Second
	maxRequestBytes  = 2 << 20
	keptRevisions    = 1000
	compactionBatch  = 1000
)

// Kine is a SQL database that is presented as etcd.
type Kine struct {
	backend kine.Backend
}

func kineConfig(source string) *drivers.Config {
	return &drivers.Config{
		DataSourceName:       source,
		ConnectionPoolConfig: generic.ConnectionPoolConfig{MaxIdle: 4, MaxOpen: 16},
		// No interval: the apiserver asks for compactions.
		CompactTimeout:   30 * time.Second,
		CompactMinRetain: keptRevisions,
		CompactBatchSize: compactionBatch,
		PollInterval:     time.Second,
		PollBatchSize:    500,
	}
}

// Serve answers etcd's protocol on listener until that is closed.
func (k *Kine) Serve(listener net.Listener) error {
	server := grpc.NewServer(
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
		grpc.MaxRecvMsgSize(maxRequestBytes),
		grpc.MaxSendMsgSize(math.MaxInt32),
	)
	kine.New(k.backend, "unix", progressInterval, emulatedEtcd).Register(server)
	return server.Serve(listener)
}

// Get is Store's.
func (k *Kine) Get(ctx context.Context, key string) ([]byte, int64, error) {
	_, entry, err := k.backend.Get(ctx, key, 0, false)
	if err != nil || entry == nil {
		return nil, 0, err
	}
	return entry.Value, entry.ModRevision, nil
}

// Put is Store's.
func (k *Kine) Put(ctx context.Context, key string, value []byte, revision int64) (err error) {
	written := true
	if revision == 0 {
		_, err = k.backend.Create(ctx, key, value, 0)
	} else {
		_, _, written, err = k.backend.Update(ctx, key, value, revision, 0)
	}
	if errors.Is(err, kine.ErrKeyExists) || err == nil && !written {
		return fmt.Errorf("%s was %w", key, ErrConflict)
	}
	return err
}

// newestRevision asks the database, which also wakes kine's poll.
func newestRevision(ctx context.Context, backend kine.Backend) (int64, error) {
	revision, _, err := backend.Get(ctx, kine.HealthKey, 0, true)
	return revision, err
}

// Each is Store's.
func (k *Kine) Each(ctx context.Context, prefix string, visit func(Entry) error) (int64, error) {
	revision, err := newestRevision(ctx, k.backend)
	if err != nil {
		return 0, err
	}
	end := prefixEnd(prefix)
	// A page starts with the last key of the one before: not every database takes the byte that follows it.
	for last := prefix; ; {
		_, page, err := k.backend.List(ctx, last, end, pageSize, revision, false)
		if err != nil {
			return 0, err
		}
		start := last
		for _, entry := range page {
			if last = entry.Key; entry.Key == start || entry.Key == kine.HealthKey {
				continue
			}
			if err := visit(Entry{Key: entry.Key, Value: entry.Value, TTL: entry.Lease}); err != nil {
				return 0, err
			}
		}
		if last == start {
			// kine takes a query that broke off for one that found no more, so the end is checked.
			return revision, k.checkEnd(ctx, last, end, revision, len(page))
		}
	}
}

func (k *Kine) checkEnd(ctx context.Context, last, end string, revision int64, listed int) error {
	_, count, err := k.backend.Count(ctx, last, end, revision)
	if err == nil && count != int64(listed) {
		return fmt.Errorf("the listing broke off before its last %d keys", count-int64(listed))
	}
	return err
}
