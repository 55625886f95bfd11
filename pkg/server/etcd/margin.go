package etcd

import (
	"context"

	"skerry/pkg/health"
	"skerry/pkg/server/admin"
	"skerry/pkg/server/datastore"
	"skerry/pkg/server/margin"
	"skerry/pkg/upstream/storage"
)

var errRemoved = health.New("member-removed", "this server was removed from the cluster, and serves no API").
	Fix("uninstall skerry here, or restart it with the key server set, to join again")

// watchServers reports on the other servers, and answers `member list`.
func (p process) watchServers(ctx context.Context, member *storage.Member) error {
	watcher := &margin.Watcher{Self: p.Node, Dir: p.Dir, APIPort: p.APIPort, Etcd: member}
	watcher.Store = func() (datastore.Store, error) {
		select {
		case <-member.Removed():
			return nil, errRemoved
		default:
			return storage.LocalStore{Member: member}, nil
		}
	}
	go watcher.Run(ctx, p.problems)
	return admin.ServeMembers(ctx, watcher)
}
