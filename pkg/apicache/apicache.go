// Package apicache keeps a copy of one of the API's lists, for a reconciler that reads it whole.
package apicache

import (
	"cmp"
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
)

// Object is a pointer to an API type.
type Object interface {
	metav1.Object
	runtime.Object
}

// Signal wakes one reader, however often it was raised. Several mirrors may share one.
type Signal chan struct{}

// NewSignal returns a signal that is not raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Source names a list.
type Source[T Object] struct {
	Client   cache.Getter
	Resource string
	// Namespace and Labels narrow the list, unless they are empty.
	Namespace, Labels string
	// Kind is an empty object of the list's type.
	Kind T
	// Trim drops what the reader does not need. It may be nil.
	Trim func(T)
}

// Mirror is the copy.
type Mirror[T Object] struct {
	store  cache.Store
	synced cache.InformerSynced
}

// Follow copies the list until ctx ends, and raises changed when it is whole and at each change.
func (s Source[T]) Follow(ctx context.Context, changed Signal) *Mirror[T] {
	raise := func(any) { changed.Raise() }
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewFilteredListWatchFromClient(s.Client, s.Resource, s.Namespace,
			func(options *metav1.ListOptions) { options.LabelSelector = s.Labels }),
		ObjectType: s.Kind,
		Handler:    cache.ResourceEventHandlerFuncs{AddFunc: raise, DeleteFunc: raise, UpdateFunc: func(_, _ any) { changed.Raise() }},
		Transform: func(item any) (any, error) {
			if object, ok := item.(T); ok {
				object.SetManagedFields(nil)
				if s.Trim != nil {
					s.Trim(object)
				}
			}
			return item, nil
		},
	})
	go informer.RunWithContext(ctx)
	go func() {
		if cache.WaitForCacheSync(ctx.Done(), informer.HasSynced) {
			changed.Raise()
		}
	}()
	return &Mirror[T]{store: store, synced: informer.HasSynced}
}

// List returns the objects by namespace and name, and nothing until all have arrived. Nobody may
// modify them.
func (m *Mirror[T]) List() (objects []T, whole bool) {
	if !m.synced() {
		return nil, false
	}
	for _, item := range m.store.List() {
		objects = append(objects, item.(T))
	}
	slices.SortFunc(objects, func(a, b T) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
	return objects, true
}
