package etcd

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync"
	"syscall"
	"time"

	"skerry/pkg/health"
	"skerry/pkg/joinapi"
	"skerry/pkg/lifecycle"
	"skerry/pkg/pki"
	"skerry/pkg/upstream/storage"
)

// reachLimit is how long a member has to accept a connection.
const reachLimit = 3 * time.Second

// checkPort outwaits the member of a skerry that was just killed.
func (p process) checkPort() error {
	listener, err := net.Listen("tcp", p.peerAddr().String())
	for deadline := time.Now().Add(reachLimit); errors.Is(err, syscall.EADDRINUSE) && time.Now().Before(deadline); {
		time.Sleep(50 * time.Millisecond)
		listener, err = net.Listen("tcp", p.peerAddr().String())
	}
	if err != nil {
		return health.New("port-taken", "embedded etcd cannot listen: %v", err).
			Fix("find what holds the port with `ss -ltnp sport = :%d` and stop it, and check that node-ip is this machine's", peerPort)
	}
	return listener.Close()
}

func (p process) dial(ctx context.Context, token pki.Token) (*joinapi.Client, error) {
	ca, err := joinapi.FetchCA(ctx, p.Server, token)
	if err != nil {
		return nil, err
	}
	return joinapi.NewClient(ca, token, func() (tls.Certificate, error) { return tls.Certificate{}, errors.ErrUnsupported }), nil
}

// whyObsolete says why the member's data is no longer the cluster's, or "" if it is, or may be.
func (p process) whyObsolete(ctx context.Context) string {
	if p.removed() {
		return "this server was removed from the cluster"
	}
	own, ownErr := p.authority()
	// The saved token names the cluster by its hash, so a new cluster at the same URL does not count.
	token, tokenErr := pki.LoadToken("", p.Dir.Server("token"))
	if p.Server == "" || ownErr != nil || tokenErr != nil || token.CAHash == "" {
		return ""
	}
	ctx, cancel := context.WithTimeout(ctx, reachLimit)
	defer cancel()
	client, err := p.dial(ctx, token)
	if err != nil {
		return ""
	}
	defer client.Close()
	theirs, err := client.Peers(ctx, p.Server)
	if err != nil || bytes.Equal(theirs.Authority.Cert, own.Cert) || !theirs.Authority.Founded.After(own.Founded) {
		return ""
	}
	return "the cluster was reset or restored without this server"
}

// join has this server added as a learner. It waits for a server that is down, and gives up on a refusal.
func (p process) join(ctx context.Context) ([]storage.Peer, error) {
	saved, _ := pki.LoadToken("", p.Dir.Server("token"))
	token := p.Token
	if token.Password == "" {
		token = saved
	}
	if token.Password == "" {
		return nil, health.New("token-missing", "this server has not joined a cluster yet, and has no token").
			Fix("give --token the line from server/token in another server's data directory")
	}
	for started := time.Now(); ; lifecycle.Sleep(ctx, retryPause) {
		peers, err := p.tryJoin(ctx, token)
		refusal, refused := health.As(err)
		switch {
		case refusal.Code == joinapi.WrongToken && saved.Password != "" && token != saved:
			token = saved // The configuration may still name a token that was rotated.
		case err == nil || refused:
			p.problems.Set(joinapi.UnreachableSource)
			return peers, err
		case !errors.Is(err, joinapi.ErrStarting) || time.Since(started) > patience:
			p.problems.Set(joinapi.UnreachableSource, joinapi.Unreachable(p.Server, err))
		}
	}
}

func (p process) tryJoin(ctx context.Context, token pki.Token) ([]storage.Peer, error) {
	client, err := p.dial(ctx, token)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	cluster, err := client.Peers(ctx, p.Server)
	if err != nil {
		return nil, err
	}
	settings, err := client.Settings(ctx, p.Server)
	if err != nil {
		return nil, err
	}
	if err := p.Cluster.CheckSame(settings.Cluster); err != nil {
		return nil, err
	}
	if err := p.reachAll(ctx, cluster.Members); err != nil {
		return nil, err
	}
	// The other server calls back before it changes anything.
	listener, err := net.Listen("tcp", p.peerAddr().String())
	if err != nil {
		return nil, err
	}
	defer func() { _ = listener.Close() }()
	cluster, err = client.AddPeer(ctx, p.Server, joinapi.Candidate{Node: p.Node, Password: p.NodePassword.Reveal(), Addr: p.peerAddr()})
	if err != nil {
		return nil, err
	}
	p.log.Info("joining embedded etcd as a learner")
	peers := make([]storage.Peer, len(cluster.Members))
	for i, member := range cluster.Members {
		peers[i] = storage.Peer{Name: member.Name, Addr: member.Addr}
	}
	return peers, p.keepAuthority(cluster.Authority)
}

func (p process) reachAll(ctx context.Context, members []joinapi.Peer) error {
	failures := make([]error, len(members))
	var dials sync.WaitGroup
	for i, member := range members {
		if !member.Learner && member.Name != p.Node && member.Addr != p.peerAddr() {
			dials.Go(func() { failures[i] = reach(ctx, member.Addr) })
		}
	}
	dials.Wait()
	var silent []string
	for i, err := range failures {
		if err != nil {
			silent = append(silent, fmt.Sprintf("%s at %s (%v)", members[i].Name, members[i].Addr, err))
		}
	}
	if len(silent) == 0 {
		return nil
	}
	return health.New(joinapi.PeerUnreachable, "this machine cannot reach the server %s", strings.Join(silent, ", nor ")).
		Fix("servers must reach each other on TCP port %d; remove one that is gone with `skerry member remove NAME` on another", peerPort)
}

func reach(ctx context.Context, addr netip.AddrPort) error {
	conn, err := (&net.Dialer{Timeout: reachLimit}).DialContext(ctx, "tcp", addr.String())
	if opErr, ok := errors.AsType[*net.OpError](err); ok {
		return opErr.Err
	} else if err != nil {
		return err
	}
	return conn.Close()
}
