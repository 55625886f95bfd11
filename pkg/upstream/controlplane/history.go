package controlplane

import (
	"context"
	"reflect"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/cacher"
	"k8s.io/apiserver/pkg/storage/cacher/metrics"
	"k8s.io/apiserver/pkg/storage/cacher/store"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"
	"k8s.io/client-go/tools/cache"

	"skerry/pkg/lifecycle"
)

// historyLasts is as long as Kubernetes's manual lets clients count on.
const historyLasts, historyInterval = 5 * time.Minute, time.Minute

// histories are the watch caches' logs of events. Upstream lets each grow in a burst, and shrinks it only as further
// events push the old ones out, which on a quiet cluster takes months.
type histories struct{ caches sync.Map }

// follow has it hear of the watch caches that are made through the getters.
func (h *histories) follow(getters ...*generic.RESTOptionsGetter) {
	for _, getter := range getters {
		*getter = followedOptions{*getter, h}
	}
}

type followedOptions struct {
	generic.RESTOptionsGetter
	histories *histories
}

func (f followedOptions) GetRESTOptions(resource schema.GroupResource, example runtime.Object) (generic.RESTOptions, error) {
	options, err := f.RESTOptionsGetter.GetRESTOptions(resource, example)
	decorate := options.Decorator
	options.Decorator = func(
		config *storagebackend.ConfigForResource, prefix string, key func(runtime.Object) (string, error),
		object, list func() runtime.Object, attributes storage.AttrFunc, triggers storage.IndexerFuncs, indexers *cache.Indexers,
	) (storage.Interface, factory.DestroyFunc, error) {
		stored, destroy, err := decorate(config, prefix, key, object, list, attributes, triggers, indexers)
		cached, isCached := stored.(*cacher.CacheDelegator)
		if !isCached {
			return stored, destroy, err
		}
		f.histories.caches.Store(cached, nil)
		return stored, func() {
			f.histories.caches.Delete(cached)
			destroy()
		}, err
	}
	return options, err
}

// keep bounds them in time until ctx ends.
func (h *histories) keep(ctx context.Context) {
	for lifecycle.Sleep(ctx, historyInterval) {
		for cached := range h.caches.Range {
			expireHistory(cached.(*cacher.CacheDelegator), time.Now())
		}
	}
}

// expireHistory drops the old events of a log that has grown, as newer ones would. Upstream needs the last.
func expireHistory(cached *cacher.CacheDelegator, now time.Time) {
	watchCache := private(private(reflect.ValueOf(cached), "cacher"), "watchCache")
	lock := watchCache.Interface().(sync.Locker)
	lock.Lock()
	defer lock.Unlock()
	history := private(watchCache, "history")
	ring, start := private(history, "cache"), private(history, "startIndex")
	least, first, last := int(private(history, "lowerBoundCapacity").Int()), int(start.Int()), int(private(history, "endIndex").Int())-1
	if ring.Len() == least {
		return
	}
	at := func(index int) reflect.Value { return ring.Index(index % ring.Len()) }
	lasts := max(historyLasts, time.Duration(private(history, "eventFreshDuration").Int()))
	for ; first < last && now.Sub(private(at(first), "RecordTime").Interface().(time.Time)) > lasts; first++ {
		at(first).SetZero()
	}
	if first == int(start.Int()) {
		return
	}
	start.SetInt(int64(first))
	private(history, "removedEventSinceRelist").SetBool(true) // So a watch from before is told to list again.
	private(watchCache, "storage").Interface().(*store.WatchCacheStorage).CompactSnapshotsLocked(private(at(first), "ResourceVersion").Uint())
	if first == last {
		small := reflect.MakeSlice(ring.Type(), least, least)
		small.Index(last % least).Set(at(last))
		kind := private(private(history, "config"), "groupResource").Interface().(schema.GroupResource)
		metrics.RecordsWatchCacheCapacityChange(kind, ring.Len(), least)
		ring.Set(small)
		private(history, "capacity").SetInt(int64(least))
	}
}
