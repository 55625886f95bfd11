package storage

import (
	"context"
	"crypto/rand"
	"errors"
	"net/netip"
	"os"
	"path/filepath"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/etcdutl/v3/snapshot"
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
func offline(ctx context.Context, dir string, dropOthers bool, use func(*clientv3.Client) error) error {
	cfg, err := baseConfig(offlineName, dir, offlineAddr, nil)
	if err != nil {
		return err
	}
	cfg.ForceNewCluster, cfg.LogLevel, cfg.QuotaBackendBytes, cfg.MaxRequestBytes = dropOthers, "panic", offlineQuota, 2*maxRequestBytes
	member, err := start(cfg, offlineAddr)
	if err != nil {
		return err
	}
	defer member.Close()
	select {
	case <-member.Ready():
		return use(member.client)
	case <-member.Removed():
		return errors.New("etcd stopped before it was ready")
	case <-ctx.Done():
		return ctx.Err()
	}
}

// BuildEtcd writes into dir, which must not exist, a lone member that holds source's entries from
// revision first on.
func BuildEtcd(ctx context.Context, dir string, first int64, source Source) error {
	// Only etcd's restore can move the revision, so an empty database is made and restored.
	seed := dir + ".seed"
	defer func() { _ = os.RemoveAll(seed) }()
	if err := errors.Join(os.RemoveAll(seed), offline(ctx, seed, false, func(*clientv3.Client) error { return nil })); err != nil {
		return err
	}
	if err := snapshot.NewV3(zap.NewNop()).Restore(snapshot.RestoreConfig{
		SnapshotPath: filepath.Join(seed, "member", "snap", "db"), SkipHashCheck: true, OutputDataDir: dir,
		Name: offlineName, PeerURLs: []string{peerURL(offlineAddr)},
		InitialCluster: offlineName + "=" + peerURL(offlineAddr), InitialClusterToken: rand.Text(),
		RevisionBump: uint64(first), MarkCompacted: true,
	}); err != nil {
		return err
	}
	return offline(ctx, dir, false, func(client *clientv3.Client) error { return fill(ctx, client, source) })
}

func fill(ctx context.Context, client *clientv3.Client, source Source) error {
	puts, ctx := errgroup.WithContext(ctx)
	puts.SetLimit(importers)
	leases := map[int64]clientv3.LeaseID{0: clientv3.NoLease}
	err := source(func(entry Entry) error {
		lease, known := leases[entry.TTL]
		if !known {
			granted, err := client.Grant(ctx, entry.TTL)
			if err != nil {
				return err
			}
			lease, leases[entry.TTL] = granted.ID, granted.ID
		}
		puts.Go(func() error {
			_, err := client.Put(ctx, entry.Key, string(entry.Value), clientv3.WithLease(lease))
			if err != nil && lease != clientv3.NoLease {
				if left, ttlErr := client.TimeToLive(ctx, lease); ttlErr == nil && left.TTL <= 0 {
					return nil // It expired during the import.
				}
			}
			return err
		})
		return ctx.Err()
	})
	if putErr := puts.Wait(); putErr != nil {
		return putErr
	}
	return err
}

// ResetEtcd makes the stopped member in dir the only one, with all that it knew to be committed, and
// deletes the given key.
func ResetEtcd(ctx context.Context, dir, forget string) error {
	return offline(ctx, dir, true, func(client *clientv3.Client) error {
		_, err := client.Delete(ctx, forget)
		return err
	})
}
