package controlplane

import (
	"context"
	"strings"
	"sync"
	_ "unsafe" // for linkname

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/feature"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	_ "k8s.io/apiserver/pkg/storage/storagebackend/factory" // which has connect
)

type connector = func(storagebackend.TransportConfig) (*kubernetes.Client, error)

// connect is the variable through which upstream's own tests replace the apiserver's clients of etcd.
//
//go:linkname connect k8s.io/apiserver/pkg/storage/storagebackend/factory.newETCD3Client
var connect connector

// shareConnections has all kinds use one connection to a datastore on this machine. Upstream makes one for each, with
// nine goroutines and its own buffers. Each kind still has its own stream for its watch, and closes only that.
func shareConnections(dial connector) connector {
	var mu sync.Mutex
	open := map[string]*clientv3.Client{}
	return func(to storagebackend.TransportConfig) (*kubernetes.Client, error) {
		if len(to.ServerList) != 1 || !strings.HasPrefix(to.ServerList[0], "unix://") {
			return dial(to)
		}
		mu.Lock()
		defer mu.Unlock()
		shared := open[to.ServerList[0]]
		if shared == nil {
			first, err := dial(to)
			if err != nil {
				return nil, err
			}
			shared, open[to.ServerList[0]] = first.Client, first.Client
			// Upstream would ask at the endpoints of each kind's client, which has none of its own.
			feature.DefaultFeatureSupportChecker.CheckClient(shared.Ctx(), shared, storage.RequestWatchProgress)
		}
		own := &kubernetes.Client{Client: clientv3.NewCtxClient(context.Background(), clientv3.WithZapLogger(shared.GetLogger()))}
		own.Kubernetes, own.KV, own.Maintenance, own.Cluster = own, shared.KV, shared.Maintenance, shared.Cluster
		own.Lease, own.Watcher = clientv3.NewLease(shared), clientv3.NewWatcher(shared)
		return own, nil
	}
}
