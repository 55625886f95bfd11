package helmcharts

import (
	"context"
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/retry"

	"skerry/pkg/helmtask"
)

var errUnfinished = errors.New("the release is not as the HelmChart has it")

// reconcile reads from the API, since a cache may lack the status that was just written. It returns
// when to look again, or 0 for never. After an error the chart is tried again.
func (c *controller) reconcile(ctx context.Context, name cache.ObjectName) (again time.Duration, err error) {
	in, err := c.read(ctx, name)
	if err != nil {
		return 0, unlessGone(err)
	}
	if _, unmanaged := in.chart.Annotations[unmanagedAnnotation]; unmanaged {
		return 0, c.hold(ctx, name, false)
	}
	if in.chart.DeletionTimestamp != nil {
		return 0, c.uninstall(ctx, name, in)
	}
	if err := c.hold(ctx, name, true); err != nil {
		return 0, err
	}
	task, err := in.task(ctx)
	if again = releaseInterval; in.readsSecrets() {
		again = secretInterval
	}
	if err == nil && in.chart.Status.finished(in.digest()) && !c.isRemoved(ctx, in) {
		return again, c.confirm(ctx, in)
	}
	if err == nil {
		err = errors.Join(in.checkSecrets(), c.checkConfigs(ctx))
	}
	if err == nil {
		task.Source, err = in.source(ctx)
	}
	outcome := helmtask.Outcome{Reason: helmtask.InvalidInput}
	if err != nil {
		outcome.Message = err.Error()
	} else {
		task.Source.StaticDir, task.Cluster = c.StaticDir, c.Cluster
		if outcome, err = c.deploy(ctx, in, task); err != nil {
			return 0, err
		}
	}
	status := statusAfter(in, task.Namespace, outcome)
	c.tellOfFailure(ctx, in, status)
	return again, c.report(ctx, in, status)
}

// isRemoved reports whether a release that was deployed is surely gone, as after `helm uninstall`.
func (c *controller) isRemoved(ctx context.Context, in *inputs) bool {
	if in.chart.Status.reason() != deployed {
		return false
	}
	records := corev1.SchemeGroupVersion.WithResource("secrets")
	if in.chart.Spec.Driver == "configmap" {
		records.Resource = "configmaps"
	}
	list, err := c.names.Resource(records).Namespace(in.release().Namespace).List(ctx, metav1.ListOptions{
		LabelSelector: "owner=helm,status notin (uninstalled,superseded),name=" + in.chart.Name,
	})
	return err == nil && len(list.Items) == 0
}

func (c *controller) read(ctx context.Context, name cache.ObjectName) (*inputs, error) {
	object, err := c.objects.Resource(charts).Namespace(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	in := &inputs{core: c.core, gatewayAPI: c.GatewayAPI}
	if in.chart, err = decode[helmChart](object); err != nil {
		return nil, err
	}
	in.jobFields = jobFieldsOf(object)
	if object, err = c.objects.Resource(configs).Namespace(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{}); err != nil {
		return in, unlessGone(err)
	}
	config, err := decode[helmChartConfig](object)
	in.config = config.Spec
	return in, err
}

func (c *controller) uninstall(ctx context.Context, name cache.ObjectName, in *inputs) error {
	if !slices.Contains(in.chart.Finalizers, finalizer) {
		return nil
	}
	// Deleting the kind deletes every HelmChart, and says nothing about any one release.
	if defined, err := c.defined(ctx, charts); err != nil {
		return err
	} else if !defined {
		c.Log.Warn("the CRD of the HelmChart " + name.String() + " was deleted, and skerry kept its release; " +
			"to remove that, use `helm uninstall`")
		return c.hold(ctx, name, false)
	}
	task := in.release()
	task.Uninstall = true
	if outcome, err := c.deploy(ctx, in, task); err != nil {
		return err
	} else if outcome.Reason != "" {
		outcome.Message = uninstalling + outcome.Message
		return errors.Join(errUnfinished, c.report(ctx, in, statusAfter(in, task.Namespace, outcome)))
	}
	return c.hold(ctx, name, false)
}

// checkConfigs stops an upgrade that would drop values because all HelmChartConfigs have gone with their CRD.
func (c *controller) checkConfigs(ctx context.Context) error {
	if defined, err := c.defined(ctx, configs); err != nil || defined {
		return err
	}
	return errors.New("the CRD of HelmChartConfig was deleted, so values may be missing; put the HelmChartConfigs " +
		"in the manifests directory, and restart the server")
}

// defined reports whether a kind's CRD exists, and is not being deleted.
func (c *controller) defined(ctx context.Context, kind schema.GroupVersionResource) (bool, error) {
	definition, err := c.objects.Resource(definitions).Get(ctx, kind.GroupResource().String(), metav1.GetOptions{})
	return err == nil && definition.GetDeletionTimestamp() == nil, unlessGone(err)
}

// hold adds or removes the finalizer.
func (c *controller) hold(ctx context.Context, name cache.ObjectName, held bool) error {
	client := c.objects.Resource(charts).Namespace(name.Namespace)
	return unlessGone(retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		object, err := client.Get(ctx, name.Name, metav1.GetOptions{})
		if err != nil || slices.Contains(object.GetFinalizers(), finalizer) == held {
			return err
		}
		finalizers := slices.DeleteFunc(object.GetFinalizers(), func(f string) bool { return f == finalizer })
		if held {
			finalizers = append(finalizers, finalizer)
		}
		object.SetFinalizers(finalizers)
		_, err = client.Update(ctx, object, metav1.UpdateOptions{})
		return err
	}))
}

// confirm carries the conditions over a change that means nothing to the release: `kubectl wait`
// heeds only those of the current generation.
func (c *controller) confirm(ctx context.Context, in *inputs) error {
	status := in.chart.Status
	if status.SecretKeys == nil && status.reason() == deployed {
		status.SecretKeys = in.filled
	}
	status.Conditions = slices.Clone(status.Conditions)
	for i := range status.Conditions {
		status.Conditions[i].ObservedGeneration = in.chart.Generation
	}
	return c.report(ctx, in, status)
}

func (c *controller) report(ctx context.Context, in *inputs, status chartStatus) error {
	status, notes := withNotes(in, status)
	if !reflect.DeepEqual(status, in.chart.Status) {
		patch, err := json.Marshal([]map[string]any{
			{"op": "test", "path": "/metadata/uid", "value": in.chart.UID},
			{"op": "add", "path": "/status", "value": status},
		})
		if err != nil {
			return err
		}
		_, err = c.objects.Resource(charts).Namespace(in.chart.Namespace).
			Patch(ctx, in.chart.Name, types.JSONPatchType, patch, metav1.PatchOptions{}, "status")
		if err != nil {
			return unlessGone(err)
		}
		for _, note := range notes {
			c.warn(ctx, "HelmChart", &in.chart, ignoredReason, note.Error())
		}
	}
	if !status.finished(status.Inputs) {
		return errUnfinished
	}
	return nil
}

func unlessGone(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
