package addons

import (
	"context"
	"errors"
	"slices"

	"github.com/rancher/wrangler/v3/pkg/apply"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"skerry/pkg/config"
	"skerry/pkg/prune"
)

// Metrics registers the metrics API, or withdraws it.
func (i *Installer) Metrics(ctx context.Context) error {
	return i.component(ctx, config.MetricsServer, i.cluster.Enabled(config.MetricsServer), i.values())
}

// Traefik applies Traefik's HelmChart, or deletes it.
func (i *Installer) Traefik(ctx context.Context) error {
	return i.component(ctx, config.Traefik, i.cluster.Enabled(config.Traefik) && !i.cluster.DisableHelm, i.values())
}

// HelmKinds defines HelmChart and HelmChartConfig, or removes the definitions. The caller
// makes sure that they have no objects.
func (i *Installer) HelmKinds(ctx context.Context, defined bool) error {
	return i.install(ctx, "helm", defined, i.values())
}

// LocalStorage applies the local-path class, or removes it. It is the default unless another is.
func (i *Installer) LocalStorage(ctx context.Context) error {
	classes, err := i.client.StorageV1().StorageClasses().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	values := i.values()
	values.OtherDefaultClass = slices.ContainsFunc(classes.Items, func(class storagev1.StorageClass) bool {
		return class.Name != "local-path" && class.Annotations["storageclass.kubernetes.io/is-default-class"] == "true"
	})
	return i.component(ctx, config.LocalStorage, i.cluster.Enabled(config.LocalStorage), values)
}

// remove spares an object of the same name that the user has made. wrangler cannot do it: with no
// objects to apply, it knows no namespace to look in.
func (i *Installer) remove(ctx context.Context, setID string, objects []runtime.Object) error {
	var errs []error
	for _, object := range objects {
		wanted, kind := object.(metav1.Object), object.GetObjectKind().GroupVersionKind()
		resource, _ := meta.UnsafeGuessKindToResource(kind)
		client := i.objects.Resource(resource).Namespace(wanted.GetNamespace())
		found, err := client.Get(ctx, wanted.GetName(), metav1.GetOptions{})
		if err == nil && found.GetAnnotations()[apply.LabelID] == setID &&
			found.GetLabels()[prune.ForbidLabel] != "false" && found.GetDeletionTimestamp() == nil {
			// A file of the user's may take the object over at this moment.
			err = client.Delete(ctx, found.GetName(), *metav1.NewRVDeletionPrecondition(found.GetResourceVersion()))
			if err == nil {
				ref := prune.Ref{Kind: kind.GroupKind(), Namespace: found.GetNamespace(), Name: found.GetName()}
				i.log.Info("pruned " + ref.String() + ": its component is disabled")
			}
		}
		if !apierrors.IsNotFound(err) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}
