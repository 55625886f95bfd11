package snapshot

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"skerry/pkg/agent/lastrun"
	"skerry/pkg/atomicfile"
	"skerry/pkg/config"
	"skerry/pkg/datadir"
	"skerry/pkg/datadir/guard"
	"skerry/pkg/health"
	"skerry/pkg/localpath"
	"skerry/pkg/pki"
	"skerry/pkg/server/datastore"
	"skerry/pkg/server/join"
	"skerry/pkg/upgrade"
	"skerry/pkg/upstream/storage"
	"skerry/pkg/version"
)

// Target is the server that a snapshot is restored to, as it is configured.
type Target struct {
	Kind   config.DatastoreKind
	Token  pki.Token
	Config config.Config
	// CheckStored fails for a value that this release cannot read. SkipUnreadable leaves those out.
	CheckStored    func(value []byte) error
	SkipUnreadable bool
}

// Restored tells of a finished restore.
type Restored struct {
	Taken time.Time
	// Kept is the directory with what was replaced, or "".
	Kept string
	// Notes are lines for the user, on the volumes, the token and the settings.
	Notes []string
}

// Restore replaces a stopped server's datastore with a snapshot: a file, or a name in the archive.
// Nothing is changed until all of the snapshot has been read, and a token has opened it.
func (a Archive) Restore(ctx context.Context, name string, to Target) (Restored, error) {
	lock, err := datadir.Inspect(a.Dir)
	if problem, _ := health.As(err); problem.Code == datadir.InUse {
		return Restored{}, problem.Fix("stop it first, and stop every other server of the cluster too")
	} else if err != nil {
		return Restored{}, err
	}
	defer lock.Release()
	file, path, err := a.open(ctx, name)
	if err != nil {
		return Restored{}, err
	}
	defer func() { _ = file.Close() }() // It is only read.
	damaged := func(err error) error {
		return health.New("snapshot-damaged", "the snapshot %s is damaged: %v", name, err).Fix("restore another; nothing was changed")
	}
	c, err := identify(file)
	if err != nil {
		return Restored{}, damaged(err)
	}
	opened, err := a.unlock(ctx, c, path, to.Token)
	if err != nil {
		return Restored{}, err
	}
	var volumes localpath.Inventory
	strange := unreadable{check: to.CheckStored, keys: map[string]bool{}}
	if c, err = reread(file, opened, func(entry storage.Entry) error {
		_ = volumes.Add(entry.Key, entry.Value) // Its report counts what it could not read.
		strange.note(entry)
		return nil
	}); err != nil {
		return Restored{}, damaged(err)
	}
	if err := guard.CheckStep(servedBy(c), version.Build()); err != nil {
		return Restored{}, err
	}
	if err := strange.problem(c); err != nil && !to.SkipUnreadable {
		return Restored{}, err
	}
	if err := lock.Create(); err != nil {
		return Restored{}, err
	}
	if slices.Contains(to.Config.Control.ClusterKeys, "default-local-storage-path") {
		volumes.Root = to.Config.Cluster.LocalStoragePath
	}
	var settings config.Restored
	// One that was taken before the first start had ended has none.
	if cluster := new(config.Cluster); json.Unmarshal(c.settings, cluster) == nil {
		settings = to.Config.Restoring(*cluster)
	}
	restored, err := a.write(ctx, source{file, c, opened, strange.keys}, settings, to)
	for _, name := range strange.names {
		restored.Notes = append(restored.Notes, "Left out: "+name+".")
	}
	restored.Notes = append(volumes.Report(a.Server, a.Dir), restored.Notes...)
	return restored, err
}

// source is a snapshot that has been read through, and the keys to leave out of it.
type source struct {
	file io.ReadSeeker
	contents
	opened  unlocked
	skipped map[string]bool
}

// write keeps out whom the cluster has shut out since the snapshot.
func (a Archive) write(ctx context.Context, from source, settings config.Restored, to Target) (Restored, error) {
	c := from.contents
	kept, err := datastore.KeptTrust(a.Dir, from.opened.bundle)
	if err != nil {
		return Restored{}, err
	}
	now, rotated := from.opened.withLaterCAs(kept)
	removed := mergeRemovals(c.removed, kept.Removed)
	restored := Restored{Taken: c.Taken, Notes: a.notes(now, to.Token, settings)}
	if rotated {
		restored.Notes = append(restored.Notes, "The CAs have been replaced since the snapshot. The cluster keeps the new ones, and their token.")
	}
	if len(removed.later) > 0 {
		restored.Notes = append(restored.Notes, "Removed since the snapshot, and still shut out: "+health.List(removed.later)+".")
	}
	encrypted, err := now.bundle.Encrypt(now.token.Password)
	if err != nil {
		return restored, err
	}
	entries := a.entries(from, encrypted, removed)
	adopt := func() (err error) {
		restored.Kept, err = a.adopt(c, now, settings)
		return err
	}
	if to.Kind.Local() {
		err = a.replace(ctx, to.Kind, c, entries, adopt)
	} else {
		err = fill(ctx, to, c, entries, adopt)
	}
	return restored, err
}

// notes tell what the restore adds to the server's configuration, and what in that does not suit the cluster.
func (a Archive) notes(opened unlocked, token pki.Token, settings config.Restored) (lines []string) {
	if !opened.accepts(token) {
		lines = append(lines, "The configured token is not this cluster's. Remove it, and the one in "+a.Dir.Server("token")+" is used.")
	}
	if len(settings.Keys) > 0 {
		lines = append(lines, "The configuration lacks these keys of the cluster's, so they are now in "+
			lastrun.SettingsFile(a.Dir)+": "+strings.Join(settings.Keys, ", ")+".")
	}
	if problem, differ := health.As(settings.Conflict); differ {
		lines = append(lines, "This configuration is not the one that the snapshot was taken with: "+problem.Cause+
			". Change it before the start, or the cluster takes these values.")
	}
	return lines
}

func (a Archive) saveSettings(settings config.Restored) error {
	if len(settings.Keys) == 0 {
		return os.RemoveAll(lastrun.SettingsFile(a.Dir))
	}
	return atomicfile.Write(lastrun.SettingsFile(a.Dir), []byte(settings.File), 0o644)
}

func reread(file io.ReadSeeker, opened unlocked, visit func(storage.Entry) error) (contents, error) {
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return contents{}, err
	}
	return read(file, opened.bundle.Client.Key, visit)
}

// replace puts the datastore in place last: a server that finds none refuses to start, and the restore
// can be repeated.
func (a Archive) replace(ctx context.Context, kind config.DatastoreKind, c contents, entries storage.Source, adopt func() error) error {
	draft, err := datastore.NewDraft(ctx, a.Dir, kind, c.revision, entries)
	if err != nil {
		return health.New("restore-failed", "cannot build the new datastore: %v", err).
			Fix("make room in %s; the present datastore is as it was", a.Dir.Server("db"))
	}
	if err := adopt(); err != nil {
		return err
	}
	return draft.Adopt()
}

// adopt makes the server's files those of the snapshot's cluster, and returns where its local datastore is kept.
func (a Archive) adopt(c contents, opened unlocked, settings config.Restored) (string, error) {
	kept, err := datastore.SetAside(a.Dir, datastore.SQLiteName, datastore.EtcdName)
	if err != nil {
		return kept, err
	}
	if err := errors.Join(datastore.SaveToken(a.Dir, opened.token), a.saveSettings(settings)); err != nil {
		return kept, err
	}
	if opened.bundle.Rotation.ID == "" {
		if err := atomicfile.Remove(datastore.EpochFile(a.Dir)); err != nil {
			return kept, err
		}
	}
	return kept, guard.Data{Dir: a.Dir, Version: servedBy(c)}.Served()
}

// open returns a snapshot, and its path or its address in the bucket.
func (a Archive) open(ctx context.Context, name string) (*os.File, string, error) {
	inBucket := bucket{a.Settings.S3}
	paths := []string{name}
	if strings.HasPrefix(name, "s3://") {
		paths, name = nil, strings.TrimPrefix(name, inBucket.location(""))
	} else if fileName.MatchString(name) {
		paths = append(paths, filepath.Join(a.directory().path, name))
	}
	for _, path := range paths {
		if file, err := os.Open(path); !errors.Is(err, fs.ErrNotExist) {
			return file, path, err
		}
	}
	if !inBucket.Enabled || !fileName.MatchString(name) {
		return nil, "", notFound(name)
	}
	file, err := os.CreateTemp("", "skerry-snapshot-")
	if err != nil {
		return nil, "", err
	}
	if err := errors.Join(os.Remove(file.Name()), inBucket.read(ctx, name, func(from io.Reader) error {
		_, copyErr := io.Copy(file, from)
		_, seekErr := file.Seek(0, io.SeekStart)
		return errors.Join(copyErr, seekErr)
	})); err != nil {
		return nil, "", errors.Join(err, file.Close())
	}
	return file, inBucket.location(name), nil
}

// passing are the keys about the servers that were, and about an upgrade, which would otherwise begin again.
var passing = []string{
	datastore.ServersKey, datastore.ProposalsKey, datastore.VersionsKey, datastore.UpgradeKey, datastore.RestoredKey,
	"/registry/configmaps/kube-system/" + upgrade.ConfigMap,
}

// entries leaves those out, the skipped ones, and another machine's reservation of this server's name.
func (a Archive) entries(from source, encrypted []byte, removed removals) storage.Source {
	ownPassword := "/secrets/kube-system/" + join.PasswordSecret(a.Server)
	return func(visit func(storage.Entry) error) error {
		if err := removed.write(visit); err != nil {
			return err
		}
		_, err := reread(from.file, from.opened, func(entry storage.Entry) error {
			switch {
			case slices.Contains(passing, entry.Key), from.skipped[entry.Key], removed.drops(entry.Key), strings.HasSuffix(entry.Key, ownPassword):
				return nil
			case entry.Key == datastore.CABundleKey:
				entry.Value = encrypted
			}
			return visit(entry)
		})
		return err
	}
}
