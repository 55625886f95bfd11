package datastore

import (
	"context"
	"errors"
	"sync"

	"skerry/pkg/config"
	"skerry/pkg/datadir"
	"skerry/pkg/joinapi"
	"skerry/pkg/latest"
	"skerry/pkg/pki"
	"skerry/pkg/upgrade"
)

// adminKey holds the pki.AdminGeneration.
const adminKey = "/skerry/admin-generation"

// Cluster is what all servers share.
type Cluster struct {
	Bundle   pki.Bundle
	Token    pki.Token
	Settings config.Cluster
	Servers  ServerList
	Admin    pki.AdminGeneration
	Removed  pki.RemovedNodes
	Versions Versions
	Roll     upgrade.Roll
}

// Records is one server's view of the Cluster, through which it also changes it.
type Records struct {
	Current latest.Value[Cluster]

	store Store
	mu    sync.Mutex // one refresh or change of the bundle at a time
	// bundleRevision is the revision of the bundle in Current, which costs a tenth of a second to open.
	bundleRevision int64
}

// Arrival is a server that starts.
type Arrival struct {
	Dir      datadir.Dir
	Self     joinapi.Server
	Token    pki.Token
	Settings config.Cluster
	CADir    string
	// Machine is the hash of its node password.
	Machine string
	// Alone says that the datastore has room for no other server.
	Alone bool
}

// Enter opens the cluster in store, or makes one, and puts the server on its server list.
func Enter(ctx context.Context, store Store, a Arrival) (*Records, error) {
	bundle, token, err := CABundle(ctx, store, a.Token, a.Dir, a.CADir)
	if err != nil {
		return nil, err
	}
	if err := a.checkNotRemoved(ctx, store); err != nil {
		return nil, err
	}
	if err := a.checkSettings(ctx, store); err != nil {
		return nil, err
	}
	if err := propose(ctx, store, a.Self.Name, a.Settings); err != nil {
		return nil, err
	}
	if err := update(ctx, store, ServersKey, func(servers ServerList) ServerList {
		self, _ := servers.Find(a.Self.Name)
		if self.Server, self.Machine = a.Self, a.Machine; a.Alone {
			servers = nil
		}
		return servers.With(self)
	}); err != nil {
		return nil, err
	}
	records := &Records{store: store}
	if a.Alone { // Nobody can have changed the bundle, so it need not be opened again.
		if _, records.bundleRevision, err = store.Get(ctx, CABundleKey); err != nil {
			return nil, err
		}
	}
	records.Current.Set(Cluster{Bundle: bundle, Token: token})
	// After the server list, so that no rotation of keys can both miss this server and be missed by it.
	return records, records.Refresh(ctx)
}

func (a Arrival) checkNotRemoved(ctx context.Context, store Store) error {
	if a.Alone {
		return nil
	}
	servers, _, _, serversErr := read[ServerList](ctx, store, ServersKey)
	removed, _, _, removedErr := read[pki.RemovedNodes](ctx, store, RemovedKey)
	if err := errors.Join(serversErr, removedErr); err != nil {
		return err
	}
	return Cluster{Servers: servers, Removed: removed}.CheckNotRemoved(a.Self.Name, a.Machine)
}

// CheckNotRemoved fails for a server whose machine has been removed. The only one stays, since no other could readmit it.
func (c Cluster) CheckNotRemoved(server, machine string) error {
	if node := c.Removed.Bars(machine); node != "" && len(c.Servers.Without(server)) > 0 {
		return joinapi.HasBeenRemoved(node)
	}
	return nil
}

// Refresh reads what other servers may have changed.
func (r *Records) Refresh(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.refresh(ctx)
}

func (r *Records) refresh(ctx context.Context) error {
	cluster := r.Current.Get()
	encrypted, bundleRevision, err := r.store.Get(ctx, CABundleKey)
	if err != nil {
		return err
	}
	if bundleRevision != r.bundleRevision {
		if password, known := pki.CurrentPassword(encrypted, cluster.Bundle.Client.Key, cluster.Bundle.Signing().Client.Key); known {
			cluster.Token.Password = password
		}
		if cluster.Bundle, err = pki.OpenBundle(encrypted, cluster.Token.Password); err != nil {
			return err
		}
		cluster.Token = FullToken(cluster.Bundle, cluster.Token)
	}
	if cluster.Servers, _, _, err = read[ServerList](ctx, r.store, ServersKey); err != nil {
		return err
	}
	if cluster.Settings, err = agreedSettings(ctx, r.store, cluster.Servers); err != nil {
		return err
	}
	if cluster.Admin, _, _, err = read[pki.AdminGeneration](ctx, r.store, adminKey); err != nil {
		return err
	}
	if cluster.Removed, _, _, err = read[pki.RemovedNodes](ctx, r.store, RemovedKey); err != nil {
		return err
	}
	if cluster.Versions, _, _, err = read[Versions](ctx, r.store, VersionsKey); err != nil {
		return err
	}
	if cluster.Roll, _, _, err = read[upgrade.Roll](ctx, r.store, UpgradeKey); err != nil {
		return err
	}
	r.bundleRevision = bundleRevision
	r.Current.Set(cluster)
	return nil
}

// ChangeServers applies change, which may be called more than once.
func (r *Records) ChangeServers(ctx context.Context, change func(ServerList) ServerList) error {
	if err := update(ctx, r.store, ServersKey, change); err != nil {
		return err
	}
	return r.Refresh(ctx)
}

// ChangeServer changes a server's entry, if it has one.
func (r *Records) ChangeServer(ctx context.Context, name string, change func(*Server)) error {
	return r.ChangeServers(ctx, func(servers ServerList) ServerList {
		server, found := servers.Find(name)
		if !found {
			return servers
		}
		change(&server)
		return servers.With(server)
	})
}

// ChangeKeyring stores the keyring that change returns, unless that reports false.
func (r *Records) ChangeKeyring(ctx context.Context, change func(Cluster) (pki.Keyring, bool)) error {
	return r.reencrypt(ctx, func(cluster *Cluster) (changed bool) {
		cluster.Bundle.Keyring, changed = change(*cluster)
		return changed
	})
}

// RaiseAdmin makes the generation of the admin's certificate at least least.
func (r *Records) RaiseAdmin(ctx context.Context, least pki.AdminGeneration) error {
	if least <= r.Current.Get().Admin {
		return nil
	}
	if err := update(ctx, r.store, adminKey, func(now pki.AdminGeneration) pki.AdminGeneration { return max(now, least) }); err != nil {
		return err
	}
	return r.Refresh(ctx)
}

// RotateToken encrypts the CA bundle with another password.
func (r *Records) RotateToken(ctx context.Context, password config.Secret) error {
	return r.reencrypt(ctx, func(cluster *Cluster) bool {
		cluster.Bundle, cluster.Token.Password = cluster.Bundle.Retire(cluster.Token.Password), password
		return true
	})
}

// ChangeBundle stores the bundle under the token that change leaves, unless that fails.
func (r *Records) ChangeBundle(ctx context.Context, change func(*Cluster) error) (refusal error) {
	err := r.reencrypt(ctx, func(cluster *Cluster) bool {
		refusal = change(cluster)
		return refusal == nil
	})
	return errors.Join(refusal, err)
}

func (r *Records) reencrypt(ctx context.Context, change func(*Cluster) bool) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return untilUncontested(func() error {
		if err := r.refresh(ctx); err != nil {
			return err
		}
		cluster := r.Current.Get()
		if !change(&cluster) {
			return nil
		}
		encrypted, err := cluster.Bundle.Encrypt(cluster.Token.Password)
		if err != nil {
			return err
		}
		if err := r.store.Put(ctx, CABundleKey, encrypted, r.bundleRevision); err != nil {
			return err
		}
		return r.refresh(ctx)
	})
}
