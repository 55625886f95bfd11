package agent

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"skerry/pkg/agent/containerd"
	"skerry/pkg/agent/cri"
	"skerry/pkg/agent/preflight"
	"skerry/pkg/config"
	"skerry/pkg/latest"
	"skerry/pkg/lifecycle/child"
	"skerry/pkg/network/plan"
	"skerry/pkg/payload"
	"skerry/pkg/reconcile"
	"skerry/pkg/registries"
)

func (n *Node) ownsRuntime() bool { return n.cfg.Runtime.Socket == "" }

func (n *Node) cniConfigDir() string {
	if n.ownsRuntime() {
		return containerd.CNIConfigDir(n.dir)
	}
	return cri.HostCNI.Config
}

func (n *Node) runtimeSpec(p plan.Plan) containerd.Spec {
	return containerd.Spec{
		Dir: n.dir, Runtime: n.cfg.Runtime, OwnCNI: ownsCNI(p), Path: []string{toolsDir}, Internal: registries.Internal(p.Cluster),
	}
}

// runRuntime runs containerd, or gives the host's runtime what it needs for skerry's pod network.
func (n *Node) runRuntime(ctx context.Context, ready func()) error {
	published := containerd.SocketsOf(n.cfg.Runtime).Publish()
	n.env.Problems.Set("SELinux", preflight.Unconfined(n.cfg.Runtime, preflight.SELinuxSwitch)...)
	if !n.ownsRuntime() {
		if ownsCNI(n.Plan().Get()) {
			n.env.Problems.Set("cni files", cri.HostCNI.Rivals()...)
		}
		return errors.Join(published, cri.HostCNI.Lend(payload.CNIDir(n.dir)))
	}
	if err := errors.Join(published, cri.HostCNI.Withdraw(payload.CNIDir(n.dir))); err != nil {
		return err
	}
	ready()
	return child.Process[containerd.Spec]{
		Name: containerd.Name, Spec: latest.Map(ctx, n.Plan(), n.runtimeSpec), Env: containerd.Spec.Env,
		Probe: cri.Probe(containerd.SocketsOf(n.cfg.Runtime).Runtime),
		Logs:  n.env.Logs, Log: n.env.Log, Problems: n.env.Problems,
	}.Run(ctx)
}

// keepImages fills any containerd with the built-in images. Another runtime brings its own pause
// image, and its user has to load CoreDNS.
func (n *Node) keepImages(ctx context.Context, ready func()) error {
	name, sockets := containerd.Name, containerd.SocketsOf(n.cfg.Runtime)
	if !n.ownsRuntime() {
		var err error
		if name, err = cri.Await(ctx, sockets.Runtime, n.env.Problems); err != nil {
			return err
		}
	}
	if name == containerd.Name {
		return containerd.KeepImages(ctx, n.runtimeSpec(n.Plan().Get()), n.env.Problems, ready)
	}
	ready()
	go reconcile.Loop{Resync: time.Minute}.Run(ctx, func(context.Context, bool) reconcile.Next {
		n.env.Problems.Set("image archives", containerd.UnimportedArchives(n.dir)...)
		return reconcile.Done
	})
	if !n.Plan().Get().Cluster.Enabled(config.CoreDNS) {
		return nil
	}
	return cri.Offer(ctx, cmp.Or(sockets.Images, sockets.Runtime), cri.Image{
		Name: payload.CoreDNS.Name(), Archive: n.dir.Agent("builtin-images", "coredns.tar"),
		Write: func(w io.Writer) error { return payload.CoreDNS.WriteArchive(w, n.dir) },
	}, n.env.Problems)
}
