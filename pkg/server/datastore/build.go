package datastore

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"skerry/pkg/atomicfile"
	"skerry/pkg/config"
	"skerry/pkg/datadir"
	"skerry/pkg/upstream/storage"
)

// Draft is a complete local datastore that is not in use yet.
type Draft struct {
	dir  datadir.Dir
	name string
}

func (d Draft) directory() string { return d.dir.Server("db", "draft") }

// NewDraft builds a datastore from the entries that a cluster had at a revision.
func NewDraft(ctx context.Context, dir datadir.Dir, kind config.DatastoreKind, revision int64, source storage.Source) (Draft, error) {
	draft, build := Draft{dir: dir, name: SQLiteName}, storage.BuildSQLite
	if kind == config.EmbeddedEtcd {
		draft.name, build = EtcdName, storage.BuildEtcd
	}
	revision = max(revision, storage.MarkedRevision(dir.Server("db", SQLiteName)), etcdRevision(dir))
	err := errors.Join(os.RemoveAll(draft.directory()), os.MkdirAll(draft.directory(), 0o700))
	if err == nil {
		err = build(ctx, filepath.Join(draft.directory(), draft.name), storage.RevisionAfter(revision, time.Now()), source)
	}
	if err != nil {
		return draft, errors.Join(err, os.RemoveAll(draft.directory()))
	}
	return draft, nil
}

// Adopt puts the draft in its place, which must be free.
func (d Draft) Adopt() error {
	if err := os.Rename(filepath.Join(d.directory(), d.name), d.dir.Server("db", d.name)); err != nil {
		return err
	}
	return errors.Join(atomicfile.SyncDir(d.dir.Server("db")), os.RemoveAll(d.directory()))
}
