package autodeploy

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/rancher/wrangler/v3/pkg/apply"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	coreapply "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/kubernetes"
)

const (
	recordLabel = "skerry.io/manifest"
	// applyRate lifts wrangler's limit of one apply a second.
	applyRate = 1000
)

// set is the objects that one file has made. Its record is a ConfigMap in kube-system, which holds
// the kinds to look through when pruning, and tells people how the file fared.
type set struct {
	file    string
	api     kubernetes.Interface
	applier apply.Apply
	kinds   []schema.GroupVersionKind
}

func (s *set) recordName() string { return fmt.Sprintf("manifest-%.8x", sha256.Sum256([]byte(s.file))) }

// load reads the record, if there is one.
func (s *set) load(ctx context.Context) error {
	record, err := s.api.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, s.recordName(), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	// A damaged record only means that less is pruned.
	_ = json.Unmarshal([]byte(record.Data["kinds"]), &s.kinds)
	return nil
}

func (s *set) save(ctx context.Context, status string) error {
	kinds, _ := json.Marshal(s.kinds)
	record := coreapply.ConfigMap(s.recordName(), metav1.NamespaceSystem).WithLabels(map[string]string{recordLabel: "true"}).
		WithData(map[string]string{"file": s.file, "kinds": string(kinds), "status": status})
	_, err := s.api.CoreV1().ConfigMaps(metav1.NamespaceSystem).Apply(ctx, record, metav1.ApplyOptions{FieldManager: "skerry", Force: true})
	return err
}

// owned makes wrangler look in every namespace. It sets no owner reference, so losing the record
// deletes nothing.
func (s *set) owned(ctx context.Context) apply.Apply {
	owner := &corev1.ConfigMap{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: s.recordName()},
	}
	return s.applier.WithContext(ctx).WithOwner(owner).WithDynamicLookup().WithDefaultNamespace(metav1.NamespaceDefault).WithRateLimiting(applyRate)
}

func withKinds(kinds []schema.GroupVersionKind, objects []object) []schema.GroupVersionKind {
	for _, o := range objects {
		if !slices.Contains(kinds, o.GroupVersionKind()) {
			kinds = append(kinds, o.GroupVersionKind())
		}
	}
	return kinds
}

func plain(objects ...object) []runtime.Object {
	list := make([]runtime.Object, len(objects))
	for i, o := range objects {
		list[i] = o.Unstructured
	}
	return list
}

// note records the objects' kinds before any of them is made, so that a crash orphans nothing.
func (s *set) note(ctx context.Context, objects []object) error {
	known := len(s.kinds)
	if s.kinds = withKinds(s.kinds, objects); len(s.kinds) == known {
		return nil
	}
	return s.save(ctx, "applying")
}

// put creates and updates objects, and prunes nothing.
func (s *set) put(ctx context.Context, objects []object) error {
	keeping := s.owned(ctx).WithNoDelete()
	if len(objects) == 0 || keeping.ApplyObjects(plain(objects...)...) == nil {
		return nil
	}
	// One by one, to name the line.
	for _, o := range objects {
		if err := keeping.ApplyObjects(plain(o)...); err != nil {
			return fmt.Errorf("line %d: %s %s: %w", o.line, o.GetKind(), o.GetName(), err)
		}
	}
	return nil
}

// prune deletes what the file once made and no longer has.
func (s *set) prune(ctx context.Context, objects []object) error {
	var served []schema.GroupVersionKind
	for _, kind := range s.kinds {
		resources, err := s.api.Discovery().ServerResourcesForGroupVersion(kind.GroupVersion().String())
		if apierrors.IsNotFound(err) {
			continue
		} else if err != nil {
			return err
		}
		if slices.ContainsFunc(resources.APIResources, func(r metav1.APIResource) bool { return r.Kind == kind.Kind }) {
			served = append(served, kind)
		}
	}
	if err := s.owned(ctx).WithGVK(served...).ApplyObjects(plain(objects...)...); err != nil {
		return err
	}
	s.kinds = withKinds(nil, objects)
	return nil
}

// remove deletes all of the set, and then its record.
func (s *set) remove(ctx context.Context) error {
	if err := s.load(ctx); err != nil {
		return err
	}
	if err := s.prune(ctx, nil); err != nil {
		return err
	}
	return s.api.CoreV1().ConfigMaps(metav1.NamespaceSystem).Delete(ctx, s.recordName(), metav1.DeleteOptions{})
}
