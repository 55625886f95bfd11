package helmcharts

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"skerry/pkg/apicache"
	"skerry/pkg/health"
	"skerry/pkg/helmtask"
	"skerry/pkg/pki"
)

const (
	// With several, a chart that waits on a hook does not hold up the one that the hook needs.
	workers    = 3
	firstRetry = 5 * time.Second
	lastRetry  = 5 * time.Minute
	// secretInterval is how often a chart's valuesSecrets are read. Watching would cache every Secret.
	secretInterval = 10 * time.Second
	// releaseInterval is how often the release of any other chart is looked for.
	releaseInterval = time.Minute
)

// Options configures the controller.
type Options struct {
	Admin pki.Access
	Helm  helmtask.Runner
	// StaticDir holds the archives that charts name under /static/.
	StaticDir string
	Cluster   helmtask.Cluster
	// GatewayAPI has its CRDs come with Traefik.
	GatewayAPI bool
	Log        *slog.Logger
	Problems   *health.Tracker
}

type controller struct {
	Options
	objects dynamic.Interface
	names   metadata.Interface
	core    typedcorev1.CoreV1Interface
	running runningTasks
}

func newController(opts Options) (*controller, error) {
	objects, objectsErr := dynamic.NewForConfig(opts.Admin.REST())
	core, coreErr := typedcorev1.NewForConfig(opts.Admin.REST())
	names, namesErr := metadata.NewForConfig(opts.Admin.REST())
	return &controller{Options: opts, objects: objects, names: names, core: core}, errors.Join(objectsErr, namesErr, coreErr)
}

// Run keeps the releases until ctx ends. The two kinds must be defined.
func Run(ctx context.Context, opts Options) error {
	c, err := newController(opts)
	if err != nil {
		return err
	}
	queue := workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[cache.ObjectName](firstRetry, lastRetry))
	context.AfterFunc(ctx, queue.ShutDown)
	enqueue := func(object any) {
		if name, err := cache.DeletionHandlingObjectToName(object); err == nil {
			queue.Forget(name)
			queue.Add(name)
			c.running.interrupt(name)
		}
	}
	var lists []*apicache.Cache[*metav1.PartialObjectMetadata]
	for _, resource := range []schema.GroupVersionResource{charts, configs} {
		informer := metadatainformer.NewFilteredMetadataInformer(c.names, resource, "", 0, nil, nil).Informer()
		if _, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: enqueue, DeleteFunc: enqueue, UpdateFunc: func(before, after any) {
			if matters(before.(metav1.Object), after.(metav1.Object)) {
				enqueue(after)
			}
		}}); err != nil {
			return err
		}
		list, err := apicache.Shared[*metav1.PartialObjectMetadata](ctx, informer)
		if err != nil {
			return err
		}
		lists = append(lists, list)
		go informer.RunWithContext(ctx)
	}
	var running sync.WaitGroup
	running.Go(func() { c.reportOrphans(ctx, lists[0], lists[1]) })
	for range workers {
		running.Go(func() { c.work(ctx, queue) })
	}
	running.Wait()
	return nil
}

// matters passes over the controller's own writes, which would undo its backoff.
func matters(before, after metav1.Object) bool {
	return before.GetUID() != after.GetUID() || before.GetGeneration() != after.GetGeneration() ||
		!maps.Equal(heededAnnotations(before), heededAnnotations(after))
}

func heededAnnotations(object metav1.Object) map[string]string {
	heeded := maps.Clone(object.GetAnnotations())
	maps.DeleteFunc(heeded, func(key, _ string) bool {
		return key != unmanagedAnnotation && key != managedByAnnotation && !strings.HasPrefix(key, "skerry.io/")
	})
	return heeded
}

func (c *controller) work(ctx context.Context, queue workqueue.TypedRateLimitingInterface[cache.ObjectName]) {
	for name, over := queue.Get(); !over && ctx.Err() == nil; name, over = queue.Get() {
		if again, err := c.reconcile(ctx, name); err != nil {
			c.Log.Debug("a HelmChart will be tried again", "name", name.String(), "error", err)
			queue.AddRateLimited(name)
		} else if queue.Forget(name); again > 0 {
			queue.AddAfter(name, again)
		}
		queue.Done(name)
	}
}

// Retire is what runs in place of Run when the controller is disabled. It finishes the deletions
// that were asked for, and lets go of the other charts, whose releases stay. It reports whether
// no object of the two kinds is left.
func Retire(ctx context.Context, opts Options) (empty bool, err error) {
	c, err := newController(opts)
	if err != nil {
		return false, err
	}
	list, err := c.objects.Resource(charts).List(ctx, metav1.ListOptions{})
	if apierrors.IsNotFound(err) {
		list, err = &unstructured.UnstructuredList{}, nil
	} else if err != nil {
		return false, err
	}
	empty = true
	for _, object := range list.Items {
		if name := cache.MetaObjectToName(&object); object.GetDeletionTimestamp() != nil {
			_, failed := c.reconcile(ctx, name)
			err = errors.Join(err, failed)
		} else {
			empty, err = false, errors.Join(err, c.hold(ctx, name, false))
		}
	}
	list, listErr := c.objects.Resource(configs).List(ctx, metav1.ListOptions{Limit: 1})
	return empty && (listErr != nil || len(list.Items) == 0), errors.Join(err, unlessGone(listErr))
}
