package upstream

import (
	"context"
	"fmt"
	"math"
	"net"
	"net/url"
	"sync"
	"time"

	"github.com/k3s-io/kine/pkg/drivers"
	"github.com/k3s-io/kine/pkg/drivers/generic"
	"github.com/k3s-io/kine/pkg/drivers/sqlite"
	kine "github.com/k3s-io/kine/pkg/server"
	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"
)

const (
	// FULL syncs each commit; kine's default, NORMAL, can lose acknowledged writes in a power cut.
	sqliteOptions = "_journal_mode=WAL&_synchronous=FULL&_busy_timeout=30000&_txlock=immediate&_kine_disable_startup_vacuum"
	// The apiserver picks the etcd features that it uses by this version.
	emulatedEtcd     = "3.6.11"
	progressInterval = 5 * time.Second
	maxRequestBytes  = 2 << 20
)

// SQLite is kine on a SQLite file, which it presents as etcd.
type SQLite struct {
	backend kine.Backend
}

// OpenSQLite opens or creates the database at path. It stays open until ctx ends.
func OpenSQLite(ctx context.Context, path string) (*SQLite, error) {
	_, backend, err := sqlite.New(ctx, &sync.WaitGroup{}, &drivers.Config{
		DataSourceName:       (&url.URL{Path: path}).EscapedPath() + "?" + sqliteOptions,
		ConnectionPoolConfig: generic.ConnectionPoolConfig{MaxIdle: 4, MaxOpen: 16},
		// No interval: the apiserver asks for compactions.
		CompactTimeout:   30 * time.Second,
		CompactMinRetain: 1000,
		CompactBatchSize: 1000,
		PollInterval:     time.Second,
		PollBatchSize:    500,
	})
	if err == nil {
		err = backend.Start(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	return &SQLite{backend: backend}, nil
}

// Serve answers etcd's protocol on listener until that is closed.
func (s *SQLite) Serve(listener net.Listener) error {
	server := grpc.NewServer(
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
		grpc.MaxRecvMsgSize(maxRequestBytes),
		grpc.MaxSendMsgSize(math.MaxInt32),
	)
	kine.New(s.backend, "unix", progressInterval, emulatedEtcd).Register(server)
	return server.Serve(listener)
}

// Get returns a key's value and revision. The revision of a missing key is 0.
func (s *SQLite) Get(ctx context.Context, key string) ([]byte, int64, error) {
	_, entry, err := s.backend.Get(ctx, key, 0, false)
	if err != nil || entry == nil {
		return nil, 0, err
	}
	return entry.Value, entry.ModRevision, nil
}

// Put writes a key if it is still at the revision that Get returned.
func (s *SQLite) Put(ctx context.Context, key string, value []byte, revision int64) error {
	if revision == 0 {
		_, err := s.backend.Create(ctx, key, value, 0)
		return err
	}
	_, _, updated, err := s.backend.Update(ctx, key, value, revision, 0)
	if err == nil && !updated {
		return fmt.Errorf("%s was changed by another writer", key)
	}
	return err
}
