// Package storage presents kine and etcd as the few operations that skerry needs of a datastore. It
// imports none of Kubernetes's own tree, so it is quick to test.
package storage

import (
	"context"
	"errors"
	"time"
)

const (
	pageSize = 200
	// RevisionGap is more revisions than a cluster makes between a snapshot and its restore.
	RevisionGap = 1_000_000_000
)

// ErrConflict means that another writer changed a key first.
var ErrConflict = errors.New("changed by another writer")

// Entry is one key. Its JSON form is a stored format.
type Entry struct {
	Key   string `json:"key"`
	Value []byte `json:"value"`
	// TTL is how many seconds the key has left, or 0 for one that does not expire.
	TTL int64 `json:"ttl,omitempty"`
}

// Source calls visit with each entry of a cluster, and stops at the first error.
type Source func(visit func(Entry) error) error

// Store is a datastore of any kind.
type Store interface {
	// Get returns a key's value and revision. The revision of a missing key is 0.
	Get(ctx context.Context, key string) (value []byte, revision int64, err error)
	// Put writes a key if it is still at the revision that Get returned, and is ErrConflict otherwise.
	Put(ctx context.Context, key string, value []byte, revision int64) error
	// Each visits the keys under a prefix that ends in "/", as they were at one revision, and returns that.
	Each(ctx context.Context, prefix string, visit func(Entry) error) (revision int64, err error)
}

// TLSFiles say whom a client of a datastore trusts, and who it is.
type TLSFiles struct{ CA, Cert, Key string }

// prefixEnd returns the first key after those under prefix.
func prefixEnd(prefix string) string { return prefix[:len(prefix)-1] + "0" }

// RevisionAfter returns the revision at which a copy of a cluster starts. Clients that outlive the
// original must find their revisions compacted, so that they list again. No cluster writes once a
// microsecond, so the clock is ahead of every earlier copy, also of those that this machine never saw.
// The gap is for a clock that is behind.
func RevisionAfter(original int64, now time.Time) int64 {
	if clock := now.Add(-time.Second).UnixMicro(); clock > original {
		return now.UnixMicro()
	}
	return original + RevisionGap
}
