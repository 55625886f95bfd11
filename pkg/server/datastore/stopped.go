package datastore

import (
	"context"
	"fmt"
	"os"

	"skerry/pkg/config"
	"skerry/pkg/datadir"
	"skerry/pkg/upstream/storage"
)

// CheckSQLiteFile fails if a server that has had a cluster has no database. SQLite must not open such
// a file: it would make a new one, and delete the log of the old.
func CheckSQLiteFile(dir datadir.Dir) error {
	if info, err := os.Stat(dir.Server("db", SQLiteName)); (!HasSQLite(dir) || err == nil && info.Size() == 0) && HadCluster(dir) {
		return ErrEmpty
	}
	return nil
}

// ReadStopped opens the local datastore of a server that does not run.
func ReadStopped(ctx context.Context, dir datadir.Dir, use func(storage.Store) error) error {
	if HasEtcd(dir) {
		return storage.ReadStoppedEtcd(ctx, dir.Server("db", EtcdName), use)
	}
	if err := CheckSQLiteFile(dir); err != nil {
		return err
	}
	db, err := storage.OpenSQLite(ctx, dir.Server("db", SQLiteName))
	if err != nil {
		return err
	}
	defer db.Close()
	return use(db)
}

// Rebuild closes a SQLite database that has gone back in time, and replaces it with a copy whose
// revisions lie ahead of all that clients have seen. It returns the directory that keeps the original.
func Rebuild(ctx context.Context, dir datadir.Dir, db *storage.SQLite) (string, error) {
	draft, err := NewDraft(ctx, dir, config.SQLite, 0, func(visit func(storage.Entry) error) error {
		_, err := db.Each(ctx, "/", visit)
		return err
	})
	if db.Close(); err != nil {
		return "", fmt.Errorf("copy it: %w", err)
	}
	kept, err := SetAside(dir, SQLiteName)
	if err != nil {
		return kept, err
	}
	return kept, draft.Adopt()
}
