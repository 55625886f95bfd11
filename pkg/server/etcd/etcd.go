// Package etcd is the child process that holds a server's member of embedded etcd, and the way in and
// out for other members. It is apart from the control plane, whose restarts must not cost the quorum.
package etcd

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	"skerry/pkg/atomicfile"
	"skerry/pkg/config"
	"skerry/pkg/datadir"
	"skerry/pkg/health"
	"skerry/pkg/lifecycle"
	"skerry/pkg/lifecycle/child"
	"skerry/pkg/network/plan"
	"skerry/pkg/pki"
	"skerry/pkg/server/datastore"
	"skerry/pkg/upstream/storage"
)

const (
	// Name is the process's name.
	Name = "etcd"
	// Voting is the stage at which the member is a voter in a quorum.
	Voting child.Stage = "voting"

	peerPort    = plan.EtcdPeerPort
	metricsPort = 2381
	// patience is how long a step of the start may take before the user hears of it.
	patience   = 15 * time.Second
	retryPause = 500 * time.Millisecond
)

// Spec is all that the member is told.
type Spec struct {
	Dir   datadir.Dir
	Node  string
	Debug bool
	Addr  netip.Addr
	// Server is the host and port to join through. Without one, a server that has no member starts a cluster.
	Server       string
	Token        pki.Token
	NodePassword config.Secret
	Cluster      config.Cluster
	Datastore    config.Datastore
	CertLifetime time.Duration
}

type process struct {
	Spec
	home
	log      *slog.Logger
	problems *health.Board
}

// Main runs the member until the process is ended.
func Main(spec Spec, parent *child.Parent) error {
	ctx, log := context.Background(), parent.Logger(spec.Debug)
	p := process{Spec: spec, home: homeOf(spec.Dir), log: log, problems: parent.Board()}
	if err := p.checkPort(); err != nil {
		return err
	}
	joining, err := p.prepare(ctx)
	if err != nil {
		return err
	}
	cert, err := p.certify(spec.CertLifetime)
	if err != nil {
		return err
	}
	if err := errors.Join(os.MkdirAll(filepath.Dir(datadir.DatastoreSocket), 0o700), os.RemoveAll(datadir.DatastoreSocket)); err != nil {
		return err
	}
	cfg := storage.MemberConfig{
		Name: spec.Node, Dir: p.path(), Addr: p.peerAddr(), Socket: datadir.DatastoreSocket,
		TLS: p.tlsFiles(), Joining: joining, Args: spec.Datastore.EtcdArgs,
	}
	if spec.Datastore.ExposeMetrics {
		cfg.Metrics = netip.AddrPortFrom(spec.Addr, metricsPort)
	}
	member, err := storage.StartMember(cfg)
	if err != nil {
		return err
	}
	if err := os.Chmod(datadir.DatastoreSocket, 0o600); err != nil {
		return err
	}
	return lifecycle.Run(ctx, log, time.Now(), []lifecycle.Unit{
		{Name: "member", Run: func(ctx context.Context, _ func()) error { return p.watch(ctx, member) }},
		{Name: "certificate", Run: func(ctx context.Context, _ func()) error { return p.renew(ctx, cert) }},
		{Name: "quorum", Run: func(ctx context.Context, _ func()) error {
			if p.awaitVote(ctx, member) == nil {
				parent.Reached(Voting)
				p.keepSpace(ctx, member)
			}
			return nil
		}},
	})
}

func (p process) peerAddr() netip.AddrPort { return netip.AddrPortFrom(p.Addr, peerPort) }

// prepare readies the member's directory, and returns the members if it has just been added to them.
func (p process) prepare(ctx context.Context) ([]storage.Peer, error) {
	if datastore.HasEtcd(p.Dir) {
		why := p.whyObsolete(ctx)
		if why == "" {
			return nil, nil
		}
		if p.Server == "" {
			return nil, health.New("member-removed", "%s", why).Fix("set server to the URL of one of the others, to join again")
		}
		kept, err := datastore.SetAside(p.Dir, datastore.EtcdName)
		if err != nil {
			return nil, err
		}
		p.log.Info(why + ", so it joins anew; its old data is in " + kept)
	}
	// What a start that never got as far as a log has left.
	if err := os.RemoveAll(p.path()); err != nil {
		return nil, err
	}
	switch hasSQLite := datastore.HasSQLite(p.Dir); {
	case hasSQLite && p.Server != "":
		return nil, health.New("datastore-in-the-way", "this server holds a cluster of its own, so it cannot join the one at %s", p.Server).
			Fix("remove the key server, or move %s away to give that cluster up", p.Dir.Server())
	case hasSQLite:
		return nil, p.takeOver(ctx)
	case p.Server != "":
		return p.join(ctx)
	}
	return nil, nil
}

// takeOver moves a SQLite cluster into a new member.
func (p process) takeOver(ctx context.Context) error {
	draft, err := draftFromSQLite(ctx, p.Dir)
	if err == nil {
		err = draft.Adopt()
	}
	if err != nil {
		return health.New("migration-failed", "cannot move the cluster from SQLite to etcd: %v", err).
			Fix("make room in %s, or remove cluster-init; the SQLite database is as it was", p.Dir.Server("db"))
	}
	kept, err := datastore.SetAside(p.Dir, datastore.SQLiteName)
	p.log.Info("embedded etcd has taken over the cluster; the SQLite database is kept in " + kept)
	return err
}

func draftFromSQLite(ctx context.Context, dir datadir.Dir) (datastore.Draft, error) {
	old, err := storage.OpenSQLite(ctx, dir.Server("db", datastore.SQLiteName))
	if err != nil {
		return datastore.Draft{}, err
	}
	defer old.Close()
	return draftFrom(ctx, dir, old)
}

func (p process) awaitVote(ctx context.Context, member *storage.Member) error {
	defer p.problems.Set("quorum")
	overdue := time.AfterFunc(patience, func() {
		var others []string
		for _, peer := range member.Peers() {
			if peer.Name != p.Node {
				others = append(others, peer.Name+" at "+peer.Addr.String())
			}
		}
		p.problems.Set("quorum", health.New("no-quorum", "embedded etcd waits for most of its members: this one and %s", strings.Join(others, ", ")).
			Fix("start them, and let TCP port %d through; if they are gone for good, run `skerry server --cluster-reset`", peerPort))
	})
	defer overdue.Stop()
	select {
	case <-member.Ready():
	case <-ctx.Done():
		return ctx.Err()
	}
	return lifecycle.Poll(ctx, retryPause, func() bool {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		err := member.Settle(ctx)
		if err != nil {
			p.log.Debug("etcd's member has not settled", "reason", err)
		}
		return err == nil
	})
}

// watch stays after a removal: a restart of the process would join again, and undo it.
func (p process) watch(ctx context.Context, member *storage.Member) error {
	select {
	case err := <-member.Failed():
		// A member that learns of its removal while it starts fails to serve first.
		select {
		case <-member.Removed():
		case <-time.After(reachLimit):
			return err
		}
	case <-member.Removed():
	case <-ctx.Done():
		return nil
	}
	p.problems.Set("member", health.New("member-removed", "this server was removed from the cluster, and serves no API").
		Fix("uninstall skerry here, or restart it with the key server set, to join again"))
	return atomicfile.Write(p.path(removedFile), nil, 0o600)
}

func (p process) renew(ctx context.Context, cert []byte) error {
	for pki.Folder(p.path()).AwaitRenewal(ctx, cert); ctx.Err() == nil; pki.Folder(p.path()).AwaitRenewal(ctx, cert) {
		renewed, err := p.certify(p.CertLifetime)
		if err != nil {
			p.problems.Set("certificate", health.New("renewal-failed", "cannot renew etcd's certificate in %s", p.path()).
				Fix("check that the disk has room and can be written"))
			continue
		}
		p.problems.Set("certificate")
		cert = renewed
	}
	return nil
}
