package controllers

import (
	"context"
	"os"

	"skerry/pkg/config"
	"skerry/pkg/helmtask"
	"skerry/pkg/lifecycle"
	"skerry/pkg/localpath"
	"skerry/pkg/network/policy"
	"skerry/pkg/server/egress"
	"skerry/pkg/server/helmcharts"
	"skerry/pkg/server/manifests"
	"skerry/pkg/server/outcomes"
	"skerry/pkg/warnings"
)

func (c *Controllers) manifests() manifests.Directory {
	return manifests.Directory(c.Dir.Server("manifests"))
}

// addonUnits are what a cluster has beyond Kubernetes and its network. One that is disabled
// removes what it made.
func (c *Controllers) addonUnits() []lifecycle.Unit {
	unit := func(name string, run func(context.Context) error) lifecycle.Unit {
		return lifecycle.Unit{Name: name, Run: lifecycle.Background(run)}
	}
	cluster := c.Cluster
	return []lifecycle.Unit{
		unit("pod directory", policy.Directory{API: c.client, Disabled: cluster.DisableNetworkPolicy, Problems: c.Problems}.Run),
		unit("manifests", manifests.Deployer{
			Directory: c.manifests(), Server: c.Node, Disabled: cluster.Disabled,
			Admin: c.Admin.REST(), Problems: c.Problems, Log: c.Log,
		}.Run),
		unit("metrics", func(ctx context.Context) error {
			return c.retry(ctx, "the metrics API cannot be registered", c.installer.Metrics)
		}),
		unit("runtimes", func(ctx context.Context) error {
			return c.retry(ctx, "the RuntimeClasses cannot be made", c.installer.RuntimeClasses)
		}),
		unit("volumes", c.runVolumes),
		unit("Helm", c.runHelm),
	}
}

func (c *Controllers) runVolumes(ctx context.Context) error {
	if !c.Cluster.Enabled(config.LocalStorage) {
		return c.retry(ctx, "the local-path class cannot be removed", c.installer.LocalStorage)
	}
	go func() {
		applied := c.retry(ctx, "the local-path class cannot be applied", c.installer.LocalStorage) == nil
		if applied && !c.installer.Skips(string(config.LocalStorage)) {
			outcomes.WatchLocalClass(ctx, c.admin, c.Problems)
		}
	}()
	go localpath.ReportForeignConfig(ctx, c.admin, c.Problems)
	recorder := warnings.Events(ctx, c.client, "local-path")
	return localpath.Controller{API: c.client, Nodes: c.nodes, Events: recorder, Problems: c.Problems}.Run(ctx)
}

func (c *Controllers) runHelm(ctx context.Context) error {
	options := helmcharts.Options{
		Admin: c.Admin, StaticDir: c.Dir.Server("static"), Log: c.Log, Problems: c.Problems,
		Cluster: helmtask.Cluster{Domain: c.Cluster.Domain, Egress: egress.Socket}, GatewayAPI: c.Cluster.Enabled(config.GatewayAPI),
		// This process is told to use no proxy at all, and charts come from outside.
		Helm: helmtask.Runner{Env: []string{"NO_PROXY=" + c.NoProxy, "no_proxy=" + c.NoProxy}, Log: os.Stderr},
	}
	if c.Cluster.DisableHelm {
		return c.retry(ctx, "the Helm controller cannot be retired", func(ctx context.Context) error {
			if err := c.installer.Traefik(ctx); err != nil {
				return err
			}
			if empty, err := helmcharts.Retire(ctx, options); err != nil || !empty {
				return err
			}
			return c.installer.HelmKinds(ctx, false)
		})
	}
	if err := c.retry(ctx, "HelmChart cannot be defined", func(ctx context.Context) error { return c.installer.HelmKinds(ctx, true) }); err != nil {
		return err
	}
	go func() {
		_ = c.retry(ctx, "Traefik's HelmChart cannot be applied", c.installer.Traefik) // Only ctx ends it.
	}()
	return helmcharts.Run(ctx, options)
}
