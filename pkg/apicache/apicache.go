// Package apicache keeps a copy of one of the API's lists, as an input of reconcilers that read it whole.
package apicache

import (
	"cmp"
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"skerry/pkg/latest"
)

// Object is a pointer to an API type.
type Object interface {
	metav1.Object
	runtime.Object
}

// Source is a list that is not being copied yet.
type Source[T Object] struct {
	From cache.ListerWatcher
	// Kind is an empty object of the list's type.
	Kind T
	// Trim, if set, drops what no reader needs.
	Trim func(T)
	// Same, if set, picks the updates that no reader needs to hear of.
	Same func(before, after T) bool
}

// Cache is the copy. It changes when it has become whole, and with each object after that.
type Cache[T Object] struct {
	changed latest.Signal
	store   cache.Store
	synced  cache.DoneChecker
}

// Follow copies the list until ctx ends.
func (s Source[T]) Follow(ctx context.Context) *Cache[T] {
	c := &Cache[T]{}
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: s.From, ObjectType: s.Kind, Handler: c.handler(s.Same),
		Transform: func(item any) (any, error) {
			if object, ok := item.(T); ok {
				if object.SetManagedFields(nil); s.Trim != nil {
					s.Trim(object)
				}
			}
			return item, nil
		},
	})
	c.store, c.synced = store, informer.HasSyncedChecker()
	go informer.RunWithContext(ctx)
	go c.announceWhole(ctx)
	return c
}

// Shared returns a view of an informer that others use too, and that its owner runs.
func Shared[T Object](ctx context.Context, informer cache.SharedInformer) (*Cache[T], error) {
	c := &Cache[T]{store: informer.GetStore(), synced: informer.HasSyncedChecker()}
	_, err := informer.AddEventHandler(c.handler(nil))
	go c.announceWhole(ctx)
	return c, err
}

func (c *Cache[T]) handler(same func(before, after T) bool) cache.ResourceEventHandler {
	return cache.ResourceEventHandlerDetailedFuncs{
		AddFunc: func(_ any, inFirstList bool) {
			if !inFirstList {
				c.changed.Raise()
			}
		},
		UpdateFunc: func(before, after any) {
			if same == nil || !same(before.(T), after.(T)) {
				c.changed.Raise()
			}
		},
		DeleteFunc: func(any) { c.changed.Raise() },
	}
}

func (c *Cache[T]) announceWhole(ctx context.Context) {
	select {
	case <-c.synced.Done():
		c.changed.Raise()
	case <-ctx.Done():
	}
}

// Changed returns a channel that is closed at the next change.
func (c *Cache[T]) Changed() <-chan struct{} { return c.changed.Changed() }

// List returns the objects by namespace and name, and nil until all have arrived. Nobody may modify them.
func (c *Cache[T]) List() (objects []T, whole bool) {
	if !cache.IsDone(c.synced) {
		return nil, false
	}
	items := c.store.List()
	objects = make([]T, len(items))
	for i, item := range items {
		objects[i] = item.(T)
	}
	slices.SortFunc(objects, func(a, b T) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
	return objects, true
}
