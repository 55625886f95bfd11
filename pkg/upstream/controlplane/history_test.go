package controlplane

import (
	"context"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/cacher"
	cachertesting "k8s.io/apiserver/pkg/storage/cacher/testing"
	"k8s.io/client-go/kubernetes/scheme"
)

// newCache returns upstream's own, and what adds an object to it at the next revision. It begins at revision 100.
func newCache(t *testing.T) (cached *cacher.CacheDelegator, add func(count int)) {
	events := watch.NewFake()
	stored := &cachertesting.MockStorage{
		WatchFn: func(context.Context, string, storage.ListOptions) (watch.Interface, error) { return events, nil },
		GetListFn: func(_ context.Context, _ string, _ storage.ListOptions, list runtime.Object) error {
			list.(*corev1.NodeList).ResourceVersion = "100"
			return nil
		},
	}
	inner, err := cacher.NewCacherFromConfig(cacher.Config{
		Storage: stored, Versioner: storage.APIObjectVersioner{}, EventsHistoryWindow: cacher.DefaultEventFreshDuration, ResourcePrefix: "/nodes/",
		KeyFunc:      func(object runtime.Object) (string, error) { return storage.NoNamespaceKeyFunc("/nodes/", object) },
		GetAttrsFunc: storage.DefaultClusterScopedAttr, Codec: scheme.Codecs.LegacyCodec(corev1.SchemeGroupVersion),
		NewFunc: func() runtime.Object { return &corev1.Node{} }, NewListFunc: func() runtime.Object { return &corev1.NodeList{} },
	})
	if err != nil {
		t.Fatal(err)
	}
	cached = cacher.NewCacheDelegator(inner, stored)
	t.Cleanup(inner.Stop)
	t.Cleanup(cached.Stop)
	revision := 100
	return cached, func(count int) {
		for range count {
			revision++
			events.Add(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n" + strconv.Itoa(revision), ResourceVersion: strconv.Itoa(revision)}})
		}
		last := strconv.Itoa(revision)
		if err := cached.Get(t.Context(), "/nodes/n"+last, storage.GetOptions{ResourceVersion: last}, &corev1.Node{}); err != nil {
			t.Fatal(err)
		}
	}
}

func TestOldHistoryEndsAndNoWatchMissesAnEvent(t *testing.T) {
	cached, add := newCache(t)
	open := func(from int) <-chan watch.Event {
		w, err := cached.Watch(t.Context(), "/nodes/", storage.ListOptions{ResourceVersion: strconv.Itoa(from), Recursive: true, Predicate: storage.Everything})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(w.Stop)
		return w.ResultChan()
	}
	mustServe := func(from, to int) {
		t.Helper()
		events := open(from)
		for want := from + 1; want <= to; want++ {
			event, running := <-events
			for ; !running; event, running = <-events { // Upstream ends a watch that falls behind.
				events = open(want - 1)
			}
			if event.Type != watch.Added || event.Object.(metav1.Object).GetResourceVersion() != strconv.Itoa(want) {
				t.Fatalf("in place of revision %d: %v", want, event)
			}
		}
	}
	mustHaveEnded := func(from int) {
		t.Helper()
		if event := <-open(from); event.Type != watch.Error || !apierrors.IsResourceExpired(apierrors.FromObject(event.Object)) {
			t.Errorf("a watch from %d begins with %v", from, event)
		}
	}
	later := time.Now().Add(historyLasts + time.Minute)
	add(50)
	expireHistory(cached, later)
	mustServe(100, 150) // There was no burst.

	add(950)
	expireHistory(cached, time.Now().Add(historyLasts-time.Minute))
	mustServe(100, 1100)
	between := time.Now()
	add(7)
	expireHistory(cached, between.Add(historyLasts))
	mustHaveEnded(100)
	mustHaveEnded(1099)
	mustServe(1100, 1107)

	expireHistory(cached, later)
	mustHaveEnded(1105)
	mustServe(1106, 1107)
	add(20)
	expireHistory(cached, later)
	mustServe(1106, 1127) // It is as small as at first, and so stays.
	add(3000)
	mustServe(1106, 4127)
}
