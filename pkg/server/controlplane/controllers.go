package controlplane

import (
	"context"
	"errors"
	"log/slog"
	"time"

	wranglercore "github.com/rancher/wrangler/v3/pkg/generated/controllers/core"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"skerry/pkg/health"
	"skerry/pkg/lifecycle"
	"skerry/pkg/network/servicelb"
	"skerry/pkg/server/addons"
	"skerry/pkg/server/egress"
	"skerry/pkg/server/join"
	upstream "skerry/pkg/upstream/controlplane"
)

const (
	retryInterval = 50 * time.Millisecond
	// patience is how long a step may fail before the user hears of it.
	patience = time.Minute
	workers  = 2
)

// controllers are skerry's own clients of the API on a server.
type controllers struct {
	spec      Spec
	ids       identities
	log       *slog.Logger
	problems  *health.Board
	store     *store
	client    kubernetes.Interface
	admin     kubernetes.Interface
	factory   *wranglercore.Factory
	installer *addons.Installer
	joinAPI   *join.Server
	egress    *egress.Egress
}

func newControllers(spec Spec, ids identities, store *store, joinAPI *join.Server, log *slog.Logger, problems *health.Board) (*controllers, error) {
	client, clientErr := kubernetes.NewForConfig(ids.controller.REST())
	admin, adminErr := kubernetes.NewForConfig(ids.admin.REST())
	factory, factoryErr := wranglercore.NewFactoryFromConfig(ids.controller.REST())
	installer, installerErr := addons.NewInstaller(ids.admin.REST(), spec.Cluster, log)
	if err := errors.Join(clientErr, adminErr, factoryErr, installerErr); err != nil {
		return nil, err
	}
	c := &controllers{
		spec: spec, ids: ids, log: log, problems: problems, store: store, admin: admin,
		client: client, factory: factory, installer: installer, joinAPI: joinAPI,
		egress: egress.New(spec.Cluster, spec.Node, spec.Kubelet, factory.Core().V1().Node(), client),
	}
	installer.Skips = spec.manifests().Skips
	joinAPI.Tunnel = c.egress.Accept
	return c, nil
}

// grantAccess waits for the API, gives skerry's parts their roles, and lets nodes enrol.
func (c *controllers) grantAccess(ctx context.Context, _ func()) error {
	if err := c.insist(ctx, "the apiserver is not ready", func(ctx context.Context) error {
		return apiReady(ctx, c.client.Discovery().RESTClient())
	}); err != nil {
		return err
	}
	if err := c.insist(ctx, "skerry's roles cannot be applied", c.installer.Access); err != nil {
		return err
	}
	if err := c.insist(ctx, "the server's name cannot be claimed", c.claimName); err != nil {
		return err
	}
	c.joinAPI.Admit(c.passwords())
	return nil
}

func (c *controllers) run(ctx context.Context, serving func()) error {
	c.egress.Register(ctx)
	if err := errors.Join(c.factory.Sync(ctx), c.factory.Start(ctx, workers)); err != nil {
		return err
	}
	c.egress.Synced()
	serving()
	return c.lead(ctx)
}

// leaderUnits write what the whole cluster shares, so they run on one server at a time.
func (c *controllers) leaderUnits() []lifecycle.Unit {
	return append(c.addonUnits(), []lifecycle.Unit{
		{Name: "CoreDNS", Run: func(ctx context.Context, _ func()) error {
			return c.insist(ctx, "CoreDNS cannot be applied", c.installer.CoreDNS)
		}},
		{Name: "type checker", Run: lifecycle.Background(func(ctx context.Context) error {
			if !c.spec.runsTypeChecker() {
				return nil
			}
			return upstream.RunTypeChecker(ctx, c.admin)
		})},
		{Name: "load balancer", Run: func(ctx context.Context, _ func()) error {
			return servicelb.RunController(ctx, servicelb.ControllerOptions{API: c.ids.controller.REST(), Cluster: c.spec.Cluster, Log: c.log})
		}},
	}...)
}

func (c *controllers) passwords() join.Passwords {
	return join.Passwords{Secrets: c.client.CoreV1().Secrets(metav1.NamespaceSystem)}
}

// insist repeats step until it succeeds, and reports trouble if that takes long.
func (c *controllers) insist(ctx context.Context, trouble string, step func(context.Context) error) error {
	defer c.problems.Set(trouble)
	started, reported := time.Now(), false
	return lifecycle.Poll(ctx, retryInterval, func() bool {
		err := step(ctx)
		if err != nil && !reported && time.Since(started) > patience {
			reported = true
			c.problems.Set(trouble, health.New("control-plane-stuck", "%s: %v", trouble, err).
				Fix("read %s/%s.log", c.spec.Dir.Logs(), Name))
		}
		if err != nil && reported {
			lifecycle.Sleep(ctx, 5*time.Second)
		}
		return err == nil
	})
}
