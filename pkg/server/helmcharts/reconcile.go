package helmcharts

import (
	"context"
	"encoding/json"
	"errors"
	"reflect"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/retry"

	"skerry/pkg/upstream/helm"
)

var errUnsettled = errors.New("the release is not as the HelmChart has it")

// reconcile reads from the API, since a cache may lack the status that was just written. It reports
// whether the chart follows Secrets. After an error the chart is tried again.
func (c *controller) reconcile(ctx context.Context, name cache.ObjectName) (followsSecrets bool, err error) {
	in, err := c.read(ctx, name)
	if err != nil {
		return false, unlessGone(err)
	}
	if _, unmanaged := in.chart.Annotations[unmanagedAnnotation]; unmanaged {
		return false, c.hold(ctx, name, false)
	}
	if in.chart.DeletionTimestamp != nil {
		return false, c.uninstall(ctx, name, in)
	}
	if err := c.hold(ctx, name, true); err != nil {
		return false, err
	}
	task, err := in.task(ctx)
	if err == nil && in.chart.Status.settled(in.digest()) {
		return in.readsSecrets(), c.confirm(ctx, in)
	}
	if err == nil {
		task.Source, err = in.source(ctx)
	}
	outcome := helm.Outcome{Reason: helm.InvalidInput}
	if err != nil {
		outcome.Message = err.Error()
	} else {
		task.Access, task.Source.StaticDir = c.Admin, c.StaticDir
		outcome = c.Helm.Run(ctx, task)
	}
	return in.readsSecrets(), c.report(ctx, in, statusAfter(in, task.Namespace, outcome))
}

func (c *controller) read(ctx context.Context, name cache.ObjectName) (*inputs, error) {
	object, err := c.objects.Resource(charts).Namespace(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	in := &inputs{core: c.core}
	if in.chart, err = decode[helmChart](object); err != nil {
		return nil, err
	}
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
	task := in.release()
	task.Access, task.Uninstall = c.Admin, true
	if outcome := c.Helm.Run(ctx, task); outcome.Reason != "" {
		outcome.Message = "uninstalling: " + outcome.Message
		return errors.Join(errUnsettled, c.report(ctx, in, statusAfter(in, task.Namespace, outcome)))
	}
	return c.hold(ctx, name, false)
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
	status.Conditions = slices.Clone(status.Conditions)
	for i := range status.Conditions {
		status.Conditions[i].ObservedGeneration = in.chart.Generation
	}
	return c.report(ctx, in, status)
}

func (c *controller) report(ctx context.Context, in *inputs, status chartStatus) error {
	if !reflect.DeepEqual(status, in.chart.Status) {
		patch, _ := json.Marshal([]map[string]any{
			{"op": "test", "path": "/metadata/uid", "value": in.chart.UID},
			{"op": "add", "path": "/status", "value": status},
		})
		_, err := c.objects.Resource(charts).Namespace(in.chart.Namespace).Patch(ctx, in.chart.Name, types.JSONPatchType, patch, metav1.PatchOptions{}, "status")
		if err != nil {
			return unlessGone(err)
		}
	}
	if !status.settled(status.Inputs) {
		return errUnsettled
	}
	return nil
}

func unlessGone(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
