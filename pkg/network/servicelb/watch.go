package servicelb

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

// cluster is what the API has said about Services.
type cluster interface {
	// read returns nothing until every list has arrived whole.
	read() (services []*corev1.Service, slices []*discoveryv1.EndpointSlice, synced bool)
	changed() <-chan struct{}
}

// signal wakes one reader, however often it was raised.
type signal chan struct{}

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

type informers struct {
	services, slices cache.Store
	synced           []cache.InformerSynced
	wake             signal
}

func watch(ctx context.Context, client kubernetes.Interface) *informers {
	w := &informers{wake: make(signal, 1)}
	w.services = w.follow(ctx, &corev1.Service{},
		cache.NewFilteredListWatchFromClient(client.CoreV1().RESTClient(), "services", "", func(*metav1.ListOptions) {}))
	w.slices = w.follow(ctx, &discoveryv1.EndpointSlice{},
		cache.NewFilteredListWatchFromClient(client.DiscoveryV1().RESTClient(), "endpointslices", "", func(options *metav1.ListOptions) {
			options.LabelSelector = "!" + corev1.IsHeadlessService
		}))
	go func() {
		cache.WaitForCacheSync(ctx.Done(), w.synced...)
		w.wake.raise()
	}()
	return w
}

func (w *informers) follow(ctx context.Context, kind runtime.Object, source cache.ListerWatcher) cache.Store {
	raise := func(any) { w.wake.raise() }
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: source, ObjectType: kind,
		Handler: cache.ResourceEventHandlerFuncs{AddFunc: raise, DeleteFunc: raise, UpdateFunc: func(_, _ any) { w.wake.raise() }},
		Transform: func(item any) (any, error) {
			if object, ok := item.(metav1.Object); ok {
				object.SetManagedFields(nil)
			}
			return item, nil
		},
	})
	go informer.RunWithContext(ctx)
	w.synced = append(w.synced, informer.HasSynced)
	return store
}

func (w *informers) changed() <-chan struct{} { return w.wake }

func (w *informers) read() ([]*corev1.Service, []*discoveryv1.EndpointSlice, bool) {
	for _, synced := range w.synced {
		if !synced() {
			return nil, nil, false
		}
	}
	return list[*corev1.Service](w.services), list[*discoveryv1.EndpointSlice](w.slices), true
}

func list[T runtime.Object](store cache.Store) []T {
	items := store.List()
	objects := make([]T, len(items))
	for i, item := range items {
		objects[i] = item.(T)
	}
	return objects
}
