package helm

import (
	"context"
	"slices"

	"helm.sh/helm/v4/pkg/kube"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"skerry/pkg/prune"
)

// keeper is Helm's client, but for the two methods through which Helm deletes. So an uninstall, an
// upgrade and a hook all leave data where it is.
type keeper struct {
	*kube.Client
	ctx     context.Context
	config  *rest.Config
	release string

	kept    []prune.Kept
	deleted []prune.Ref
}

// Delete serves uninstalls, and the clearing away of hooks.
func (k *keeper) Delete(resources kube.ResourceList, policy metav1.DeletionPropagation) (*kube.Result, []error) {
	doomed, err := k.deletable(resources, false)
	if err != nil {
		return nil, []error{err}
	} else if len(doomed) == 0 {
		return &kube.Result{}, nil
	}
	result, errs := k.Client.Delete(doomed, policy)
	k.note(result)
	return result, errs
}

// Update deletes the originals that are not among the targets, so it is not told of those that stay.
func (k *keeper) Update(originals, targets kube.ResourceList, opts ...kube.ClientUpdateOption) (*kube.Result, error) {
	doomed, err := k.deletable(originals.Difference(targets), true)
	if err != nil {
		return &kube.Result{}, err
	}
	result, err := k.Client.Update(append(originals.Intersect(targets), doomed...), targets, opts...)
	k.note(result)
	return result, err
}

// deletable, with onlyOwn, does not take the stored release's word for what is its own: editors can rewrite that.
func (k *keeper) deletable(resources kube.ResourceList, onlyOwn bool) (kube.ResourceList, error) {
	if len(resources) == 0 {
		return nil, nil
	}
	client, err := prune.NewClient(k.ctx, k.config)
	if err != nil {
		return nil, err
	}
	var doomed kube.ResourceList
	for i, ref := range refs(resources) {
		live, err := client.Get(k.ctx, ref)
		if err != nil {
			return nil, err
		} else if live == nil {
			continue
		}
		reason, err := k.whyKeep(client, *live)
		if err != nil {
			return nil, err
		}
		if reason == "" && onlyOwn && (live.Release() == "" || live.Meta.Annotations["meta.helm.sh/release-namespace"] != k.Namespace) {
			reason = "it is not marked as this release's"
		}
		if kept := (prune.Kept{Ref: live.Ref, Reason: reason}); reason == "" {
			doomed = append(doomed, resources[i])
		} else if !slices.Contains(k.kept, kept) {
			k.kept = append(k.kept, kept)
		}
	}
	return doomed, nil
}

func (k *keeper) whyKeep(client *prune.Client, live prune.Object) (string, error) {
	switch release := live.Release(); {
	case live.Record() != "":
		return "a file in the manifests directory has declared it", nil
	case release != "" && release != k.release:
		return "the release " + release + " has it now", nil
	}
	return client.WhyKeep(k.ctx, live)
}

func (k *keeper) note(result *kube.Result) {
	if result != nil {
		k.deleted = append(k.deleted, refs(result.Deleted)...)
	}
}

func refs(resources kube.ResourceList) []prune.Ref {
	list := make([]prune.Ref, len(resources))
	for i, r := range resources {
		list[i] = prune.Ref{Kind: r.Mapping.GroupVersionKind.GroupKind(), Namespace: r.Namespace, Name: r.Name}
	}
	return list
}
