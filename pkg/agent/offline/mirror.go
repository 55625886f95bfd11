package offline

import (
	"context"
	"errors"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"

	"skerry/pkg/atomicfile"
)

// subject is what one mirror copies: a whole resource, or one of its objects.
type subject struct {
	resource
	namespace, name string
	// tokenFile is the pod's token that reads it. Without one, the node's own credentials do.
	tokenFile string
}

// mirror keeps a subject's files equal to the API's objects. As a reflector's store it holds nothing in memory.
type mirror struct {
	subject
	cache store
	stop  func()
	// changed is told of each change, and failed of each write that fails.
	changed func()
	failed  func(error)
	whole   atomic.Bool
}

func (m *mirror) start(ctx context.Context, client dynamic.Interface) {
	api := client.Resource(m.gvr()).Namespace(m.namespace)
	narrowed := func(options metav1.ListOptions) metav1.ListOptions {
		if m.name != "" {
			options.FieldSelector = fields.OneTermEqualSelector(metav1.ObjectNameField, m.name).String()
		}
		return options
	}
	reflector := cache.NewReflector(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return api.List(ctx, narrowed(options))
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return api.Watch(ctx, narrowed(options))
		},
	}, &unstructured.Unstructured{}, m, 0)
	ctx, cancel := context.WithCancel(ctx)
	ended := make(chan struct{})
	m.stop = func() { cancel(); <-ended }
	go func() {
		defer close(ended)
		reflector.RunWithContext(ctx)
	}()
}

func (m *mirror) done(err error) error {
	if err != nil {
		m.failed(err)
	}
	m.changed()
	return nil
}

func (m *mirror) Add(item any) error { return m.Update(item) }

func (m *mirror) Update(item any) error {
	object := item.(*unstructured.Unstructured).DeepCopy()
	err := m.cache.put(m.resource, object)
	if err == nil {
		err = m.setListed(object, true)
	}
	return m.done(err)
}

func (m *mirror) fileOf(object *unstructured.Unstructured) string {
	return m.cache.file(m.resource, object.GetNamespace(), object.GetName())
}

func (m *mirror) setListed(object *unstructured.Unstructured, listed bool) error {
	if m.name != "" {
		return nil
	}
	return m.cache.setListed(m.resource, m.fileOf(object), listed)
}

func (m *mirror) Delete(item any) error {
	object := item.(*unstructured.Unstructured)
	return m.done(errors.Join(m.setListed(object, false), atomicfile.Remove(m.fileOf(object))))
}

func (m *mirror) Replace(items []any, _ string) (err error) {
	kept := map[string]bool{}
	for _, item := range items {
		object := item.(*unstructured.Unstructured)
		kept[m.fileOf(object)] = true
		err = errors.Join(err, m.cache.put(m.resource, object))
	}
	if m.name == "" {
		err = errors.Join(err, m.cache.keepOnly(m.resource, kept))
	} else if len(items) == 0 {
		err = errors.Join(err, atomicfile.Remove(m.cache.file(m.resource, m.namespace, m.name)))
	}
	m.whole.Store(true)
	return m.done(err)
}

func (m *mirror) Resync() error { return nil }
