package datastore

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"skerry/pkg/atomicfile"
	"skerry/pkg/config"
	"skerry/pkg/datadir"
	"skerry/pkg/upstream/storage"
)

// The names of the local datastores under server/db.
const (
	SQLiteName = "state.db"
	EtcdName   = "etcd"
)

// KindOf returns the datastore of a server. One that has run embedded etcd stays with it.
func KindOf(cfg config.Config) config.DatastoreKind {
	store := cfg.Control.Datastore
	if kind, external := store.EndpointKind(); external {
		return kind
	}
	if dir := datadir.Dir(cfg.DataDir); store.ClusterInit || cfg.Join.ServerURL != "" || HasEtcd(dir) || lostEtcd(dir) {
		return config.EmbeddedEtcd
	}
	return config.SQLite
}

// HasSQLite reports whether dir holds a SQLite database.
func HasSQLite(dir datadir.Dir) bool { return exists(dir.Server("db", SQLiteName)) }

// HasEtcd reports whether dir holds a member of embedded etcd that has started once.
func HasEtcd(dir datadir.Dir) bool { return exists(dir.Server("db", EtcdName, "member", "wal")) }

// exists takes a file that cannot be read for one that is there, so that no cluster is made over it.
func exists(path string) bool { return !atomicfile.Missing(path) }

// SetAside moves the named local datastores, which must be closed, into a new directory, and copies the
// token that opens them. It returns the directory, or "" if there were none.
func SetAside(dir datadir.Dir, names ...string) (string, error) {
	var files []string
	for _, name := range names {
		for _, suffix := range []string{"", "-wal", "-journal", "-shm", storage.MarkSuffix} {
			if exists(dir.Server("db", name+suffix)) {
				files = append(files, name+suffix)
			}
		}
	}
	if len(files) == 0 {
		return "", nil
	}
	kept, err := os.MkdirTemp(dir.Server("db"), "replaced-"+time.Now().UTC().Format("20060102-150405-"))
	if err != nil {
		return "", err
	}
	if err := atomicfile.Copy(dir.Server("token"), filepath.Join(kept, "token"), 0o600); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	for _, name := range files {
		if err := os.Rename(dir.Server("db", name), filepath.Join(kept, name)); err != nil {
			return kept, err
		}
	}
	return kept, errors.Join(atomicfile.SyncDir(kept), atomicfile.SyncDir(dir.Server("db")))
}
