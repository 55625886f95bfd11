package etcd

import (
	"context"
	"errors"

	"skerry/pkg/config"
	"skerry/pkg/datadir"
	"skerry/pkg/health"
	"skerry/pkg/server/datastore"
	"skerry/pkg/upstream/storage"
)

// Reset makes a stopped server's member the only one, and returns what to tell the user. The member is copied to
// later revisions, because it may be behind those that clients have seen.
func Reset(ctx context.Context, dir datadir.Dir) ([]string, error) {
	h, lines := homeOf(dir), []string{"This server is now the only member of embedded etcd."}
	stopped, err := storage.InspectEtcd(h.path())
	damage, damaged := errors.AsType[storage.Damage](err)
	const remedy = "reset another server, or run `skerry snapshot restore`"
	switch {
	case err != nil && !damaged:
		return nil, err
	case stopped.Empty() && datastore.HasEtcd(dir) && damaged:
		return nil, health.New("nothing-to-reset", "%v", damage).Fix(remedy)
	case stopped.Empty():
		return nil, health.New("nothing-to-reset", "this server has no member of embedded etcd").
			Fix("to go back to a snapshot, run `skerry snapshot restore`")
	case h.marked(removedFile):
		return nil, health.New("member-removed", "this server was removed from its cluster, so its data is out of date").
			Fix(remedy)
	case damaged:
		lines = append(lines, damage.Error()+", so the last writes may be missing.")
	}
	var draft datastore.Draft
	if err := storage.ReadStoppedEtcd(ctx, h.path(), func(old storage.Store) (err error) {
		draft, err = draftFrom(ctx, dir, old)
		return err
	}); err != nil {
		return nil, health.New("reset-failed", "cannot copy the member's data: %v", err).
			Fix("make room for two copies in %s; the member is as it was", dir.Server("db"))
	}
	kept, err := datastore.SetAside(dir, datastore.EtcdName)
	if err == nil {
		err = draft.Adopt()
	}
	if err != nil {
		return nil, err
	}
	return append(lines, "Its files from before are kept in "+kept+"."), found(dir)
}

// draftFrom copies a cluster, without its servers, into a new member at later revisions.
func draftFrom(ctx context.Context, dir datadir.Dir, old storage.Store) (datastore.Draft, error) {
	revision, err := old.Each(ctx, "/skerry/", func(storage.Entry) error { return nil })
	if err != nil {
		return datastore.Draft{}, err
	}
	return datastore.NewDraft(ctx, dir, config.EmbeddedEtcd, revision, func(visit func(storage.Entry) error) error {
		_, err := old.Each(ctx, "/", func(entry storage.Entry) error {
			if entry.Key == datastore.ServersKey {
				return nil
			}
			return visit(entry)
		})
		return err
	})
}
