package helm

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"skerry/pkg/helmtask"

	"helm.sh/helm/v4/pkg/action"
	"helm.sh/helm/v4/pkg/chart"
	chartv2 "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	"helm.sh/helm/v4/pkg/kube"
	"helm.sh/helm/v4/pkg/release/common"
	release "helm.sh/helm/v4/pkg/release/v1"
	releaseutil "helm.sh/helm/v4/pkg/release/v1/util"
	"helm.sh/helm/v4/pkg/storage/driver"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

const (
	ownerLabel = "skerry.io/helmchart-namespace"
	maxHistory = 10
)

var vitalKinds = []string{"v1 Service", "apps/v1 Deployment", "apps/v1 DaemonSet", "apps/v1 StatefulSet"}

// operation is a task at work on the cluster.
type operation struct {
	helmtask.Task
	config *action.Configuration
	// archive is the chart, once it has been fetched.
	archive []byte
	// hooks starts as Task.Hooks, and follows what this task writes.
	hooks *string
	// unknown becomes Outcome.Unknown.
	unknown *string
}

func perform(ctx context.Context, t helmtask.Task) helmtask.Outcome {
	// The helm command's name, so that either may take over from the other without conflicts.
	kube.ManagedFieldsManager = "helm"
	o := operation{Task: t, config: action.NewConfiguration(), hooks: new(t.Hooks), unknown: new(string)}
	if err := o.config.Init(newClients(t.Access.REST(), t.Namespace), t.Namespace, t.Driver); err != nil {
		return helmtask.Failure(helmtask.InvalidInput, err)
	}
	client := &keeper{Client: o.config.KubeClient.(*kube.Client), ctx: ctx, config: t.Access.REST(), release: t.Name}
	client.Namespace = t.Namespace
	if o.config.KubeClient = client; t.Confined {
		o.config.RESTClientGetter = confinedClients{o.config.RESTClientGetter, t.Owner}
	}
	outcome := o.run(ctx)
	outcome.Deleted, outcome.Kept, outcome.Hooks = client.deleted, client.kept, *o.hooks
	outcome.Unknown = *o.unknown
	return outcome
}

func (o operation) run(ctx context.Context) helmtask.Outcome {
	t := o.Task
	last, err := o.last()
	switch {
	case err != nil:
		return helmtask.Failure(helmtask.ReleaseFailed, err)
	case last != nil && last.Labels[ownerLabel] != "" && last.Labels[ownerLabel] != t.Owner:
		if t.Uninstall {
			return helmtask.Outcome{}
		}
		return helmtask.Failure(helmtask.InvalidInput, fmt.Errorf("the release %s in %s belongs to the HelmChart in the namespace %s; choose another name",
			t.Name, t.Namespace, last.Labels[ownerLabel]))
	case t.Uninstall:
		// A release that this HelmChart never came to manage is someone else's.
		if last != nil && last.Labels[ownerLabel] == t.Owner {
			if err := o.uninstall(ctx); err != nil {
				return helmtask.Failure(helmtask.ReleaseFailed, err)
			}
		}
		return helmtask.Outcome{}
	}
	outcome := o.deploy(ctx, last)
	if last, err = o.last(); err != nil && outcome.Reason == "" {
		// Without the revision, the HelmChart would not note where its release is.
		return helmtask.Failure(helmtask.ReleaseFailed, err)
	}
	if last != nil && last.Labels[ownerLabel] == t.Owner {
		if outcome.Revision = last.Version; outcome.Reason == "" {
			outcome.Chart = last.Chart.Name() + "-" + last.Chart.Metadata.Version
			outcome.Vital = vitalObjects(last)
			if t.AsOnK3s {
				outcome.GatewayKinds = gatewayKinds(last)
			}
		}
	}
	return outcome
}

func vitalObjects(r *release.Release) (names []string) {
	for _, document := range releaseutil.SplitManifests(r.Manifest) {
		var object metav1.PartialObjectMetadata
		if yaml.Unmarshal([]byte(document), &object) == nil && slices.Contains(vitalKinds, object.APIVersion+" "+object.Kind) {
			names = append(names, object.Kind+" "+cmp.Or(object.Namespace, r.Namespace)+"/"+object.Name)
		}
	}
	slices.Sort(names)
	return names[:min(len(names), helmtask.MaxVital)]
}

// last returns the newest revision, or nil if there is no release.
func (o operation) last() (*release.Release, error) {
	found, err := o.config.Releases.Last(o.Name)
	if errors.Is(err, driver.ErrReleaseNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	last, ok := found.(*release.Release)
	if !ok {
		return nil, fmt.Errorf("the release %s is in a format of a later Helm", o.Name)
	}
	return last, nil
}

func (o operation) deploy(ctx context.Context, last *release.Release) helmtask.Outcome {
	values, err := mergedValues(o.Task)
	if err != nil {
		return helmtask.Failure(helmtask.InvalidInput, err)
	}
	from := source{o.Source, &services{o.Cluster, o.Access.REST(), o.Owner}}
	if o.archive, err = from.fetch(ctx); err != nil {
		return helmtask.Failure(helmtask.ChartUnavailable, err)
	}
	loaded, err := o.chartFor(values)
	if err != nil {
		return helmtask.Failure(helmtask.InvalidInput, err)
	}
	if o.AsOnK3s {
		*o.unknown = outsideSchema(loaded, values)
	}
	if last != nil && last.Info.Status != common.StatusUninstalled {
		if err := from.checkNotStale(loaded.Metadata, last.Chart.Metadata); err != nil {
			return helmtask.Failure(helmtask.InvalidInput, err)
		}
	}
	if last, err = o.recover(ctx, last); err != nil {
		return helmtask.Failure(helmtask.ReleaseFailed, err)
	}
	if err := o.renewDefinitions(ctx, loaded); err != nil {
		return helmtask.Failure(helmtask.ReleaseFailed, err)
	}
	if last == nil {
		return o.judge(0, o.install(ctx, loaded, values))
	}
	outcome := o.judge(last.Version, o.advance(ctx, last, loaded, values))
	if outcome.Reason != helmtask.ReleaseFailed || !o.Reinstall {
		return outcome
	}
	// The upgrade has changed the chart and the values that it was given.
	if values, err = mergedValues(o.Task); err == nil {
		loaded, err = o.chartFor(values)
	}
	if err != nil {
		return helmtask.Failure(helmtask.InvalidInput, err)
	}
	if err := o.uninstall(ctx); err != nil {
		return helmtask.Failure(helmtask.ReleaseFailed, err)
	}
	return o.judge(0, o.install(ctx, loaded, values))
}

// judge tells a chart that Helm refused, and so recorded no revision of, from one that failed in
// the cluster.
func (o operation) judge(revisionBefore int, err error) helmtask.Outcome {
	if err == nil {
		return helmtask.Outcome{}
	}
	// A failure that cannot be judged must not lead to a reinstall.
	if last, lastErr := o.last(); last == nil || last.Version == revisionBefore {
		return helmtask.Failure(helmtask.InvalidInput, errors.Join(err, lastErr))
	}
	return helmtask.Failure(helmtask.ReleaseFailed, err)
}

// recover clears what an interrupted run has left, on which Helm would refuse to work.
func (o operation) recover(ctx context.Context, last *release.Release) (*release.Release, error) {
	switch {
	case last == nil:
	case last.Info.Status == common.StatusUninstalling || last.Info.Status == common.StatusUninstalled:
		return nil, o.uninstall(ctx)
	case last.Info.Status.IsPending():
		if last.Labels[ownerLabel] == "" && time.Since(last.Info.LastDeployed) < o.Timeout {
			return nil, errors.New("another Helm is at work on this release")
		}
		last.SetStatus(common.StatusFailed, "interrupted")
		return last, o.config.Releases.Update(last)
	}
	return last, nil
}

// chartFor loads the chart, and moves values that were written for k3s to where it has them.
func (o operation) chartFor(values table) (*chartv2.Chart, error) {
	loaded, err := load(o.archive)
	if err == nil && o.AsOnK3s {
		followMoves(loaded, values)
	}
	return loaded, err
}

func load(archive []byte) (*chartv2.Chart, error) {
	loaded, err := loader.LoadArchive(bytes.NewReader(archive))
	if err != nil {
		return nil, fmt.Errorf("this is not a chart's archive: %w", err)
	}
	if loaded.Metadata.Type == "library" {
		return nil, errors.New("a library chart cannot be installed")
	}
	var needs []chart.Dependency
	for _, dependency := range loaded.Metadata.Dependencies {
		needs = append(needs, dependency)
	}
	return loaded, action.CheckDependencies(loaded, needs)
}

func (o operation) install(ctx context.Context, loaded *chartv2.Chart, values map[string]any) error {
	install := action.NewInstall(o.config)
	install.ReleaseName, install.Namespace, install.Labels = o.Name, o.Namespace, map[string]string{ownerLabel: o.Owner}
	install.Timeout, install.WaitStrategy = o.Timeout, kube.HookOnlyStrategy
	install.CreateNamespace, install.TakeOwnership = o.CreateNamespace, o.TakeOwnership
	install.ServerSideApply = o.ServerSide != "false"
	install.ForceConflicts = o.ForceConflicts && install.ServerSideApply
	install.SkipSchemaValidation, install.SkipCRDs = o.AsOnK3s, o.AsOnK3s
	install.Replace, o.config.Releases.MaxHistory = true, maxHistory
	install.PostRenderer = o.confinement(ctx, nil)
	written, err := install.RunWithContext(ctx, loaded, values)
	o.vouchFor(written)
	return err
}

func (o operation) upgrade(ctx context.Context, last *release.Release, loaded *chartv2.Chart, values map[string]any) error {
	upgrade := action.NewUpgrade(o.config)
	upgrade.Namespace, upgrade.Labels = o.Namespace, map[string]string{ownerLabel: o.Owner}
	upgrade.Timeout, upgrade.WaitStrategy = o.Timeout, kube.HookOnlyStrategy
	upgrade.TakeOwnership, upgrade.ServerSideApply = o.TakeOwnership, o.ServerSide
	serverSide := o.ServerSide == "true" || o.ServerSide == "auto" && last.ApplyMethod == string(release.ApplyMethodServerSideApply)
	upgrade.ForceConflicts, upgrade.SkipSchemaValidation = o.ForceConflicts && serverSide, o.AsOnK3s
	// Otherwise taking away the last value would bring back all the old ones.
	upgrade.ResetValues, upgrade.MaxHistory = true, maxHistory
	upgrade.PostRenderer = o.confinement(ctx, last)
	written, err := upgrade.RunWithContext(ctx, o.Name, loaded, values)
	o.vouchFor(written)
	return err
}

func (o operation) uninstall(ctx context.Context) error {
	plain := o.config.Releases.Driver
	o.config.Releases.Driver = checkedHooks{plain, o, ctx}
	defer func() { o.config.Releases.Driver = plain }()
	uninstall := action.NewUninstall(o.config)
	uninstall.Timeout, uninstall.WaitStrategy, uninstall.DeletionPropagation = o.Timeout, kube.HookOnlyStrategy, "background"
	_, err := uninstall.Run(o.Name)
	return err
}
