package controlplane

import (
	"context"

	"skerry/pkg/joinapi"
	"skerry/pkg/server/datastore"
	"skerry/pkg/server/etcd"
	"skerry/pkg/server/join"
)

// admitServers lets the join API tell other servers what this one serves, and add them to embedded etcd.
func (s *store) admitServers(joinAPI *join.Server) (err error) {
	joinAPI.Generation.Revision = s.records.BundleRevision()
	if s.members != nil {
		joinAPI.Members = admission{Members: s.members, records: s.records}
		joinAPI.Generation, err = etcd.Generation(s.members.Dir, joinAPI.Generation.Revision)
	}
	return err
}

// admission lets servers into embedded etcd.
type admission struct {
	*etcd.Members
	records *datastore.Records
}

// Add also forgets the server's earlier life, in which its Node may have been deleted.
func (a admission) Add(ctx context.Context, candidate joinapi.Candidate) (joinapi.Peers, error) {
	peers, err := a.Members.Add(ctx, candidate)
	if err != nil {
		return peers, err
	}
	return peers, a.records.ChangeServers(ctx, func(servers datastore.ServerList) datastore.ServerList { return servers.Without(candidate.Node) })
}
