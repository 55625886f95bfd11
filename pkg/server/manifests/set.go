package manifests

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/rancher/wrangler/v3/pkg/apply"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	coreapply "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/kubernetes"

	"skerry/pkg/prune"
)

const (
	recordLabel = "skerry.io/manifest"
	maxStatus   = 1000
)

var ownFields = metav1.ApplyOptions{FieldManager: "skerry", Force: true}

// set is the objects that one file has made. Its record is a ConfigMap in kube-system, which holds
// the kinds to look through when pruning, and tells people how the file fared.
type set struct {
	file  string
	api   kubernetes.Interface
	kinds []schema.GroupVersionKind
	// kept tells of the objects that the file no longer has.
	kept string
}

func recordName(file string) string {
	return fmt.Sprintf("%s%.8x", prune.RecordPrefix, sha256.Sum256([]byte(file)))
}

// loadSet reads a file's record, if there is one.
func loadSet(ctx context.Context, api kubernetes.Interface, file string) (*set, error) {
	s := &set{file: file, api: api}
	record, err := api.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, recordName(file), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return s, nil
	} else if err != nil {
		return nil, err
	}
	s.kept = record.Data["kept"]
	_ = json.Unmarshal([]byte(record.Data["kinds"]), &s.kinds) // A damaged record only means that less is pruned.
	return s, nil
}

func (s *set) save(ctx context.Context, status string) error {
	kinds, err := json.Marshal(s.kinds)
	if err != nil {
		return err
	}
	data := map[string]string{"file": s.file, "kinds": string(kinds), "status": status}
	if s.kept != "" {
		data["kept"] = s.kept
	}
	record := coreapply.ConfigMap(recordName(s.file), metav1.NamespaceSystem).
		WithLabels(map[string]string{recordLabel: "true"}).WithData(data)
	_, err = s.api.CoreV1().ConfigMaps(metav1.NamespaceSystem).Apply(ctx, record, ownFields)
	return err
}

// forget deletes the history, and then the record.
func (s *set) forget(ctx context.Context) error {
	core, name := s.api.CoreV1(), recordName(s.file)
	err := core.Secrets(metav1.NamespaceSystem).Delete(ctx, name, metav1.DeleteOptions{})
	if err == nil || apierrors.IsNotFound(err) {
		err = core.ConfigMaps(metav1.NamespaceSystem).Delete(ctx, name, metav1.DeleteOptions{})
	}
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// owner is what wrangler marks the objects with. It sets no owner reference, so losing the record
// deletes nothing.
func (s *set) owner() *corev1.ConfigMap {
	return &corev1.ConfigMap{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: recordName(s.file)},
	}
}

// note records the objects' kinds before any of them is made, so that a crash orphans nothing.
func (s *set) note(ctx context.Context, objects []object) error {
	known := len(s.kinds)
	for _, o := range objects {
		if !slices.Contains(s.kinds, o.GroupVersionKind()) {
			s.kinds = append(s.kinds, o.GroupVersionKind())
		}
	}
	if len(s.kinds) == known {
		return nil
	}
	return s.save(ctx, "applying")
}

// members returns the set's objects in the cluster. With an error, it returns those that it could find.
func (s *set) members(ctx context.Context, client *prune.Client) ([]prune.Object, error) {
	selector, err := apply.GetSelectorFromOwner("", s.owner())
	if err != nil {
		return nil, err
	}
	var members []prune.Object
	done := map[schema.GroupKind]bool{}
	for _, kind := range s.kinds {
		if !done[kind.GroupKind()] {
			done[kind.GroupKind()] = true
			objects, listErr := client.List(ctx, kind.GroupKind(), selector.String())
			members, err = append(members, objects...), errors.Join(err, listErr)
		}
	}
	// Controllers copy labels, as from a Service to its EndpointSlices, but not the annotation.
	return slices.DeleteFunc(members, func(o prune.Object) bool {
		return o.Record() != recordName(s.file) || o.Meta.DeletionTimestamp != nil
	}), err
}
