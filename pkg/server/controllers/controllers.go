// Package controllers holds skerry's own clients of the API on a server: those that every server runs, and
// the leader's. It does not link the apiserver.
package controllers

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"

	wranglercore "github.com/rancher/wrangler/v3/pkg/generated/controllers/core"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"skerry/pkg/apicache"
	"skerry/pkg/config"
	"skerry/pkg/datadir"
	"skerry/pkg/health"
	"skerry/pkg/lifecycle"
	"skerry/pkg/network/servicelb/controller"
	"skerry/pkg/pki"
	"skerry/pkg/server/addons"
	"skerry/pkg/server/carotation"
	"skerry/pkg/server/datastore"
	"skerry/pkg/server/egress"
	"skerry/pkg/server/encryption"
	"skerry/pkg/server/etcd"
	"skerry/pkg/server/join"
	"skerry/pkg/server/nodes"
	"skerry/pkg/server/outcomes"
	"skerry/pkg/server/sites"
	"skerry/pkg/server/snapshot"
	"skerry/pkg/server/upgrades"
	"skerry/pkg/upstream/storage"
)

const workers = 2

// Options are what the controllers need.
type Options struct {
	Dir  datadir.Dir
	Node string
	// Advertise is where the cluster finds this server's API, and Kubelet where its kubelet listens.
	Advertise, Kubelet netip.AddrPort
	// NodePassword is empty on a server that has no node.
	NodePassword config.Secret
	Cluster      config.Cluster
	SANs         []string
	// NoProxy is the user's NO_PROXY, which this process's own environment lacks.
	NoProxy string

	// Admin may do anything, and Controller what its role allows.
	Admin, Controller pki.Access
	JoinAPI           *join.Server
	// TypeChecker, unless it is nil, runs the checker of admission policies.
	TypeChecker func(context.Context, kubernetes.Interface) error

	Datastore config.DatastoreKind
	Store     storage.Store
	Records   *datastore.Records
	Archive   snapshot.Archive
	// Members is nil without embedded etcd.
	Members *etcd.Members

	Log      *slog.Logger
	LogFile  string
	Problems *health.Tracker
}

// Controllers are those of one server.
type Controllers struct {
	Options
	client, admin kubernetes.Interface
	// factory holds the process's one cache of Nodes. nodes is a view of it.
	factory   *wranglercore.Factory
	nodes     *apicache.Cache[*corev1.Node]
	installer *addons.Installer
	Egress    *egress.Egress
	Supplier  *upgrades.Supplier
	contests  *health.Contests
	judge     nodes.Judge
}

// New starts nothing.
func New(opts Options) (*Controllers, error) {
	client, clientErr := kubernetes.NewForConfig(opts.Controller.REST())
	admin, adminErr := kubernetes.NewForConfig(opts.Admin.REST())
	factory, factoryErr := wranglercore.NewFactoryFromConfig(opts.Controller.REST())
	installer, installerErr := addons.NewInstaller(opts.Admin.REST(), opts.Cluster, opts.Log)
	if err := errors.Join(clientErr, adminErr, factoryErr, installerErr); err != nil {
		return nil, err
	}
	c := &Controllers{
		Options: opts, contests: &health.Contests{}, admin: admin, client: client, factory: factory, installer: installer,
		Egress: egress.New(opts.Cluster, opts.Node, opts.Kubelet, factory.Core().V1().Node(), client),
	}
	installer.Skips = c.manifests().Skips
	c.Supplier = &upgrades.Supplier{
		Self: opts.Node, Store: upgrades.Store(opts.Dir), Records: opts.Records, Peers: c.asServer, NoProxy: opts.NoProxy, Problems: opts.Problems,
	}
	opts.JoinAPI.Upgrades = c.Supplier
	opts.JoinAPI.Tunnel, opts.JoinAPI.Label = c.Egress.Accept, nodes.Labeler{Nodes: client.CoreV1().Nodes()}.Apply
	return c, nil
}

// Tokens returns those that admit agents.
func (c *Controllers) Tokens() join.Tokens {
	return join.Tokens{Secrets: c.admin.CoreV1().Secrets(metav1.NamespaceSystem)}
}

// Rotator returns what replaces the CAs.
func (c *Controllers) Rotator() carotation.Rotator {
	return carotation.Rotator{
		Records: c.Records, API: c.admin, Tokens: c.Tokens(), Absent: c.AbsentServers, Problems: c.Problems,
		Snapshot: func(ctx context.Context) error {
			_, err := c.snapshot(ctx, snapshot.TokenRotated)
			return err
		},
	}
}

// snapshot returns where it has saved one, or "" if they are disabled.
func (c *Controllers) snapshot(ctx context.Context, name string) (string, error) {
	if c.Archive.Settings.Disabled {
		return "", nil
	}
	saved, err := c.Archive.Save(ctx, c.Store, name)
	if len(saved) == 0 {
		return "", err
	}
	// A bucket that is out of reach is no reason to stop.
	if _, pruneErr := c.Archive.Prune(ctx, name); err != nil || pruneErr != nil {
		c.Log.Warn("the snapshot "+name+" is saved, but not all is done", "error", errors.Join(err, pruneErr))
	}
	return saved[0].Location + " on " + c.Node, nil
}

// Keys returns those that encrypt Secrets.
func (c *Controllers) Keys() encryption.Keys {
	return encryption.Keys{Records: c.Records, Store: c.Store, Admin: c.admin}
}

// GrantAccess waits for the API, gives skerry's parts their roles, and lets nodes join.
func (c *Controllers) GrantAccess(ctx context.Context, _ func()) error {
	if err := c.awaitAPI(ctx, sleepingHooks...); err != nil {
		return err
	}
	if err := c.retry(ctx, "skerry's roles cannot be applied", c.installer.Access); err != nil {
		return err
	}
	if err := c.retry(ctx, "the server's name cannot be reserved", c.reserveName); err != nil {
		return err
	}
	c.JoinAPI.Admit(c.passwords())
	return c.awaitAPI(ctx)
}

// Run calls serving once the Nodes are known, and then stands for election.
func (c *Controllers) Run(ctx context.Context, serving func()) (err error) {
	if c.nodes, err = apicache.Shared[*corev1.Node](ctx, c.factory.Core().V1().Node().Informer()); err != nil {
		return err
	}
	c.Egress.Register(ctx)
	c.judge = c.newJudge(ctx)
	c.judge.Register(ctx, c.factory.Core().V1().Node())
	if err := errors.Join(c.factory.Sync(ctx), c.factory.Start(ctx, workers)); err != nil {
		return err
	}
	c.Egress.Synced()
	serving()
	return c.lead(ctx)
}

// JudgeOutcomes reports what does not work in the cluster, until ctx ends.
func (c *Controllers) JudgeOutcomes(ctx context.Context, _ func()) error {
	go outcomes.WatchWrites(ctx, c.Store, c.contests, c.Problems)
	return outcomes.Components{API: c.admin, Admin: c.Admin.REST(), Cluster: c.Cluster, Problems: c.Problems}.Run(ctx)
}

// leaderUnits write what the whole cluster shares, so they run on one server at a time.
func (c *Controllers) leaderUnits() []lifecycle.Unit {
	return append(c.addonUnits(), []lifecycle.Unit{
		{Name: "CoreDNS", Run: func(ctx context.Context, _ func()) error {
			return c.retry(ctx, "CoreDNS cannot be applied", c.installer.CoreDNS)
		}},
		{Name: "coredns-custom", Run: lifecycle.Background(func(ctx context.Context) error {
			if c.Cluster.Enabled(config.CoreDNS) {
				outcomes.WatchCustomDNS(ctx, c.admin, c.Problems)
			}
			return nil
		})},
		{Name: "sites", Run: lifecycle.Background(sites.Controller{Admin: c.admin, Nodes: c.nodes, Problems: c.Problems}.Run)},
		{Name: "type checker", Run: lifecycle.Background(func(ctx context.Context) error {
			if c.TypeChecker == nil {
				return nil
			}
			return c.TypeChecker(ctx, c.admin)
		})},
		{Name: "load balancer", Run: func(ctx context.Context, _ func()) error {
			return controller.Run(ctx, controller.Options{Nodes: c.nodes, Contests: c.contests, API: c.Controller.REST(), Cluster: c.Cluster, Log: c.Log})
		}},
	}...)
}

func (c *Controllers) passwords() join.Passwords {
	return join.Passwords{Secrets: c.client.CoreV1().Secrets(metav1.NamespaceSystem)}
}
