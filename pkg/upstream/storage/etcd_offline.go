package storage

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"

	"skerry/pkg/config"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	servererrors "go.etcd.io/etcd/server/v3/etcdserver/errors"
	"go.etcd.io/etcd/server/v3/lease"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
)

const (
	offlineName = "offline"
	// importers share each sync of the log.
	importers = 64
	// offlineQuota is the most that etcd advises. The member's own applies from its next start.
	offlineQuota = 8 << 30
)

// offlineAddr stands in for a member's address until it starts for real and announces its own.
var offlineAddr = netip.MustParseAddrPort("127.0.0.1:2380")

// offline runs use against a lone member on dir that listens nowhere.
func offline(ctx context.Context, dir string, use func(*Member) error) error {
	cfg, err := baseConfig(offlineName, dir, offlineAddr, []config.Arg{{Name: "election-timeout", Value: "500"}})
	if err != nil {
		return err
	}
	cfg.LogLevel, cfg.QuotaBackendBytes, cfg.MaxRequestBytes = "panic", offlineQuota, 2*maxRequestBytes
	member, err := start(cfg, offlineAddr)
	if err != nil {
		return err
	}
	defer member.Close()
	select {
	case <-member.Ready():
		return use(member)
	case <-member.Removed():
		return errors.New("etcd stopped before it was ready")
	case <-ctx.Done():
		return ctx.Err()
	}
}

// BuildEtcd writes into dir, which must not exist, a lone member that holds source's entries from
// revision first on.
func BuildEtcd(ctx context.Context, dir string, first int64, source Source) (err error) {
	// Only etcd's restore can move the revision, so an empty database is made and restored.
	seed := dir + ".seed"
	defer func() { err = errors.Join(err, os.RemoveAll(seed)) }()
	if err := errors.Join(os.RemoveAll(seed), offline(ctx, seed, func(*Member) error { return nil })); err != nil {
		return err
	}
	if err := loneMember(filepath.Join(seed, "member", "snap", "db"), dir, first); err != nil {
		return err
	}
	return offline(ctx, dir, func(member *Member) error { return fill(ctx, member.client, source) })
}

// loneMember writes into dir a member with a copy of a database, whose revision it moves on by skip.
func loneMember(database, dir string, skip int64) error {
	return snapshot.NewV3(zap.NewNop()).Restore(snapshot.RestoreConfig{
		SnapshotPath: database, SkipHashCheck: true, OutputDataDir: dir,
		Name: offlineName, PeerURLs: []string{peerURL(offlineAddr)},
		InitialCluster: offlineName + "=" + peerURL(offlineAddr), InitialClusterToken: rand.Text(),
		RevisionBump: uint64(skip), MarkCompacted: skip > 0,
	})
}

func fill(ctx context.Context, client *clientv3.Client, source Source) error {
	puts, ctx := errgroup.WithContext(ctx)
	puts.SetLimit(importers)
	leases := map[int64]clientv3.LeaseID{0: clientv3.NoLease}
	err := source(func(entry Entry) error {
		id, known := leases[entry.TTL]
		if !known {
			granted, err := client.Grant(ctx, entry.TTL)
			if err != nil {
				return err
			}
			id, leases[entry.TTL] = granted.ID, granted.ID
		}
		puts.Go(func() error {
			_, err := client.Put(ctx, entry.Key, string(entry.Value), clientv3.WithLease(id))
			if err != nil && id != clientv3.NoLease {
				if left, ttlErr := client.TimeToLive(ctx, id); ttlErr == nil && left.TTL <= 0 {
					return nil // It expired during the import.
				}
			}
			return err
		})
		return ctx.Err()
	})
	return cmp.Or(puts.Wait(), err)
}

// ReadStoppedEtcd calls use with all that the stopped member in dir has received. It needs no quorum, and works
// on a copy beside dir, so the member stays as it is. Of a member whose log is damaged it reads the database alone.
func ReadStoppedEtcd(ctx context.Context, dir string, use func(Store) error) (err error) {
	stopped, err := InspectEtcd(dir)
	if !stopped.Readable() {
		return err
	}
	scratch := dir + ".copy"
	if err := os.RemoveAll(scratch); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(scratch)) }()
	if err := guarded(func() error { return loneMember(stopped.database, scratch, 0) }); err != nil {
		return fmt.Errorf("copy etcd's database to %s: %w", scratch, err)
	}
	return offline(ctx, scratch, func(member *Member) error {
		for _, request := range stopped.pending {
			if err := member.replay(ctx, request); err != nil {
				return fmt.Errorf("apply etcd's log: %w", err)
			}
		}
		return use(&Etcd{client: member.client})
	})
}

// replay makes a write that is in the log but not yet in the database. A member learns late which of those the
// cluster has acknowledged, so all count.
func (m *Member) replay(ctx context.Context, request *etcdserverpb.InternalRaftRequest) (err error) {
	switch server := m.etcd.Server; {
	case request.Alarm != nil:
		_, err = server.Alarm(ctx, request.Alarm)
	case request.Txn != nil:
		_, err = server.Txn(ctx, request.Txn)
	case request.Put != nil:
		_, err = server.Put(ctx, request.Put)
	case request.DeleteRange != nil:
		_, err = server.DeleteRange(ctx, request.DeleteRange)
	case request.LeaseGrant != nil:
		_, err = server.LeaseGrant(ctx, request.LeaseGrant)
	case request.LeaseRevoke != nil:
		_, err = server.LeaseRevoke(ctx, request.LeaseRevoke)
	}
	if errors.Is(err, lease.ErrLeaseNotFound) || errors.Is(err, servererrors.ErrNoSpace) {
		return nil // The cluster refused it in the same way.
	}
	return err
}
