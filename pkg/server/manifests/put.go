package manifests

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/rancher/wrangler/v3/pkg/apply"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"skerry/pkg/health"
	"skerry/pkg/ignored"
	"skerry/pkg/prune"
)

// applyRate lifts wrangler's limit of one apply a second.
const applyRate = 1000

var errOnlyAsNew = errors.New("the change is possible only in a new object")

// noDelete stands between wrangler and the API. Even when told to delete nothing, wrangler deletes
// an object in order to replace it.
type noDelete struct {
	dynamic.ResourceInterface
	all dynamic.NamespaceableResourceInterface
	// asked is set to the client on which a deletion was asked for.
	asked *dynamic.ResourceInterface
}

func (n noDelete) Namespace(name string) dynamic.ResourceInterface {
	return noDelete{n.all.Namespace(name), n.all, n.asked}
}

func (n noDelete) Delete(context.Context, string, metav1.DeleteOptions, ...string) error {
	*n.asked = n.ResourceInterface
	return errOnlyAsNew
}

// droppedFields notes the fields of a file that the API has left out.
type droppedFields struct{ f *file }

func (d droppedFields) HandleWarningHeaderWithContext(_ context.Context, _ int, _, text string) {
	if field, unknown := strings.CutPrefix(text, "unknown field "); unknown && len(d.f.dropped) < ignored.MaxNotes {
		d.f.dropped[field] = true
	}
}

func (w *watcher) droppedFrom(f *file) *health.Problem {
	if len(f.dropped) == 0 {
		return nil
	}
	return new(health.New(ignored.FieldCode, "%s: the API has left out %s, which it does not know",
		w.Directory.path(f.name), strings.Join(slices.Sorted(maps.Keys(f.dropped)), ", ")).
		Fix("check the spelling and the indentation"))
}

// put creates and updates objects, and prunes nothing.
func (w *watcher) put(ctx context.Context, j *job, objects []object) error {
	config := rest.CopyConfig(w.Admin)
	config.WarningHandlerWithContext = droppedFields{j.file}
	api, err := dynamic.NewForConfig(config)
	if err != nil {
		return err
	}
	var asked dynamic.ResourceInterface
	clients := func(resource schema.GroupVersionResource) (dynamic.NamespaceableResourceInterface, error) {
		return noDelete{api.Resource(resource), api.Resource(resource), &asked}, nil
	}
	// It is made afresh, since wrangler never forgets a kind that it has looked up.
	applier := apply.New(w.api.Discovery(), clients).WithContext(ctx).WithOwner(j.set.owner()).WithDynamicLookup().
		WithDefaultNamespace(metav1.NamespaceDefault).WithRateLimiting(applyRate).WithNoDelete()
	all := make([]runtime.Object, len(objects))
	for i, o := range objects {
		all[i] = o.Unstructured
	}
	if len(all) == 0 || applier.ApplyObjects(all...) == nil {
		return nil
	}
	// One by one, to name the line.
	for _, o := range objects {
		asked = nil
		err := applier.ApplyObjects(o.Unstructured)
		if asked != nil {
			if err = w.makeWay(ctx, j.name, o, asked); err == nil {
				err = applier.ApplyObjects(o.Unstructured)
			}
		}
		if err != nil {
			return fmt.Errorf("line %d: %s %s: %w", o.line, o.GetKind(), o.GetName(), explain(o, err))
		}
	}
	return nil
}

// makeWay deletes an object that is to be replaced, if no data goes with it and its successor is valid.
func (w *watcher) makeWay(ctx context.Context, file string, o object, resource dynamic.ResourceInterface) error {
	client, err := prune.NewClient(ctx, w.Admin)
	if err != nil {
		return err
	}
	old, err := client.Get(ctx, o.ref())
	if err != nil || old == nil {
		return err
	}
	if old.Meta.DeletionTimestamp != nil {
		return errors.New("the old one is still being deleted")
	}
	if reason, err := client.WhyKeep(ctx, *old); err != nil {
		return err
	} else if reason != "" {
		return fmt.Errorf("%w, and the old one is kept because %s; undo the change, or run `%s`",
			errOnlyAsNew, reason, old.DeleteCommand())
	}
	// A new Service may want the address or the port that the old one still has.
	_, err = resource.Create(ctx, o.Unstructured, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if err != nil && !apierrors.IsAlreadyExists(err) && !strings.Contains(err.Error(), "already allocated") {
		return err
	}
	if err := client.Delete(ctx, *old); err != nil {
		return err
	}
	w.Log.Info(fmt.Sprintf("deleted %s to replace it: in %s, %v", old.Ref, w.Directory.path(file), errOnlyAsNew))
	return nil
}

// quotedPatch matches the whole object, passwords too, in the API's refusal of a patch that it cannot read.
var quotedPatch = regexp.MustCompile(`(?s)^.*?patch: Invalid value: "(\\.|[^"\\])*": `)

func explain(o object, err error) error {
	switch text := err.Error(); {
	case o.GetKind() == "Secret" && strings.Contains(text, "patch: Invalid value"):
		return errors.New("the API cannot read it: data must be base64, and stringData must be text")
	case strings.Contains(text, "failed to discover client"), strings.Contains(text, "could not find the requested resource"):
		return fmt.Errorf("the cluster has no such kind in %s; check the spelling and the capitals of both, or install its CRD", o.GetAPIVersion())
	case quotedPatch.MatchString(text):
		return errors.New("the API cannot read it: " + quotedPatch.ReplaceAllString(text, ""))
	case o.ref().HoldsData() && strings.Contains(text, "immutable"):
		return fmt.Errorf("skerry never replaces one, since data would go with it; undo the change, "+
			"or delete it yourself with kubectl: %w", err)
	}
	return err
}
