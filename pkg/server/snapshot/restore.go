package snapshot

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"skerry/pkg/config"
	"skerry/pkg/datadir"
	"skerry/pkg/health"
	"skerry/pkg/joinapi"
	"skerry/pkg/pki"
	"skerry/pkg/server/datastore"
	"skerry/pkg/server/join"
	"skerry/pkg/upgrade"
	"skerry/pkg/upstream/storage"
	"skerry/pkg/version"
)

// Restored tells of a finished restore.
type Restored struct {
	Taken time.Time
	// Kept is the folder with what was replaced, or "".
	Kept string
}

// Restore replaces a stopped server's datastore with a snapshot: a file, or a name in the archive.
// Nothing is changed until all of the snapshot has been read, and the token has opened it.
func (a Archive) Restore(ctx context.Context, name string, kind config.DatastoreKind, token pki.Token) (Restored, error) {
	if !kind.Local() {
		return Restored{}, health.New("restore-unsupported", "skerry does not restore into %s", kind).
			Fix("use that database's own tools, or remove datastore-endpoint to restore into SQLite")
	}
	claim, err := datadir.Inspect(a.Dir)
	if problem, _ := health.As(err); problem.Code == datadir.InUse {
		return Restored{}, problem.Fix("stop it first, and stop every other server of the cluster too")
	} else if err != nil {
		return Restored{}, err
	}
	defer claim.Release()
	file, err := a.open(ctx, name)
	if err != nil {
		return Restored{}, err
	}
	defer func() { _ = file.Close() }()
	h, revision, token, err := a.verify(file, name, token)
	if err != nil {
		return Restored{}, err
	}

	if err := claim.Create(); err != nil {
		return Restored{}, err
	}
	draft, err := datastore.NewDraft(ctx, a.Dir, kind, revision, a.entries(file))
	if err != nil {
		return Restored{}, health.New("restore-failed", "cannot build the new datastore: %v", err).
			Fix("make room in %s; the present datastore is as it was", a.Dir.Server("db"))
	}
	restored := Restored{Taken: h.Taken}
	if restored.Kept, err = datastore.SetAside(a.Dir, datastore.SQLiteName, datastore.EtcdName); err != nil {
		return restored, err
	}
	return restored, errors.Join(
		datastore.WriteToken(a.Dir.Server("token"), token.Full()), upgrade.Data{Dir: a.Dir, Version: h.Version}.Served(), draft.Adopt())
}

func (a Archive) open(ctx context.Context, name string) (*os.File, error) {
	inBucket := bucket{a.Settings.S3}
	paths := []string{name}
	if strings.HasPrefix(name, "s3://") {
		paths, name = nil, strings.TrimPrefix(name, inBucket.location(""))
	} else if fileName.MatchString(name) {
		paths = append(paths, filepath.Join(a.folder().path, name))
	}
	for _, path := range paths {
		if file, err := os.Open(path); !errors.Is(err, fs.ErrNotExist) {
			return file, err
		}
	}
	if !inBucket.Enabled || !fileName.MatchString(name) {
		return nil, notFound(name)
	}
	file, err := os.CreateTemp("", "skerry-snapshot-")
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.Remove(file.Name()), inBucket.download(ctx, name, file)); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// verify returns the snapshot's header and revision, and the full form of its token.
func (a Archive) verify(file io.ReadSeeker, name string, token pki.Token) (header, int64, pki.Token, error) {
	var sealed []byte
	h, revision, err := reread(file, func(entry storage.Entry) error {
		if entry.Key == datastore.AuthoritiesKey {
			sealed = entry.Value
		}
		return nil
	})
	if err == nil && sealed == nil {
		err = errors.New("it holds no authorities")
	}
	if err != nil {
		return h, 0, token, health.New("snapshot-damaged", "the snapshot %s is damaged: %v", name, err).Fix("restore another; nothing was changed")
	}
	const remedy = "give --token the line that was in server/token when the snapshot was taken; nothing was changed"
	if token.Password == "" {
		if token, err = pki.LoadToken("", a.Dir.Server("token")); err != nil {
			return h, 0, token, health.New("token-missing", "a snapshot opens only with its cluster's token, and this machine has none").Fix(remedy)
		}
	}
	bundle, err := pki.OpenBundle(sealed, token.Password)
	hash := pki.HashCA(bundle.Server.Cert)
	if errors.Is(err, pki.ErrWrongPassword) || err == nil && token.CAHash != "" && token.CAHash != hash {
		return h, 0, token, health.New(joinapi.WrongToken, "the token does not open the snapshot %s", name).Fix(remedy)
	}
	token.CAHash, token.User = hash, pki.ServerUser
	return h, revision, token, errors.Join(err, upgrade.CheckStep(h.Version, version.Build()))
}

func reread(file io.ReadSeeker, visit func(storage.Entry) error) (header, int64, error) {
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return header{}, 0, err
	}
	return read(file, visit)
}

// entries leaves out the servers that were, and the claim of another machine on this server's name.
func (a Archive) entries(file io.ReadSeeker) storage.Source {
	ownPassword := "/secrets/kube-system/" + join.PasswordSecret(a.Server)
	return func(visit func(storage.Entry) error) error {
		_, _, err := reread(file, func(entry storage.Entry) error {
			if entry.Key == datastore.RosterKey || strings.HasSuffix(entry.Key, ownPassword) {
				return nil
			}
			return visit(entry)
		})
		return err
	}
}
