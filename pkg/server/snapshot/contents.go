package snapshot

import (
	"bufio"
	"context"
	"errors"
	"io"
	"slices"

	"skerry/pkg/pki"
	"skerry/pkg/server/datastore"
	"skerry/pkg/upstream/storage"
)

// contents is what a whole snapshot says of its cluster.
type contents struct {
	header
	revision int64
	// sealed holds the cluster's CAs, and settings its config.Cluster.
	sealed, settings []byte
}

func (c *contents) readRest(lines *bufio.Scanner, visit func(storage.Entry)) (err error) {
	c.revision, err = readEntries(lines, func(entry storage.Entry) error {
		switch visit(entry); entry.Key {
		case datastore.AuthoritiesKey:
			c.sealed = entry.Value
		case datastore.SettingsKey:
			c.settings = entry.Value
		}
		return nil
	})
	if err == nil && c.sealed == nil {
		return errors.New("it holds no CAs")
	}
	return err
}

// inspect reads all of a snapshot, and fails if it is not whole.
func inspect(from io.Reader, visit func(storage.Entry)) (c contents, err error) {
	var lines *bufio.Scanner
	if c.header, lines, err = readHeader(from); err == nil {
		err = c.readRest(lines, visit)
	}
	return c, err
}

func ignore(storage.Entry) {}

// own returns the header of a snapshot that this server's cluster took. It reports false for another
// cluster's, and for a damaged one. Of one in a bucket, only as much is fetched as tells its cluster.
func (a Archive) own(ctx context.Context, place shelf, name string) (h header, own bool, err error) {
	_, local := place.(folder)
	err = place.read(ctx, name, func(from io.Reader) error {
		var c contents
		var lines *bufio.Scanner
		var damage error
		if c.header, lines, damage = readHeader(from); damage == nil && (local || c.Cluster == "") {
			damage = c.readRest(lines, ignore)
		}
		h, own = c.header, damage == nil && a.took(c)
		return nil
	})
	return h, own, err
}

func (a Archive) took(c contents) bool {
	if cluster := datastore.ClusterID(a.Dir); c.Cluster != "" && cluster != "" {
		return c.Cluster == cluster
	}
	_, own := pki.CurrentPassword(c.sealed, datastore.ClientCAKey(a.Dir))
	return own
}

// newestFirst lists a directory's snapshots.
func newestFirst(ctx context.Context, place folder) ([]Info, error) {
	all, err := place.list(ctx)
	slices.SortStableFunc(all, func(a, b Info) int { return oldestFirst(b, a) })
	return all, err
}
