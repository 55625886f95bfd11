package controlplane

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"reflect"
	"sync/atomic"
	"time"

	"skerry/pkg/agent/bootstrap"
	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/reconcile"
	"skerry/pkg/server/admin"
	"skerry/pkg/server/datastore"
	"skerry/pkg/server/manifests"
	"skerry/pkg/server/margin"
)

const fingerprintInterval = 10 * time.Second

// watchServers answers `member list` where no member of embedded etcd does. It starts before the datastore is open,
// which may take long.
func (s Spec) watchServers(ctx context.Context, opened *atomic.Pointer[store], problems *health.Tracker) {
	if s.Datastore == config.EmbeddedEtcd {
		return
	}
	watcher := &margin.Watcher{Self: s.Node, Dir: s.Dir, APIPort: s.Control.Port}
	watcher.Store = func() (open datastore.Store, _ error) {
		if store := opened.Load(); store != nil {
			open = store.Store
		}
		return open, nil
	}
	if s.Datastore.Shared() {
		cached, _ := bootstrap.Cached(s.Dir) // A new server knows of no other.
		watcher.Known = cached.Servers
		go watcher.Run(ctx, problems)
	}
	go func() {
		if err := admin.ServeMembers(ctx, watcher); err != nil {
			problems.Set("members", health.New("status-socket", "`skerry member list` is unavailable: %v", err).
				Fix("make room in /run, and restart skerry"))
		}
	}()
}

// keepFingerprints lets the other servers compare their manifests and keys with this one's.
func (p *process) keepFingerprints(ctx context.Context, _ func()) error {
	records := p.store.records
	digester := manifests.Digester{Directory: manifests.Directory(p.spec.Dir.Server("manifests"))}
	keys := p.spec.Control.UsuallySame()
	keys["agent-token"] = p.spec.AgentToken.Password.Reveal()
	var recorded *datastore.Fingerprints
	loop := reconcile.Loop{Inputs: []reconcile.Input{&records.Current}, Resync: fingerprintInterval}
	loop.Run(ctx, func(ctx context.Context, _ bool) reconcile.Next {
		cluster := records.Current.Get()
		if len(cluster.Servers) < 2 {
			return reconcile.Done
		}
		secret := cluster.Bundle.Client.Key
		prints := &datastore.Fingerprints{
			Keys: keyed(secret, keys), Manifests: keyed(secret, digester.Digests(cluster.Settings.Disabled)),
		}
		ctx, cancel := context.WithTimeout(ctx, pollLimit)
		defer cancel()
		// A datastore that fails is reported elsewhere.
		if !reflect.DeepEqual(prints, recorded) && records.SetFingerprints(ctx, p.spec.Node, *prints) == nil {
			recorded = prints
		}
		return reconcile.Done
	})
	return nil
}

// keyed returns digests at which a reader of the datastore cannot test guesses.
func keyed(secret []byte, values map[string]string) map[string]string {
	digests := map[string]string{}
	for name, value := range values {
		mac := hmac.New(sha256.New, secret)
		mac.Write([]byte("fingerprint\x00" + name + "\x00" + value))
		digests[name] = fmt.Sprintf("%.8x", mac.Sum(nil))
	}
	return digests
}
