// Package nodeview is a node's window on the API: it follows the cluster's Nodes and its own pods,
// and writes to its own Node.
package nodeview

import (
	"cmp"
	"context"
	"log/slog"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"skerry/pkg/atomicfile"
	"skerry/pkg/latest"
	"skerry/pkg/network/plan"
)

// View holds what this node has last heard of the cluster.
type View struct {
	Name string
	Log  *slog.Logger

	// Nodes is sorted by name. Until the API answers it is what Restore found on disk.
	Nodes latest.Value[[]plan.Node]
	// Self is this node's own object as the API has it: nil until it answers, or if there is none.
	Self latest.Value[*corev1.Node]
	// Pods are this node's own, and nil until the API answers.
	Pods latest.Value[[]*corev1.Pod]

	file    string
	cluster string
}

// stored is the cache of Nodes on disk.
type stored struct {
	// Cluster is the hash of the cluster's authority: another cluster's Nodes must not be used.
	Cluster string      `json:"cluster"`
	Nodes   []plan.Node `json:"nodes"`
}

// Restore loads the Nodes that an earlier run cached in file, and keeps them there from now on.
func (v *View) Restore(file, cluster string) {
	v.file, v.cluster = file, cluster
	if cached, err := atomicfile.ReadJSON[stored](file); err == nil && cached.Cluster == cluster {
		v.Nodes.Set(cached.Nodes)
	}
}

// FollowNodes keeps Nodes and Self current until ctx ends.
func (v *View) FollowNodes(ctx context.Context, client kubernetes.Interface) error {
	source := cache.NewListWatchFromClient(client.CoreV1().RESTClient(), "nodes", "", fields.Everything())
	follow(ctx, source, &corev1.Node{}, func(objects []*corev1.Node) {
		var self *corev1.Node
		nodes := make([]plan.Node, len(objects))
		for i, object := range objects {
			if nodes[i] = plan.NodeOf(object); object.Name == v.Name {
				self = object
			}
		}
		v.Nodes.Set(nodes)
		v.Self.Set(self)
		if err := atomicfile.WriteJSON(v.file, stored{Cluster: v.cluster, Nodes: nodes}); err != nil {
			v.Log.Debug("the Nodes are not cached", "error", err)
		}
	})
	return nil
}

// FollowPods keeps Pods current until ctx ends.
func (v *View) FollowPods(ctx context.Context, client kubernetes.Interface) error {
	own := fields.OneTermEqualSelector("spec.nodeName", v.Name)
	follow(ctx, cache.NewListWatchFromClient(client.CoreV1().RESTClient(), "pods", "", own), &corev1.Pod{}, v.Pods.Set)
	return nil
}

type object interface {
	*corev1.Node | *corev1.Pod
	metav1.Object
	runtime.Object
}

// follow calls publish with every object, sorted, once they are all known and after each change.
func follow[T object](ctx context.Context, source cache.ListerWatcher, kind T, publish func([]T)) {
	changed := make(chan struct{}, 1)
	wake := func() {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: source, ObjectType: kind,
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc: func(any) { wake() }, UpdateFunc: func(_, _ any) { wake() }, DeleteFunc: func(any) { wake() },
		},
		Transform: func(item any) (any, error) {
			if typed, ok := item.(T); ok {
				typed.SetManagedFields(nil)
			}
			return item, nil
		},
	})
	go informer.RunWithContext(ctx)
	if !cache.WaitForCacheSync(ctx.Done(), informer.HasSynced) {
		return
	}
	for {
		objects := []T{}
		for _, item := range store.List() {
			objects = append(objects, item.(T))
		}
		slices.SortFunc(objects, func(a, b T) int {
			return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
		})
		publish(objects)
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}
