package storage

import (
	"context"
	"strings"
	"sync/atomic"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"google.golang.org/grpc"
)

const (
	// ReservePercent is the share of the quota from which objects may no longer be added, or grow.
	ReservePercent = 90
	// smallGrowth is room for a deletion's timestamp, a condition, or a field manager's entry.
	smallGrowth = 2 << 10
	// fileGrowth is how many times its size a value may add to the file: it and the next write copy its neighbours.
	fileGrowth = 8
)

// reserve keeps the end of the quota free. At its quota etcd refuses every write but a plain deletion, and the
// deletion of a Namespace, a pod or an object with a finalizer begins with an update, and needs a controller that
// holds a Lease.
type reserve struct{ member atomic.Pointer[Member] }

func (r *reserve) intercept(
	ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler,
) (any, error) {
	// The apiserver writes only in transactions.
	if txn, ok := request.(*etcdserverpb.TxnRequest); ok {
		for _, op := range txn.Success {
			if put, member := op.GetRequestPut(), r.member.Load(); put != nil && member != nil && !member.fits(ctx, put) {
				return nil, rpctypes.ErrGRPCNoSpace
			}
		}
	}
	return handle(ctx, request)
}

func (m *Member) fits(ctx context.Context, put *etcdserverpb.PutRequest) bool {
	space := m.space()
	// etcd counts its size only at a commit, and a small quota can be filled between two.
	if space.exceeds(m.uncounted.Add(int64(len(put.Value))), 1) {
		m.uncounted.Store(0)
		m.etcd.Server.Backend().ForceCommit()
		space = m.space()
	}
	tight := space.inReserve() || space.exceeds(space.Used, crowdedPercent) &&
		space.exceeds(space.Used+fileGrowth*int64(len(put.Value)), resumePercent)
	key := string(put.Key)
	exempt := !strings.HasPrefix(key, "/registry/") || strings.HasPrefix(key, "/registry/leases/kube-")
	if exempt || !tight {
		return true
	}
	old, err := m.etcd.Server.KV().Range(ctx, put.Key, nil, mvcc.RangeOptions{})
	return err == nil && len(old.KVs) == 1 && len(put.Value) <= len(old.KVs[0].Value)+smallGrowth
}
