// Package server runs a server: a control plane in a child process, beside an ordinary node.
package server

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"time"

	"skerry/pkg/agent"
	"skerry/pkg/agent/kubelet"
	"skerry/pkg/agent/preflight"
	"skerry/pkg/config"
	"skerry/pkg/datadir"
	"skerry/pkg/datadir/guard"
	"skerry/pkg/health"
	"skerry/pkg/latest"
	"skerry/pkg/lifecycle"
	"skerry/pkg/lifecycle/child"
	"skerry/pkg/network/plan"
	"skerry/pkg/pki"
	"skerry/pkg/server/admin"
	"skerry/pkg/server/apiaddress"
	"skerry/pkg/server/datastore"
	"skerry/pkg/server/launch"
	"skerry/pkg/socket/unixhttp"
	"skerry/pkg/version"
)

// Run runs a server until ctx ends.
func Run(ctx context.Context, cfg config.Config, env agent.Env) error {
	lock, err := preflight.Check(cfg)
	if err != nil {
		return err
	}
	defer lock.Release()
	data := guard.Data{Dir: datadir.Dir(cfg.DataDir), Version: version.Build()}
	if err := data.Check(); err != nil {
		return err
	}
	if err := checkDatastore(cfg); err != nil {
		return err
	}
	spec, err := baseSpec(cfg)
	if err != nil {
		return err
	}
	env.CAs, env.LastSnapshot = spec.CAs, func() time.Time { return Archive(cfg).Newest(ctx) }
	node, err := newNode(ctx, cfg, env)
	if err != nil {
		return err
	}
	if err := lock.Create(); err != nil {
		return err
	}
	if spec.NodePassword, err = node.Begin(ctx); err != nil {
		return err
	}
	if err := os.RemoveAll(resetMarker(cfg)); err != nil {
		return err
	}
	if env.WentBack {
		if _, err := data.UndoOther(); err != nil {
			return fmt.Errorf("restore the database from before the upgrade: %w", err)
		}
	}
	if err := data.Begin(func(served string) error { return snapshotBeforeUpgrade(ctx, cfg, served, env.Log) }); err != nil {
		return err
	}

	return lifecycle.Run(ctx, env.Log, env.Started, units(ctx, cfg, env, spec, node))
}

func units(ctx context.Context, cfg config.Config, env agent.Env, spec launch.Spec, node *agent.Node) []lifecycle.Unit {
	stage, etcdStarts, restart := &latest.Value[child.Stage]{}, &latest.Value[int]{}, &latest.Value[bool]{}
	units := []lifecycle.Unit{
		{Name: agent.DatastoreUnit, Phase: "datastore and CAs", Run: func(ctx context.Context, ready func()) error {
			return runControlPlane(ctx, spec, node.Plan(), etcdStarts, env, func(reached child.Stage) {
				if reached == launch.RestartAll {
					restart.Set(true)
					return
				}
				stage.Set(reached)
				ready()
			})
		}},
		{Name: "location", Needs: []string{agent.DatastoreUnit}, Run: func(context.Context, func()) error {
			if err := recordLocation(spec.Dir); err != nil {
				env.Log.Warn("cannot record where the cluster is kept: " + err.Error())
			}
			return nil
		}},
		{Name: agent.ListeningUnit, Needs: []string{agent.DatastoreUnit}, Run: func(ctx context.Context, _ func()) error {
			_, err := stage.Await(ctx, func(s child.Stage) bool { return s != launch.Opened })
			return err
		}},
		{Name: agent.APIUnit, Needs: []string{agent.DatastoreUnit}, Phase: "Kubernetes API", Run: func(ctx context.Context, _ func()) error {
			_, err := stage.Await(ctx, func(s child.Stage) bool { return s == launch.Serving })
			return err
		}},
		{Name: "restart", Run: lifecycle.Background(func(ctx context.Context) error {
			_, err := restart.Await(ctx, func(wanted bool) bool { return wanted })
			return cmp.Or(err, lifecycle.ErrRestart)
		})},
	}
	if spec.Datastore == config.EmbeddedEtcd {
		member := etcdUnit(cfg, spec, node.Plan(), env, etcdStarts)
		units[0].Needs = []string{member.Name}
		units = slices.Insert(units, 0, member)
	}
	env.Problems.Set("datastore keys", cfg.UnusedWith(spec.Datastore)...)
	if cfg.Control.DisableAgent {
		env.Problems.Set("egress", agentlessProblems(cfg.Cluster)...)
	}
	address := &apiaddress.Keeper{
		Addrs: cfg.Cluster.APIAddrs, Server: cfg.Node.Name, Port: cfg.Control.Port, Facts: node.Facts(),
		Problems: env.Problems, Log: env.Log,
	}
	// It needs the control plane only so that it stops first.
	units = append(units, lifecycle.Unit{Name: "api-address", Needs: []string{agent.DatastoreUnit}, Run: lifecycle.Background(address.Run)})
	return append(units, node.Units(func() {
		address.AwaitAnswer(ctx)
		announce(cfg, node.Plan().Get(), env)
	})...)
}

// newNode checks the server's port, and returns its own node.
func newNode(ctx context.Context, cfg config.Config, env agent.Env) (*agent.Node, error) {
	mux, portErr := launch.OpenPort(cfg.Network.BindAddress, cfg.Control.Port)
	if problem, _ := health.As(portErr); portErr == nil {
		mux.Close()
	} else if problem.Code == "port-taken" {
		return nil, portErr
	}
	node, err := agent.OnServer(ctx, cfg, env, Listeners(cfg))
	// A bind-address that waits for the network is there once the node has begun.
	if err != nil || slices.Contains(node.Plan().Get().StandIn, cfg.Network.BindAddress) {
		return node, err
	}
	return node, portErr
}

// Listeners returns the ports of a machine's programs, whatever its role.
func Listeners(cfg config.Config) plan.Listeners {
	listeners := agent.Listeners(cfg)
	if cfg.Role == config.RoleServer && datastore.KindOf(cfg) == config.EmbeddedEtcd {
		listeners.Etcd = plan.EtcdPeerPort
	}
	return listeners
}

// loadToken returns the configured token, or none where the server can do with its own copy.
func loadToken(cfg config.Config) (pki.Token, error) {
	return pki.LoadJoinToken(cfg.Join, datadir.Dir(cfg.DataDir).Server("token"))
}

func baseSpec(cfg config.Config) (launch.Spec, error) {
	token, err := loadToken(cfg)
	if err != nil {
		return launch.Spec{}, err
	}
	agentToken, err := pki.LoadToken(cfg.Control.AgentToken, cfg.Control.AgentTokenFile)
	return launch.Spec{
		Dir: datadir.Dir(cfg.DataDir), Node: cfg.Node.Name, Logging: cfg.Logging, Control: cfg.Control, Cluster: cfg.Cluster,
		Datastore: datastore.KindOf(cfg), CAs: datastore.ReadyFor(datadir.Dir(cfg.DataDir)),
		Token: token, AgentToken: agentToken, Bind: cfg.Network.BindAddress, Kubelet: kubelet.LocalAddr(cfg),
		NoProxy: cmp.Or(os.Getenv("NO_PROXY"), os.Getenv("no_proxy")),
	}, err
}

// runControlPlane restarts the control plane when the addresses in its certificate change.
func runControlPlane(ctx context.Context, base launch.Spec, plans *latest.Value[plan.Plan], etcdStarts *latest.Value[int], env agent.Env, reached func(child.Stage)) error {
	data := guard.Data{Dir: base.Dir, Version: version.Build()}
	minor := latest.Of(data.ActingMinor())
	placed := latest.Map2(ctx, plans, etcdStarts, func(p plan.Plan, starts int) launch.Spec {
		spec := base
		spec.EtcdStarts = starts
		spec.Addrs, spec.Advertise, spec.APIAddrs = slices.Concat(p.Internal, p.External), p.Advertise, p.APIAddrs
		return spec
	})
	spec := latest.Map2(ctx, placed, minor, func(spec launch.Spec, minor uint) launch.Spec {
		spec.Minor = minor
		return spec
	})
	process := child.Process[launch.Spec]{
		Name: launch.Name, Spec: spec, Logs: env.Logs, Log: env.Log, Problems: env.Problems,
		Reached: func(stage child.Stage) {
			switch stage {
			case launch.Outdated:
				minor.Set(data.ActingMinor())
			default:
				reached(stage)
			}
		},
		Probe: child.HTTPProbe(unixhttp.Transport(datadir.AdminSocket), unixhttp.URL),
		// The apiserver would send its connections to kubelets and webhooks to a proxy.
		Env: func(launch.Spec) []string { return []string{"NO_PROXY=*", "no_proxy=*"} },
	}
	if base.Datastore.Shared() {
		process.BeforeStop = admin.StepDown
	}
	return process.Run(ctx)
}

func agentlessProblems(cluster config.Cluster) []health.Problem {
	if cluster.Egress == config.EgressPod || cluster.Egress == config.EgressCluster {
		return nil
	}
	return []health.Problem{health.New("pods-unreachable",
		"with disable-agent this server has no pod network, so it cannot reach webhooks or aggregated APIs in pods").
		Fix("set egress-selector-mode to pod or cluster")}
}

func announce(cfg config.Config, p plan.Plan, env agent.Env) {
	dir, address := datadir.Dir(cfg.DataDir), p.Advertise.String()
	if floating := cfg.Cluster.APIAddrs; len(floating) > 0 {
		address = netip.AddrPortFrom(floating[0], cfg.Control.Port).String()
	} else if slices.Contains(p.StandIn, p.Advertise.Addr()) {
		address = fmt.Sprintf("<this host, once it has a network>:%d", p.Advertise.Port())
	}
	env.Announce(
		fmt.Sprintf("Use it:       sudo skerry kubectl get nodes   (any kubectl works with %s)", cfg.Control.Kubeconfig.Path),
		fmt.Sprintf("Join a node:  sudo skerry agent --server https://%s --token-file <a copy of %s>",
			address, dir.Server("agent-token")),
	)
}
