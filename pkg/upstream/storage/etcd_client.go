package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	kinetls "github.com/k3s-io/kine/pkg/tls"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
)

// Etcd is a client of etcd.
type Etcd struct {
	client *clientv3.Client
	// unreached is why the last call found no connection. The client itself tells only of a deadline.
	unreached atomic.Pointer[string]
}

// DialEtcd returns a client of the etcd at these URLs. It connects when it is first used.
func DialEtcd(urls []string, files TLSFiles) (*Etcd, error) {
	tlsConfig, err := kinetls.Config{CAFile: files.CA, CertFile: files.Cert, KeyFile: files.Key}.ClientConfig()
	if err != nil {
		return nil, err
	}
	e := &Etcd{}
	e.client, err = clientv3.New(clientv3.Config{
		Endpoints: urls, TLS: tlsConfig, Logger: zap.NewNop(), DialKeepAliveTime: 10 * time.Second, DialKeepAliveTimeout: 5 * time.Second,
		DialOptions: []grpc.DialOption{grpc.WithChainUnaryInterceptor(e.noteCause)},
	})
	return e, err
}

func (e *Etcd) noteCause(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, call grpc.UnaryInvoker, options ...grpc.CallOption) error {
	err := call(ctx, method, request, reply, conn, options...)
	_, cause, _ := strings.Cut(status.Convert(err).Message(), "connection error: desc = ")
	e.unreached.Store(new(strings.Trim(cause, `"`)))
	return err
}

// Get is Store's. It fails without a quorum.
func (e *Etcd) Get(ctx context.Context, key string) ([]byte, int64, error) {
	found, err := e.client.Get(ctx, key)
	if cause := e.unreached.Load(); err != nil && cause != nil && *cause != "" {
		err = errors.New(*cause)
	}
	if err != nil || len(found.Kvs) == 0 {
		return nil, 0, err
	}
	return found.Kvs[0].Value, found.Kvs[0].ModRevision, nil
}

// Put is Store's.
func (e *Etcd) Put(ctx context.Context, key string, value []byte, revision int64) error {
	result, err := e.client.Txn(ctx).If(clientv3.Compare(clientv3.ModRevision(key), "=", revision)).Then(clientv3.OpPut(key, string(value))).Commit()
	if err == nil && !result.Succeeded {
		return fmt.Errorf("%s was %w", key, ErrConflict)
	}
	return err
}

// Each is Store's.
func (e *Etcd) Each(ctx context.Context, prefix string, visit func(Entry) error) (revision int64, err error) {
	ttls := map[int64]int64{0: 0}
	for from := prefix; ; {
		page, err := e.client.Get(ctx, from, clientv3.WithRange(prefixEnd(prefix)), clientv3.WithLimit(pageSize), clientv3.WithRev(revision))
		if err != nil {
			return 0, err
		}
		revision = cmp.Or(revision, page.Header.Revision)
		for _, entry := range page.Kvs {
			if _, known := ttls[entry.Lease]; !known {
				lease, err := e.client.TimeToLive(ctx, clientv3.LeaseID(entry.Lease))
				if err != nil {
					return 0, err
				}
				ttls[entry.Lease] = max(1, lease.TTL)
			}
			if err := visit(Entry{Key: string(entry.Key), Value: entry.Value, TTL: ttls[entry.Lease]}); err != nil {
				return 0, err
			}
			from = string(entry.Key) + "\x00"
		}
		if !page.More {
			return revision, nil
		}
	}
}

// Peer is a member of embedded etcd.
type Peer struct {
	ID uint64
	// Name is the ID in hexadecimal until the member has started.
	Name    string
	Addr    netip.AddrPort
	Learner bool
}

// Peers lists the members. It fails without a quorum.
func (e *Etcd) Peers(ctx context.Context) ([]Peer, error) {
	list, err := e.client.MemberList(ctx)
	if err != nil {
		return nil, err
	}
	return peersOf(list.Members), nil
}

// AddLearner makes room for a member that does not vote yet, and returns all members.
func (e *Etcd) AddLearner(ctx context.Context, addr netip.AddrPort) ([]Peer, error) {
	added, err := e.client.MemberAddAsLearner(ctx, []string{peerURL(addr)})
	if err != nil {
		return nil, err
	}
	return peersOf(added.Members), nil
}

// Remove removes a member, unless that would cost the quorum.
func (e *Etcd) Remove(ctx context.Context, peer Peer) error {
	_, err := e.client.MemberRemove(ctx, peer.ID)
	return err
}

func peersOf(members []*etcdserverpb.Member) []Peer {
	peers := make([]Peer, len(members))
	for i, member := range members {
		peers[i] = newPeer(member.ID, member.Name, member.PeerURLs, member.IsLearner)
	}
	return peers
}

func newPeer(id uint64, name string, urls []string, learner bool) Peer {
	peer := Peer{ID: id, Name: name, Learner: learner}
	if name == "" {
		peer.Name = strconv.FormatUint(id, 16)
	}
	for _, url := range urls {
		peer.Addr, _ = netip.ParseAddrPort(strings.TrimPrefix(url, "https://")) // Only peerURL writes these.
	}
	return peer
}

func peerURL(addr netip.AddrPort) string { return "https://" + addr.String() }
