// Package controlplane is the child process that holds a server's kine, apiserver, controller
// manager, scheduler, join API and cluster controllers. If one of them stops, all do.
package controlplane

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"path/filepath"
	"time"

	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/joinapi"
	"skerry/pkg/latest"
	"skerry/pkg/lifecycle"
	"skerry/pkg/lifecycle/child"
	"skerry/pkg/lifecycle/idle"
	"skerry/pkg/server/controllers"
	"skerry/pkg/server/datastore"
	"skerry/pkg/server/egress"
	"skerry/pkg/server/join"
	"skerry/pkg/server/launch"
	"skerry/pkg/socket"
	upstream "skerry/pkg/upstream/controlplane"
)

// Spec is all that the control plane is told.
type Spec launch.Spec

// process is the running control plane.
type process struct {
	spec        Spec
	ids         identities
	store       *store
	joinAPI     *join.Server
	controllers *controllers.Controllers
	log         *slog.Logger
	problems    *health.Tracker
}

func (p *process) controllerOptions() controllers.Options {
	s := p.spec
	opts := controllers.Options{
		SANs: p.spec.Control.TLSSANs,
		Dir:  s.Dir, Node: s.Node, Advertise: s.Advertise, Kubelet: s.Kubelet,
		Cluster: s.Cluster, NoProxy: s.NoProxy, Admin: p.ids.admin, Controller: p.ids.controller, JoinAPI: p.joinAPI,
		Datastore: s.Datastore, Store: p.store.Store, Records: p.store.records, Members: p.store.members, Archive: s.archive(),
		Log: p.log, LogFile: filepath.Join(s.Dir.Logs(), launch.Name+".log"), Problems: p.problems,
	}
	if !s.Control.DisableAgent {
		opts.NodePassword = s.NodePassword
	}
	if s.runsTypeChecker() {
		opts.TypeChecker = upstream.RunTypeChecker
	}
	return opts
}

// Main runs the control plane until the process is ended.
func Main(spec Spec, parent *child.Parent) error {
	ctx, log, started := context.Background(), parent.Logger(spec.Logging.Debug), time.Now()
	if !spec.mayProfile() {
		idle.SkipHeapProfile()
	}
	idle.GatherTimers() // It has hundreds.
	kube, err := upstream.NewControlPlane(spec.apiServerArgs(), spec.controllerManagerArgs(), spec.schedulerArgs())
	if err != nil {
		return err
	}
	kube.ServeMetrics, kube.Alone = spec.Cluster.Enabled(config.MetricsServer), !spec.Datastore.Shared()
	mux, err := launch.OpenPort(spec.Bind, spec.Control.Port, spec.Cluster.APIAddrs...)
	if err != nil {
		return err
	}
	problems := parent.Tracker()
	store, err := spec.openStore(ctx, problems)
	if err == nil {
		err = spec.enterMinor(ctx, store.records, parent)
	}
	if err != nil {
		return err
	}
	cluster := store.records.Current.Get()
	// Among several servers, another may turn encryption on at any time.
	if !spec.Control.OwnEncryption() && (spec.Datastore.Shared() || cluster.Bundle.Keyring.Used()) {
		kube.EncryptWith(spec.encryptionFile())
	}
	kube.Revoked = func(who upstream.Caller) bool {
		now := store.records.Current.Get()
		return now.Admin.Ends(who.Name, who.Groups) || now.Removed.Ends(who.Name, who.Groups) || now.Removed.HadUID(who.NodeUID)
	}
	latest.Follow(ctx, &store.records.Current, func(datastore.Cluster) { kube.EndRevokedWatches() })
	kube.Ahead = store.ahead
	ids, err := spec.issueIdentities(ctx, store.records, true)
	if err != nil {
		return err
	}
	joinAPI := &join.Server{Self: spec.self(), Cluster: spec.Cluster, CertLifetime: spec.Control.CertLifetime, Log: log}
	joinAPI.Encrypt, joinAPI.SANs = store.records.ChooseWireGuard, store.records.SANs
	joinAPI.Unhealthy.Store(spec.Datastore.Shared())
	if err := store.admitServers(joinAPI); err != nil {
		return err
	}
	p := &process{spec: spec, ids: ids, store: store, joinAPI: joinAPI, log: log, problems: problems}
	if p.controllers, err = controllers.New(p.controllerOptions()); err != nil {
		return err
	}
	kube.Paths = p.controllers.ClusterView()
	egressSocket, err := socket.ListenPrivate(egress.Socket)
	if err := errors.Join(err, spec.adopt(cluster, joinAPI), joinAPI.Present(ids.serving)); err != nil {
		return err
	}
	storeUnits, err := p.storeUnits()
	if err != nil {
		return err
	}
	parent.Reached(launch.Opened)
	// Before the first answer to a client: from then on the data may hold writes that must be kept.
	api := &firstUse{Listener: mux.API, before: func() error {
		parent.Reached(launch.Listening)
		data := spec.data()
		if err := data.Served(); err != nil {
			return err
		}
		return data.DropCopy()
	}}

	return lifecycle.Run(ctx, log, started, append(p.units(ctx, kube, parent, started, listeners{api, mux.Join, egressSocket}), storeUnits...))
}

type listeners struct{ api, join, egress net.Listener }

func (p *process) units(
	ctx context.Context, kube *upstream.ControlPlane, parent *child.Parent, started time.Time, on listeners,
) []lifecycle.Unit {
	units := []lifecycle.Unit{
		forever("join API", nil, func() error { return p.joinAPI.Serve(on.join) }),
		forever("egress", nil, func() error { return p.controllers.Egress.Serve(ctx, on.egress) }),
		forever("apiserver", nil, func() error { return kube.RunAPIServer(ctx, on.api) }),
		{Name: "access", Run: p.controllers.GrantAccess},
		{Name: "outcomes", Needs: []string{"access"}, Run: p.controllers.JudgeOutcomes},
		{Name: "renewal", Run: p.renew},
		{Name: "CAs", Needs: []string{"access"}, Run: func(ctx context.Context, _ func()) error { return p.followRotation(ctx, parent) }},
		{Name: "releases", Run: lifecycle.Background(p.controllers.Supplier.Run)},
		{Name: "minor", Needs: []string{"access"}, Run: func(ctx context.Context, _ func()) error { return p.followMinor(ctx, parent) }},
		{Name: "age", Run: restartInTime(started)},
		// Upstream's other components give up on an API that is slow to start, so they come after.
		forever("controller manager", []string{"access"}, kube.RunControllerManager),
		{Name: "controllers", Needs: []string{"access"}, Run: func(ctx context.Context, _ func()) error {
			return p.controllers.Run(ctx, func() { parent.Reached(launch.Serving) })
		}},
	}
	if !p.spec.Control.DisableScheduler {
		units = append(units, forever("scheduler", []string{"access"}, kube.RunScheduler))
	}
	return units
}

// forever makes a unit of something that only the end of the process can stop.
func forever(name string, needs []string, run func() error) lifecycle.Unit {
	return lifecycle.Unit{Name: name, Needs: needs, Run: func(ctx context.Context, _ func()) error {
		failed := make(chan error, 1)
		go func() { failed <- run() }()
		select {
		case err := <-failed:
			return err
		case <-ctx.Done():
			return nil
		}
	}}
}

// firstUse is a listener that does something before it accepts its first connection.
type firstUse struct {
	net.Listener
	before func() error
}

func (l *firstUse) Accept() (net.Conn, error) {
	if l.before != nil {
		if err := l.before(); err != nil {
			return nil, err
		}
		l.before = nil
	}
	return l.Listener.Accept()
}

func (s Spec) self() joinapi.Server { return joinapi.Server{Name: s.Node, Addrs: s.APIAddrs} }
