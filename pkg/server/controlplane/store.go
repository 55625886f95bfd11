package controlplane

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"skerry/pkg/config"
	"skerry/pkg/datadir"
	"skerry/pkg/health"
	"skerry/pkg/lifecycle"
	"skerry/pkg/reconcile"
	"skerry/pkg/server/admin"
	"skerry/pkg/server/datastore"
	"skerry/pkg/server/encryption"
	"skerry/pkg/server/etcd"
	"skerry/pkg/socket"
	"skerry/pkg/socket/unixhttp"
	"skerry/pkg/upstream/cmdline"
	"skerry/pkg/upstream/storage"
)

const (
	// enterLimit is how long a shared datastore may keep a starting server waiting before it says so.
	enterLimit = 15 * time.Second

	compactionInterval = 2 * time.Second
	historyGrace       = 10 * time.Second
	historySlack       = 32 << 20
	maxLogBytes        = 16 << 20
	// compactionGrace is how long passes may fail before the user hears of it.
	compactionGrace = 4 * compactionInterval
)

// store is a server's open datastore.
type store struct {
	storage.Store
	records *datastore.Records
	// kine is set for SQL databases, sqlite for SQLite, and members for embedded etcd.
	kine    *storage.Kine
	sqlite  *storage.SQLite
	members *etcd.Members
	// ahead is set after a restore into an external datastore.
	ahead func(context.Context, int64) bool
}

// openStore waits for a shared datastore that is down, and gives up on one that refuses this server.
func (s Spec) openStore(ctx context.Context, problems *health.Tracker) (*store, error) {
	opened, shown := &store{}, &atomic.Pointer[store]{}
	s.watchServers(ctx, shown, problems)
	for retry := reconcile.Backoff(time.Second, time.Second); ; lifecycle.Sleep(ctx, retry.Step()) {
		var err error
		if opened.Store == nil {
			err = s.connect(ctx, opened, problems)
		}
		if err == nil {
			shown.Store(opened)
			err = s.enter(ctx, opened)
		}
		err = s.explainLoss(err)
		_, explained := health.As(err)
		if _, misconfigured := errors.AsType[config.Errors](err); err == nil || explained || misconfigured {
			problems.Set("datastore")
			return opened, err
		}
		if !s.Datastore.Shared() {
			return nil, health.New("datastore-unusable", "cannot use the datastore: %v", err).
				Fix("check that its disk has room and can be written, and that no other program has locked it; as a last resort, run `skerry snapshot restore`")
		}
		problems.Set("datastore", s.datastoreDown(err))
	}
}

func (s Spec) datastoreDown(err error) health.Problem {
	problem := health.New("datastore-unreachable", "cannot use the datastore, %s (%v), retrying", s.Datastore, err)
	if s.Datastore == config.EmbeddedEtcd {
		return problem.Fix("most of the servers must run and reach each other; `skerry member list` shows which answer")
	}
	if decline, isSQL := map[config.DatastoreKind]string{config.PostgreSQL: "sslmode=disable", config.MySQL: "tls=false"}[s.Datastore]; isSQL {
		return problem.Fix("check that it runs, and check datastore-endpoint; beyond loopback it needs TLS with a certificate "+
			"that this host or datastore-cafile trusts, unless the URL ends with ?%s", decline)
	}
	return problem.Fix("check that it runs, and check datastore-endpoint and the datastore's TLS files")
}

func (s Spec) connect(ctx context.Context, into *store, problems *health.Tracker) (err error) {
	settings := s.Control.Datastore
	files := storage.TLSFiles{CA: settings.CAFile, Cert: settings.CertFile, Key: settings.KeyFile}
	switch s.Datastore {
	case config.SQLite:
		if into.sqlite, err = s.openSQLite(ctx, problems); err == nil {
			into.Store, into.kine = into.sqlite, &into.sqlite.Kine
			_ = into.sqlite.Shrink(ctx, historySlack) // It needs room for a copy, and the start does not.
		}
	case config.PostgreSQL, config.MySQL:
		if into.kine, err = storage.OpenSQL(ctx, settings.Endpoint, files); err == nil {
			into.Store = into.kine
		}
	default:
		if s.Datastore == config.EmbeddedEtcd {
			files = storage.TLSFiles{}
		}
		client, err := storage.DialEtcd(strings.Split(s.storeFlags()["etcd-servers"], ","), files)
		if err != nil {
			return err
		}
		if into.Store = client; s.Datastore == config.EmbeddedEtcd {
			into.members = &etcd.Members{Dir: s.Dir, Self: s.Node, Client: client}
		}
	}
	return err
}

func (s Spec) enter(ctx context.Context, into *store) (err error) {
	if s.Datastore.Shared() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, enterLimit)
		defer cancel()
	}
	into.records, err = datastore.Enter(ctx, into.Store, datastore.Arrival{
		Dir: s.Dir, Self: s.self(), Token: s.Token, Settings: s.Cluster, CADir: s.Control.CADir, Alone: !s.Datastore.Shared(),
		Machine: s.machine(),
	})
	if external, is := into.Store.(storage.External); err == nil && is && !s.Datastore.Local() {
		into.ahead, err = datastore.Ahead(ctx, external)
	}
	switch {
	case err != nil:
		return err
	case s.Control.OwnEncryption() && into.records.Current.Get().Bundle.Keyring.Used():
		return health.New("encryption-conflict", "this cluster's Secrets are encrypted with skerry's keys, which encryption-provider-config would replace").
			Fix("remove it from kube-apiserver-arg")
	case s.Control.EncryptSecrets:
		return encryption.Enable(ctx, into.records, s.Control.Cipher)
	}
	return nil
}

// storeFlags lead the apiserver to the datastore.
func (s Spec) storeFlags() cmdline.Flags {
	settings := s.Control.Datastore
	if s.Datastore != config.ExternalEtcd {
		return cmdline.Flags{"etcd-servers": "unix://" + datadir.DatastoreSocket}
	}
	return cmdline.Flags{
		"etcd-servers": settings.Endpoint.Reveal(),
		"etcd-cafile":  settings.CAFile, "etcd-certfile": settings.CertFile, "etcd-keyfile": settings.KeyFile,
	}
}

// keepSQLite bounds the database, and reports if it cannot.
func (p *process) keepSQLite(ctx context.Context) error {
	grace, overdue := health.Grace{Period: compactionGrace}, false
	p.store.sqlite.Keep(ctx, storage.Compaction{
		Interval: compactionInterval, Grace: historyGrace, Slack: historySlack, MaxLog: maxLogBytes,
		Report: func(err error) {
			said := overdue
			if overdue = grace.Over(time.Now(), err != nil); err == nil {
				p.problems.Set("compaction")
			} else if overdue && !said {
				p.problems.Set("compaction", health.New("compaction-backlog", "the datastore grows, because %v", err).
					Fix("check that its disk has room, and that no other program holds %s open", p.spec.Dir.Server("db", datastore.SQLiteName)))
			}
		},
	})
	return nil
}

// storeUnits serve and keep the datastore, and what the servers share in it.
func (p *process) storeUnits() ([]lifecycle.Unit, error) {
	afterAccess := []string{"access"}
	archive := p.spec.archive()
	commands := &admin.Commands{
		Store: p.store.Store, Records: p.store.records, Archive: archive, Nodes: p.controllers, Upgrades: p.controllers.Upgrades(),
		Rotator: p.controllers.Rotator(),
		Tokens:  p.controllers.Tokens(), Keys: p.controllers.Keys(), Cipher: p.spec.Control.Cipher,
		Adopt: func(cluster datastore.Cluster) error { return p.spec.adopt(cluster, p.joinAPI) },
	}
	adminSocket, err := socket.ListenPrivate(datadir.AdminSocket)
	if err != nil {
		return nil, err
	}
	units := []lifecycle.Unit{
		{Name: "commands", Run: func(ctx context.Context, _ func()) error { return unixhttp.Serve(ctx, adminSocket, commands.Handler()) }},
		{Name: "shared", Run: p.controllers.OnChange("the tokens and keys cannot be written", p.follow)},
		{Name: "keys", Needs: afterAccess, Run: p.controllers.OnChange("the keys for Secrets are not in use", func(ctx context.Context, _ datastore.Cluster) error {
			return p.controllers.Keys().Confirm(ctx, p.spec.Node)
		})},
	}
	if p.store.kine != nil {
		listener, err := socket.ListenPrivate(datadir.DatastoreSocket)
		if err != nil {
			return nil, err
		}
		units = append(units, forever("datastore", nil, func() error { return p.store.kine.Serve(listener) }))
	}
	if p.spec.Datastore.Shared() {
		units = append(units,
			lifecycle.Unit{Name: "poll", Needs: afterAccess, Run: p.poll},
			lifecycle.Unit{Name: "fingerprints", Run: p.keepFingerprints})
	} else {
		units = append(units,
			lifecycle.Unit{Name: "compaction", Run: lifecycle.Background(p.keepSQLite)},
			lifecycle.Unit{Name: "integrity", Run: lifecycle.Background(func(ctx context.Context) error {
				return p.spec.explainLoss(p.store.sqlite.AwaitDamage(ctx))
			})})
	}
	if !archive.Settings.Disabled {
		units = append(units, lifecycle.Unit{Name: "snapshots", Needs: afterAccess, Run: func(ctx context.Context, _ func()) error {
			return archive.RunSchedule(ctx, p.store.Store, p.log, p.problems)
		}})
	}
	return units, nil
}
