package server

import (
	"context"
	"errors"
	"log/slog"

	"skerry/pkg/config"
	"skerry/pkg/datadir"
	"skerry/pkg/datadir/guard"
	"skerry/pkg/health"
	"skerry/pkg/logging"
	"skerry/pkg/pki"
	"skerry/pkg/server/datastore"
	"skerry/pkg/server/snapshot"
	"skerry/pkg/upstream/storage"
	"skerry/pkg/version"
)

// snapshotBeforeUpgrade saves a stopped server's cluster as the version that last served it left it.
// A datastore that cannot be read is left to the start, which heals it or says how.
func snapshotBeforeUpgrade(ctx context.Context, cfg config.Config, served string, log *slog.Logger) error {
	archive := Archive(cfg)
	if archive.Settings.Disabled || !datastore.KindOf(cfg).Local() {
		return nil
	}
	var saved snapshot.Info
	err := datastore.ReadStopped(ctx, archive.Dir, func(store storage.Store) (err error) {
		saved, err = archive.SaveLocally(ctx, store, snapshot.BeforeUpgrade, served)
		return err
	})
	if problem, unwritable := health.As(err); unwritable {
		return problem.Fix("an upgrade begins with one, so make room there or choose another etcd-snapshot-dir")
	} else if err != nil {
		log.Warn("no snapshot is taken before the upgrade, since the datastore cannot be read: " + err.Error())
		return ctx.Err()
	}
	log.Info("this version is new here: the cluster is saved in " + saved.Location)
	archive.Settings.S3.Enabled = false // A start must not wait for the network.
	if _, err := archive.Prune(ctx, snapshot.BeforeUpgrade); err != nil {
		log.Warn("cannot prune the snapshots of earlier upgrades: " + err.Error())
	}
	return nil
}

// KeepLastSnapshot saves a stopped server's cluster, with its token in a file beside it, and returns the
// snapshot's path. That is "" for an agent, an external datastore and a server that never had a cluster.
func KeepLastSnapshot(ctx context.Context, cfg config.Config) (string, error) {
	archive := Archive(cfg)
	dir := archive.Dir
	lock, err := datadir.Inspect(dir)
	if err != nil {
		return "", err
	}
	defer lock.Release()
	for _, token := range datastore.SavedTokens(dir) {
		if token.CAHash != "" {
			err = errors.Join(err, datastore.RetireToken(dir, token))
		}
	}
	if err != nil || !datastore.HasEtcd(dir) && !datastore.HasSQLite(dir) {
		return "", err
	}
	logging.QuietLibraries()
	var saved snapshot.Info
	err = datastore.ReadStopped(ctx, dir, func(store storage.Store) error {
		encrypted, _, err := store.Get(ctx, datastore.CABundleKey)
		if err != nil || encrypted == nil && !datastore.HadCluster(dir) {
			return err
		} else if encrypted == nil {
			return datastore.ErrEmpty
		}
		_, token, err := datastore.Decrypt(encrypted, pki.Token{}, dir)
		if err != nil {
			return err
		}
		served := guard.Data{Dir: dir, Version: version.Build()}.LastServed()
		if saved, err = archive.SaveLocally(ctx, store, snapshot.Last, served); err != nil {
			return err
		}
		return errors.Join(datastore.WriteToken(saved.Location+snapshot.TokenSuffix, token.Full()), datastore.RetireToken(dir, token))
	})
	if err != nil {
		return "", err
	}
	return saved.Location, nil
}
