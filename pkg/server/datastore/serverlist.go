package datastore

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"skerry/pkg/joinapi"
	"skerry/pkg/upstream/storage"
)

// ServersKey holds the list of servers. A restore or a reset drops it.
const ServersKey = "/skerry/servers"

// Server is one entry of the server list. Its JSON form is a stored format.
type Server struct {
	joinapi.Server
	// Keyring is the hash of the encryption configuration that its apiserver has loaded.
	Keyring string `json:"keyring,omitempty"`
	// NodeUID is its Node, once it has had one. The server leaves the cluster when that is deleted.
	NodeUID string `json:"nodeUID,omitempty"`
	// Machine is the hash of its node password, by which a removal bars it also if it has no Node.
	Machine string `json:"machine,omitempty"`
}

// ServerList is a cluster's servers, ordered by name.
type ServerList []Server

// Find returns the named server.
func (r ServerList) Find(name string) (Server, bool) {
	if i := slices.IndexFunc(r, func(s Server) bool { return s.Name == name }); i >= 0 {
		return r[i], true
	}
	return Server{}, false
}

// Without returns the other servers.
func (r ServerList) Without(name string) ServerList {
	return slices.DeleteFunc(slices.Clone(r), func(s Server) bool { return s.Name == name })
}

// With returns the list with server added or replaced.
func (r ServerList) With(server Server) ServerList {
	return slices.SortedFunc(slices.Values(append(r.Without(server.Name), server)), func(a, b Server) int { return cmp.Compare(a.Name, b.Name) })
}

// Public returns what nodes are told.
func (r ServerList) Public() []joinapi.Server {
	servers := make([]joinapi.Server, len(r))
	for i, server := range r {
		servers[i] = server.Server
	}
	return servers
}

func read[T any](ctx context.Context, store Store, key string) (value T, stored []byte, revision int64, err error) {
	if stored, revision, err = store.Get(ctx, key); err == nil && stored != nil {
		err = json.Unmarshal(stored, &value)
	}
	if err != nil {
		err = fmt.Errorf("read %s: %w", key, err)
	}
	return value, stored, revision, err
}

// update rewrites a record. It may call change more than once.
func update[T any](ctx context.Context, store Store, key string, change func(T) T) error {
	return untilUncontested(func() error {
		value, stored, revision, err := read[T](ctx, store, key)
		if err != nil {
			return err
		}
		encoded, err := json.Marshal(change(value))
		if err != nil || string(encoded) == string(stored) {
			return err
		}
		return store.Put(ctx, key, encoded, revision)
	})
}

// updateEntries is update for a record that is a map, which change edits in place.
func updateEntries[V any](ctx context.Context, store Store, key string, change func(map[string]V)) error {
	return update(ctx, store, key, func(all map[string]V) map[string]V {
		if all == nil {
			all = map[string]V{}
		}
		change(all)
		return all
	})
}

// untilUncontested repeats a read and write for as long as another server writes in between.
func untilUncontested(try func() error) error {
	for {
		if err := try(); !errors.Is(err, storage.ErrConflict) {
			return err
		}
	}
}
