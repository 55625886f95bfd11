package datastore

import (
	"context"
	"errors"

	"skerry/pkg/config"
)

// Each server writes only its own record under these prefixes. Those of servers that have left are never read.
const (
	unreachedPrefix    = "/skerry/unreached/"
	fingerprintsPrefix = "/skerry/fingerprints/"
)

// removalsKey holds the Removals.
const removalsKey = "/skerry/removals"

// Unreached holds the voters of embedded etcd that a server cannot reach, by name. It is a stored format.
type Unreached map[string]Failure

// Failure is what a server has seen of a voter that it cannot reach.
type Failure struct {
	// PortClosed says that the voter's host answers, and its peer port does not.
	PortClosed bool `json:"portClosed,omitempty"`
}

// Fingerprints are keyed digests of what a server has for itself, by name. Its JSON form is a stored format.
type Fingerprints struct {
	Keys      map[string]string `json:"keys,omitempty"`
	Manifests map[string]string `json:"manifests,omitempty"`
}

// Removal is that of a server whose Node was deleted, and whose member is still there. It is a stored format.
type Removal struct {
	// NodeUID is the deleted Node.
	NodeUID string `json:"nodeUID"`
	// Held says that the server has a Node again, so that only a command removes it.
	Held bool `json:"held,omitempty"`
}

// Removals go by the server's name.
type Removals map[string]Removal

// Of returns a server's pending removal. One ends when the server list no longer names the deleted Node.
func (r Removals) Of(server Server) (Removal, bool) {
	removal, found := r[server.Name]
	return removal, found && removal.NodeUID == server.NodeUID
}

// Overview is what the servers have recorded of each other. Its maps go by the server's name.
type Overview struct {
	Servers ServerList
	// Settings are in force, and Configured are what each server last started with.
	Settings     config.Cluster
	Configured   map[string]config.Cluster
	Removals     Removals
	Unreached    map[string]Unreached
	Fingerprints map[string]Fingerprints
}

// ReadOverview reads no more than the list of a lone server.
func ReadOverview(ctx context.Context, store Store) (o Overview, err error) {
	if o.Servers, _, _, err = read[ServerList](ctx, store, ServersKey); err != nil || len(o.Servers) < 2 {
		return o, err
	}
	errs := make([]error, 3)
	o.Settings, _, _, errs[0] = read[config.Cluster](ctx, store, SettingsKey)
	o.Configured, _, _, errs[1] = read[map[string]config.Cluster](ctx, store, ProposalsKey)
	o.Removals, _, _, errs[2] = read[Removals](ctx, store, removalsKey)
	o.Unreached, o.Fingerprints = map[string]Unreached{}, map[string]Fingerprints{}
	for _, server := range o.Servers {
		o.Unreached[server.Name], _, _, err = read[Unreached](ctx, store, unreachedPrefix+server.Name)
		prints, stored, _, printsErr := read[Fingerprints](ctx, store, fingerprintsPrefix+server.Name)
		if errs = append(errs, err, printsErr); stored != nil {
			o.Fingerprints[server.Name] = prints
		}
	}
	return o, errors.Join(errs...)
}

// SetUnreached records whom a server cannot reach.
func SetUnreached(ctx context.Context, store Store, server string, unreached Unreached) error {
	return update(ctx, store, unreachedPrefix+server, func(Unreached) Unreached { return unreached })
}

// SetFingerprints records a server's, unless they are there already.
func (r *Records) SetFingerprints(ctx context.Context, server string, prints Fingerprints) error {
	return update(ctx, r.store, fingerprintsPrefix+server, func(Fingerprints) Fingerprints { return prints })
}

// Removal returns a server's pending removal.
func (r *Records) Removal(ctx context.Context, server Server) (removal Removal, pending bool, err error) {
	removals, _, _, err := read[Removals](ctx, r.store, removalsKey)
	removal, pending = removals.Of(server)
	return removal, pending, err
}

// SetRemoval records that a server's removal is pending, and drops those that have ended.
func (r *Records) SetRemoval(ctx context.Context, server Server, held bool) error {
	return update(ctx, r.store, removalsKey, func(before Removals) Removals {
		removals := Removals{}
		for _, listed := range r.Current.Get().Servers {
			if removal, pending := before.Of(listed); pending {
				removals[listed.Name] = removal
			}
		}
		removals[server.Name] = Removal{NodeUID: server.NodeUID, Held: held}
		return removals
	})
}
