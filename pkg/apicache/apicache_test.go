package apicache

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

// api holds its list back until it is given one.
type api struct {
	*watch.FakeWatcher
	list chan []corev1.Pod
}

func newAPI() api { return api{watch.NewFake(), make(chan []corev1.Pod)} }

func (a api) Watch(metav1.ListOptions) (watch.Interface, error) { return a.FakeWatcher, nil }
func (api) IsWatchListSemanticsUnSupported() bool               { return true }

func (a api) List(metav1.ListOptions) (runtime.Object, error) {
	return &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: "1"}, Items: <-a.list}, nil
}

func pod(key, node string) *corev1.Pod {
	p := &corev1.Pod{Spec: corev1.PodSpec{NodeName: node, Hostname: "host"}}
	p.Namespace, p.Name, _ = strings.Cut(key, "/")
	p.ResourceVersion, p.ManagedFields = "2", []metav1.ManagedFieldsEntry{{Manager: "kubectl"}}
	return p
}

// after takes a step, and checks whether the cache told of a change and what it then holds.
func after(t *testing.T, c *Cache[*corev1.Pod], step func(), wantChange bool, want ...string) {
	t.Helper()
	synctest.Wait()
	signal, changed := c.Changed(), false
	step()
	synctest.Wait()
	select {
	case <-signal:
		changed = true
	default:
	}
	pods, whole := c.List()
	var got []string
	for _, p := range pods {
		got = append(got, p.Namespace+"/"+p.Name+p.Spec.NodeName)
	}
	if !whole || changed != wantChange || !slices.Equal(got, want) {
		t.Errorf("whole: %v, changed: %v, holding %v; want %v and %v", whole, changed, got, wantChange, want)
	}
}

func TestACacheIsEmptyUntilWholeAndThenSortedAndCurrent(t *testing.T) {
	for name, open := range map[string]func(*testing.T, api) (*Cache[*corev1.Pod], error){
		"own": func(t *testing.T, from api) (*Cache[*corev1.Pod], error) {
			return Source[*corev1.Pod]{From: from, Kind: &corev1.Pod{}}.Follow(t.Context()), nil
		},
		"shared": func(t *testing.T, from api) (*Cache[*corev1.Pod], error) {
			informer := cache.NewSharedInformer(from, &corev1.Pod{}, 0)
			go informer.RunWithContext(t.Context())
			return Shared[*corev1.Pod](t.Context(), informer)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				from := newAPI()
				c, err := open(t, from)
				synctest.Wait()
				if pods, whole := c.List(); err != nil || whole || pods != nil {
					t.Errorf("before the list it holds %v, whole: %v, %v", pods, whole, err)
				}
				list := []corev1.Pod{*pod("a-b/a", ""), *pod("a/z", ""), *pod("a/m", "")}
				after(t, c, func() { from.list <- list }, true, "a/m", "a/z", "a-b/a")
				after(t, c, func() { from.Delete(pod("a-b/a", "")) }, true, "a/m", "a/z")
				after(t, c, func() { from.Add(pod("a/n", "")) }, true, "a/m", "a/n", "a/z")
				after(t, c, func() { from.Modify(pod("a/n", "@x")) }, true, "a/m", "a/n@x", "a/z")
			})
		})
	}
}

func TestAnEmptyListIsAnnouncedToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		from := newAPI()
		c := Source[*corev1.Pod]{From: from, Kind: &corev1.Pod{}}.Follow(t.Context())
		after(t, c, func() { from.list <- nil }, true)
	})
}

func TestObjectsAreTrimmedAndADullUpdateIsStoredInSilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		from := newAPI()
		c := Source[*corev1.Pod]{
			From: from, Kind: &corev1.Pod{}, Trim: func(p *corev1.Pod) { p.Spec.Hostname = "" },
			Same: func(before, after *corev1.Pod) bool {
				return before.Spec.NodeName == "" && after.Spec.NodeName != ""
			},
		}.Follow(t.Context())
		after(t, c, func() { from.list <- []corev1.Pod{*pod("a/a", "")} }, true, "a/a")
		after(t, c, func() { from.Add(pod("a/b", "")) }, true, "a/a", "a/b")
		after(t, c, func() { from.Modify(pod("a/b", "@x")) }, false, "a/a", "a/b@x")
		after(t, c, func() { from.Modify(pod("a/b", "@y")) }, true, "a/a", "a/b@y")
		pods, _ := c.List()
		for _, p := range pods {
			if p.Spec.Hostname != "" || p.ManagedFields != nil {
				t.Errorf("%s was not trimmed", p.Name)
			}
		}
	})
}
