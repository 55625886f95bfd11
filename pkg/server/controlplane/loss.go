package controlplane

import (
	"context"
	"errors"
	"fmt"

	"skerry/pkg/health"
	"skerry/pkg/server/datastore"
	"skerry/pkg/server/snapshot"
	"skerry/pkg/upstream/storage"
)

// archive returns the server's snapshots. None of an external datastore is taken unasked.
func (s Spec) archive() snapshot.Archive {
	archive := snapshot.Archive{Dir: s.Dir, Server: s.Node, Settings: s.Control.Snapshots}
	archive.Settings.Disabled = archive.Settings.Disabled || !s.Datastore.Local()
	return archive
}

func (s Spec) sqlitePath() string { return s.Dir.Server("db", datastore.SQLiteName) }

// explainLoss turns the error of a damaged or emptied datastore into a permanent error that leads to the snapshots.
func (s Spec) explainLoss(err error) error {
	const empty = "this server has had a cluster, but its datastore, %s, holds none"
	switch {
	case errors.Is(err, storage.ErrDamaged):
		return s.archive().Lost(fmt.Sprintf("the database %s takes no more writes: it is %v", s.sqlitePath(), err))
	case !errors.Is(err, datastore.ErrEmpty):
		return err
	case !s.Datastore.Local():
		return health.New(snapshot.DatastoreLost, empty, s.Datastore).
			Fix("check datastore-endpoint, or restore that database with its own tools; %s", s.archive().StartAnew())
	case s.Datastore.Shared():
		return s.archive().Lost(fmt.Sprintf(empty, s.Dir.Server("db", datastore.EtcdName)))
	}
	return s.archive().Lost(fmt.Sprintf(empty, s.sqlitePath()))
}

// openSQLite goes on with a database that is whole but has lost its last writes, and says so.
func (s Spec) openSQLite(ctx context.Context, problems *health.Tracker) (*storage.SQLite, error) {
	db, err := storage.OpenSQLite(ctx, s.sqlitePath())
	if err != nil {
		return nil, err
	}
	lost, lostErr := db.LostWrites(ctx)
	encrypted, _, err := db.Get(ctx, datastore.CABundleKey)
	if err := errors.Join(lostErr, err); err != nil || lost == 0 || encrypted == nil {
		return db, err
	}
	kept, err := datastore.Rebuild(ctx, s.Dir, db)
	if err != nil {
		return nil, fmt.Errorf("it has lost its last writes: %w", err)
	}
	problems.Set("lost writes", health.New("datastore-went-back",
		"the database %s had lost its last writes, because its log was damaged or an older copy took its place", s.sqlitePath()).
		Fix("repeat your last changes, or restore a newer snapshot; the files are kept in %s, and a restart clears this", kept))
	return storage.OpenSQLite(ctx, s.sqlitePath())
}
