package etcd

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"skerry/pkg/atomicfile"
	"skerry/pkg/config"
	"skerry/pkg/datadir"
	"skerry/pkg/health"
	"skerry/pkg/joinapi"
	"skerry/pkg/pki"
	"skerry/pkg/server/datastore"
	"skerry/pkg/upstream/storage"
)

// Skerry's own files in the member's directory.
const (
	authorityFile = "authority.json"
	removedFile   = "removed"
)

// home is a member's directory. The members' authority is kept here and not in the datastore, which
// does not open without it. A reset or a restore makes a new one, which shuts the old members out.
type home string

func homeOf(dir datadir.Dir) home { return home(dir.Server("db", datastore.EtcdName)) }

// Certificates returns the folder of the member's certificate.
func Certificates(dir datadir.Dir) pki.Folder { return pki.Folder(homeOf(dir)) }

func (h home) path(name ...string) string { return filepath.Join(string(h), filepath.Join(name...)) }

// The certificate and its key share a file, so that they change together.
func (h home) tlsFiles() storage.TLSFiles {
	return storage.TLSFiles{CA: h.path("peer-ca.crt"), Cert: h.path("peer.crt"), Key: h.path("peer.crt")}
}

func (h home) authority() (joinapi.PeerAuthority, error) {
	return atomicfile.ReadJSON[joinapi.PeerAuthority](h.path(authorityFile))
}

func (h home) keepAuthority(authority joinapi.PeerAuthority) error {
	if err := os.MkdirAll(h.path(), 0o700); err != nil {
		return err
	}
	return atomicfile.WriteJSON(h.path(authorityFile), authority)
}

// certify gives the member a new key and certificate, and the cluster an authority if it has none.
func (h home) certify(lifetime time.Duration) ([]byte, error) {
	authority, err := h.authority()
	if errors.Is(err, fs.ErrNotExist) {
		authority.Founded = time.Now().UTC()
		if authority.Authority, err = pki.NewAuthority("skerry-etcd-ca", authority.Founded); err == nil {
			err = h.keepAuthority(authority)
		}
	}
	if err != nil {
		return nil, err
	}
	pair, err := authority.Issue(pki.Identity{Name: "etcd", DNSNames: []string{storage.PeerName}, Peer: true, Lifetime: lifetime}, time.Now())
	if err != nil {
		return nil, err
	}
	files := h.tlsFiles()
	if err := errors.Join(atomicfile.Write(files.CA, authority.Cert, 0o600), atomicfile.Write(files.Cert, slices.Concat(pair.Cert, pair.Key), 0o600)); err != nil {
		return nil, err
	}
	return pair.Cert, pki.Folder(h).Rotated()
}

func (h home) removed() bool {
	_, err := os.Stat(h.path(removedFile))
	return err == nil
}

// Reset makes a stopped server's member the only one.
func Reset(ctx context.Context, dir datadir.Dir) error {
	h := homeOf(dir)
	switch {
	case !datastore.HasEtcd(dir):
		return health.New("nothing-to-reset", "this server has no member of embedded etcd").Fix("to go back to a snapshot, run `skerry snapshot restore`")
	case h.removed():
		return health.New("member-removed", "this server was removed from its cluster, so its data is out of date").
			Fix("reset another server, or run `skerry snapshot restore`")
	}
	// A copy, because this member may be behind revisions that clients have seen.
	var draft datastore.Draft
	err := storage.ReadStoppedEtcd(ctx, h.path(), func(old storage.Store) (err error) {
		draft, err = draftFrom(ctx, dir, old)
		return err
	})
	if err != nil {
		return err
	}
	if _, err := datastore.SetAside(dir, datastore.EtcdName); err != nil {
		return err
	}
	if err := draft.Adopt(); err != nil {
		return err
	}
	_, err = h.certify(0)
	return err
}

// draftFrom copies a cluster, without its servers, into a new member at later revisions.
func draftFrom(ctx context.Context, dir datadir.Dir, old storage.Store) (datastore.Draft, error) {
	revision, err := old.Each(ctx, "/skerry/", func(storage.Entry) error { return nil })
	if err != nil {
		return datastore.Draft{}, err
	}
	return datastore.NewDraft(ctx, dir, config.EmbeddedEtcd, revision, func(visit func(storage.Entry) error) error {
		_, err := old.Each(ctx, "/", func(entry storage.Entry) error {
			if entry.Key == datastore.RosterKey {
				return nil
			}
			return visit(entry)
		})
		return err
	})
}
