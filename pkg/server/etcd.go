package server

import (
	"bytes"
	"context"
	"errors"
	"os"
	"strings"

	"skerry/pkg/agent"
	"skerry/pkg/agent/lastrun"
	"skerry/pkg/atomicfile"
	"skerry/pkg/config"
	"skerry/pkg/datadir"
	"skerry/pkg/health"
	"skerry/pkg/latest"
	"skerry/pkg/lifecycle"
	"skerry/pkg/lifecycle/child"
	"skerry/pkg/logging"
	"skerry/pkg/network/plan"
	"skerry/pkg/server/datastore"
	"skerry/pkg/server/etcd"
	"skerry/pkg/server/launch"
	"skerry/pkg/server/snapshot"
)

// etcdUnit runs the server's member of embedded etcd, and restarts it when its address changes. It
// counts in starts each time that the member has become a voter.
func etcdUnit(cfg config.Config, own launch.Spec, plans *latest.Value[plan.Plan], env agent.Env, starts *latest.Value[int]) lifecycle.Unit {
	return lifecycle.Unit{Name: etcd.Name, Phase: "embedded etcd", Run: func(ctx context.Context, ready func()) error {
		restarts := &latest.Value[int]{}
		spec := latest.Map2(ctx, plans, restarts, func(p plan.Plan, restarts int) etcd.Spec {
			addr := p.Advertise.Addr()
			if len(p.Internal) > 0 {
				addr = p.Internal[0]
			}
			return etcd.Spec{
				Dir: datadir.Dir(cfg.DataDir), Node: cfg.Node.Name, Debug: cfg.Logging.Debug, Addr: addr,
				Server: strings.TrimPrefix(cfg.Join.ServerURL, "https://"), Token: own.Token, NodePassword: own.NodePassword,
				Cluster: cfg.Cluster, Datastore: cfg.Control.Datastore, CertLifetime: cfg.Control.CertLifetime,
				Snapshots: cfg.Control.Snapshots, APIPort: cfg.Control.Port, Restarts: restarts,
			}
		})
		return child.Process[etcd.Spec]{
			Name: etcd.Name, Spec: spec, Logs: env.Logs, Log: env.Log, Problems: env.Problems,
			Env: func(etcd.Spec) []string { return []string{"NO_PROXY=*", "no_proxy=*"} },
			Reached: func(stage child.Stage) {
				if stage == etcd.Outdated {
					restarts.Set(restarts.Get() + 1)
					return
				}
				starts.Set(starts.Get() + 1)
				ready()
			},
		}.Run(ctx)
	}}
}

// Archive returns a server's snapshots as its configuration has them.
func Archive(cfg config.Config) snapshot.Archive {
	return snapshot.Archive{Dir: datadir.Dir(cfg.DataDir), Server: cfg.Node.Name, Settings: cfg.Control.Snapshots}
}

// Restore replaces a stopped server's datastore with a snapshot, and returns what to tell the user.
func Restore(ctx context.Context, cfg config.Config, name string, checkStored func([]byte) error, skipUnreadable bool) ([]string, error) {
	token, err := loadToken(cfg)
	if err != nil {
		return nil, err
	}
	logging.QuietLibraries()
	kind := datastore.KindOf(cfg)
	restored, err := Archive(cfg).Restore(ctx, name, snapshot.Target{
		Kind: kind, Token: token, Config: cfg, CheckStored: checkStored, SkipUnreadable: skipUnreadable,
	})
	if err != nil {
		return nil, err
	}
	// Wherever the cluster was, it is here now.
	if err := errors.Join(lastrun.Restored(datadir.Dir(cfg.DataDir), cfg.Node), os.RemoveAll(datadir.ClusterLocation)); err != nil {
		return nil, err
	}
	lines := []string{"The cluster as it was at " + restored.Taken.Format("2006-01-02 15:04:05 MST") + " is restored into " + string(kind) + "."}
	if restored.Kept != "" {
		lines = append(lines, "What it replaces is kept in "+restored.Kept+".")
	}
	return append(append(lines, restored.Notes...), nextSteps(cfg, kind)), nil
}

// Reset carries out cluster-reset on a stopped server, and returns what to tell the user.
func Reset(ctx context.Context, cfg config.Config, checkStored func([]byte) error) ([]string, error) {
	// An init system would restart a server that has the key in its configuration, without end.
	marker, done := resetMarker(cfg), []byte(cfg.Control.Datastore.RestorePath+"\n")
	if last, _ := os.ReadFile(marker); bytes.Equal(last, done) { // Usually there is none.
		return nil, health.New("reset-done", "this cluster-reset has been carried out already").Fix("start the server without it")
	}
	lines, err := reset(ctx, cfg, checkStored)
	if err != nil {
		return nil, err
	}
	return lines, atomicfile.Write(marker, done, 0o600)
}

// resetMarker exists from a reset until the next ordinary start.
func resetMarker(cfg config.Config) string {
	return datadir.Dir(cfg.DataDir).Server("db", "reset-done")
}

func reset(ctx context.Context, cfg config.Config, checkStored func([]byte) error) ([]string, error) {
	if name := cfg.Control.Datastore.RestorePath; name != "" {
		return Restore(ctx, cfg, name, checkStored, false)
	}
	lock, err := datadir.Inspect(datadir.Dir(cfg.DataDir))
	if err != nil {
		return nil, err
	}
	defer lock.Release()
	lines, err := etcd.Reset(ctx, datadir.Dir(cfg.DataDir))
	return append(lines, nextSteps(cfg, config.EmbeddedEtcd)), err
}

func nextSteps(cfg config.Config, kind config.DatastoreKind) string {
	steps := "Start the server."
	if cfg.Control.Datastore.Reset {
		steps = "Start the server, without cluster-reset."
	}
	if kind == config.EmbeddedEtcd {
		steps += " Then start the other servers; if this one has a new address, give them its URL as their server."
	}
	return steps
}
