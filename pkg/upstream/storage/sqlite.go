package storage

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	modernc "modernc.org/sqlite"

	"github.com/k3s-io/kine/pkg/drivers/generic"
	"github.com/k3s-io/kine/pkg/drivers/sqlite"
	"github.com/k3s-io/kine/pkg/logstructured"
	"github.com/k3s-io/kine/pkg/logstructured/sqllog"
	kine "github.com/k3s-io/kine/pkg/server"
)

// FULL syncs each commit; kine's default, NORMAL, can lose acknowledged writes in a power cut.
const sqliteOptions = awaitLocks + "&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)&_txlock=immediate&_kine_disable_startup_vacuum"

// awaitLocks belongs in every connection's options, since a backup or a monitor may have the file open.
const awaitLocks = "_pragma=busy_timeout(30000)"

// SQLite is kine on a file.
type SQLite struct {
	Kine
	path    string
	dialect *generic.Generic
	// writer is held for each write. SQLite's own lock has no queue, so on a slow disk a stream of
	// writes would keep compaction out for good.
	writer chan struct{}
	// writers counts those who hold it or wait for it.
	writers atomic.Int32
	// history is held by those who read an old revision, against compaction.
	history sync.RWMutex
	damage  damage
	// seen is the file that path led to at the last write.
	seen    fs.FileInfo
	stop    context.CancelFunc
	stopped sync.WaitGroup
}

// OpenSQLite opens or creates the database at path. It stays open until ctx ends or Close. A damaged
// one is left as it is, with an error that is ErrDamaged.
func OpenSQLite(ctx context.Context, path string) (*SQLite, error) {
	if err := checkIntegrity(ctx, path); err != nil {
		return nil, err
	}
	s, err := openFile(ctx, path)
	if err != nil {
		return nil, err
	}
	_ = emptySpareIndexes(ctx, s.dialect.DB) // On a full disk they stay as they are.
	ctx, cancel := context.WithCancel(ctx)
	closeFile := s.stop
	s.stop = func() {
		cancel()
		closeFile()
	}
	if err := s.backend.Start(ctx); err != nil {
		s.Close()
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	return s, nil
}

// openFile makes the tables, and starts nothing that writes to them.
func openFile(ctx context.Context, path string) (*SQLite, error) {
	if err := createPrivate(path); err != nil {
		return nil, err
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	s := &SQLite{path: path, writer: make(chan struct{}, 1)}
	if s.seen, err = os.Stat(path); err != nil {
		return nil, err
	}
	ctx, s.stop = context.WithCancel(ctx)
	config := kineConfig((&url.URL{Path: path}).EscapedPath() + "?" + sqliteOptions)
	var dialect *generic.Generic
	if s.seen.Size() == 0 {
		err = setPageSize(ctx, path)
	}
	if err == nil {
		_, dialect, err = sqlite.NewVariant(ctx, &s.stopped, "sqlite3", config)
	}
	if err != nil {
		s.Close()
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	plain := dialect.DB
	db := sql.OpenDB(reusing{driver: plain.Driver(), source: "file://" + config.DataSourceName, damage: &s.damage})
	db.SetMaxIdleConns(config.ConnectionPoolConfig.MaxIdle)
	db.SetMaxOpenConns(config.ConnectionPoolConfig.MaxOpen)
	s.stopped.Go(func() {
		<-ctx.Done()
		_ = db.Close() // Every commit was synced when it was made.
	})
	plain.SetMaxIdleConns(-1)
	dialect.DB = db
	backend := logstructured.New(sqllog.New(gathering{dialect, &s.writers}, &s.stopped, config))
	s.backend, s.dialect = queued{Backend: backend, file: s}, dialect
	return s, nil
}

// setPageSize halves that of a new database. Each write logs a whole page of the table and of each index.
func setPageSize(ctx context.Context, path string) error {
	connector, err := modernc.NewConnector((&url.URL{Scheme: "file", Path: path, RawQuery: awaitLocks}).String())
	if err != nil {
		return err
	}
	db := sql.OpenDB(connector)
	_, err = db.ExecContext(ctx, "PRAGMA page_size=2048; PRAGMA journal_mode=WAL")
	return errors.Join(err, db.Close())
}

// createPrivate makes the database's file first, because SQLite gives its log the same mode.
func createPrivate(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	return file.Close()
}

// Close closes the database, and waits until that is done.
func (s *SQLite) Close() {
	s.stop()
	s.stopped.Wait()
}

// Each is Store's.
func (s *SQLite) Each(ctx context.Context, prefix string, visit func(Entry) error) (int64, error) {
	s.history.RLock()
	defer s.history.RUnlock()
	return s.Kine.Each(ctx, prefix, visit)
}

// inTurn runs write after those that came before it.
func (s *SQLite) inTurn(ctx context.Context, write func() error) error {
	s.writers.Add(1)
	defer s.writers.Add(-1)
	select {
	case s.writer <- struct{}{}:
		defer func() { <-s.writer }()
		if err := s.checkFile(ctx); err != nil {
			return err
		}
		return write()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// queued is a backend whose writes take turns.
type queued struct {
	kine.Backend
	file *SQLite
}

func (q queued) Create(ctx context.Context, key string, value []byte, lease int64) (revision int64, err error) {
	err = q.file.inTurn(ctx, func() (err error) {
		revision, err = q.Backend.Create(ctx, key, value, lease)
		return err
	})
	return revision, err
}

func (q queued) Update(ctx context.Context, key string, value []byte, from, lease int64) (revision int64, entry *kine.KeyValue, done bool, err error) {
	err = q.file.inTurn(ctx, func() (err error) {
		revision, entry, done, err = q.Backend.Update(ctx, key, value, from, lease)
		return err
	})
	return revision, entry, done, err
}

func (q queued) Delete(ctx context.Context, key string, from int64) (revision int64, entry *kine.KeyValue, done bool, err error) {
	err = q.file.inTurn(ctx, func() (err error) {
		revision, entry, done, err = q.Backend.Delete(ctx, key, from)
		return err
	})
	return revision, entry, done, err
}

// Compact replaces kine's, which ends the process when a commit fails, and hides other failures.
func (q queued) Compact(ctx context.Context, revision int64) (int64, error) {
	if err := q.file.compact(ctx, revision); err != nil {
		return 0, err
	}
	return q.CurrentRevision(ctx)
}

// BuildSQLite writes a new database at path that holds source's entries, from revision first on.
func BuildSQLite(ctx context.Context, path string, first int64, source Source) error {
	s, err := openFile(ctx, path)
	if err != nil {
		return err
	}
	defer s.Close()
	tx, err := s.dialect.DB.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // It fails after a commit.
	revision := first
	insert := func(entry Entry, previous int64) error {
		_, err := tx.ExecContext(ctx, `INSERT INTO kine(id, name, created, deleted, create_revision, prev_revision, lease, value)
			VALUES(?, ?, 1, 0, 0, ?, ?, ?)`, revision, entry.Key, previous, entry.TTL, entry.Value)
		revision++
		return err
	}
	// In this row kine keeps the revision up to which history is gone.
	if err := insert(Entry{Key: "compact_rev_key", Value: []byte{}}, first); err != nil {
		return err
	}
	if err := source(func(entry Entry) error { return insert(entry, 0) }); err != nil {
		return err
	}
	return errors.Join(tx.Commit(), s.emptyLog(ctx))
}
