package controlplane

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	kubeversion "k8s.io/apimachinery/pkg/util/version"

	"skerry/pkg/config"
	"skerry/pkg/datadir/guard"
	"skerry/pkg/install/trial"
	"skerry/pkg/lifecycle"
	"skerry/pkg/lifecycle/child"
	"skerry/pkg/server/datastore"
	"skerry/pkg/server/launch"
	"skerry/pkg/version"
)

const (
	emulationFlag = "emulated-version"
	// steadyAfter is how long a control plane serves before the others count on it.
	steadyAfter = 10 * time.Second
)

// pinnedMinor returns the Kubernetes that the user's own flag has the apiserver act as, or 0.
func (s Spec) pinnedMinor() uint {
	text, _ := config.LastArg(s.Control.APIServerArgs, emulationFlag)
	if pinned, err := kubeversion.ParseMajorMinor(strings.TrimPrefix(text, "kube=")); err == nil {
		return pinned.Minor()
	}
	return 0
}

// data returns the server's, as this control plane serves it.
func (s Spec) data() guard.Data {
	data := guard.Data{Dir: s.Dir, Version: version.Build(), Minor: s.Minor}
	if pinned := s.pinnedMinor(); pinned > 0 {
		data.Minor = pinned
	}
	return data
}

func (s Spec) run(steady bool) datastore.ServerRun {
	return datastore.ServerRun{Version: version.String(), Minor: s.data().Minor, Pinned: s.pinnedMinor() > 0, CAs: s.CAs, Steady: steady}
}

// enterMinor records this start. It does not return if the cluster acts as another Kubernetes than this control plane would.
func (s Spec) enterMinor(ctx context.Context, records *datastore.Records, parent *child.Parent) error {
	if err := records.SetRun(ctx, s.Node, s.run(false)); err != nil {
		return err
	}
	if cluster := records.Current.Get(); s.isOutdated(cluster) {
		return s.restartAs(ctx, cluster.Versions.Minor, parent)
	}
	return nil
}

func (s Spec) isOutdated(cluster datastore.Cluster) bool {
	return s.pinnedMinor() == 0 && cluster.Versions.Minor != 0 && cluster.Versions.Minor != s.Minor
}

func (s Spec) restartAs(ctx context.Context, minor uint, parent *child.Parent) error {
	if err := guard.CheckStep(fmt.Sprintf("v1.%d", minor), version.Build()); err != nil {
		return err
	}
	if err := s.data().ActAs(minor); err != nil {
		return err
	}
	parent.Reached(launch.Outdated)
	<-ctx.Done()
	return nil
}

// followMinor says when this control plane is steady, and restarts it in its turn when the cluster's minor is raised.
func (p *process) followMinor(ctx context.Context, parent *child.Parent) error {
	records := p.store.records
	lifecycle.Sleep(ctx, steadyAfter)
	if lifecycle.Poll(ctx, time.Second, func() bool {
		return !trial.Read().Open() && records.SetRun(ctx, p.spec.Node, p.spec.run(true)) == nil
	}) != nil {
		return nil // Only ctx ends the wait.
	}
	cluster, err := records.Current.Await(ctx, func(cluster datastore.Cluster) bool {
		return p.spec.isOutdated(cluster) && !slices.ContainsFunc(cluster.Servers, func(other datastore.Server) bool {
			run := cluster.Versions.Servers[other.Name]
			return other.Name < p.spec.Node && !run.Pinned && (run.Minor != cluster.Versions.Minor || !run.Steady)
		})
	})
	if err != nil {
		return nil // As above.
	}
	p.log.Info(fmt.Sprintf("the control plane restarts as Kubernetes 1.%d", cluster.Versions.Minor))
	return p.spec.restartAs(ctx, cluster.Versions.Minor, parent)
}
