package storage

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"

	"go.etcd.io/etcd/server/v3/etcdserver/api/rafthttp"
)

// Leader returns the ID of the leader that the member follows, or 0.
func (m *Member) Leader() uint64 { return m.etcd.Server.Lead() }

// Probe asks another member for a sign of life. It opens a connection of its own, since a firewall may let old
// ones be. A failure to do so is the dialer's error.
func (m *Member) Probe(ctx context.Context, peer netip.AddrPort) error {
	config, err := m.etcd.Config().PeerTLSInfo.ClientConfig()
	if err != nil {
		return err
	}
	raw, err := new(net.Dialer).DialContext(ctx, "tcp", peer.String())
	if err != nil {
		return err
	}
	conn := tls.Client(raw, config)
	defer func() { _ = conn.Close() }()                        // The answer has been read.
	defer context.AfterFunc(ctx, func() { _ = raw.Close() })() // It ends the calls below.
	if _, err := fmt.Fprintf(conn, "GET %s HTTP/1.0\r\n\r\n", rafthttp.ProbingPrefix); err != nil {
		return err
	}
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, response.Body)
	return errors.Join(err, response.Body.Close())
}

// LocalStore reads what a member has, even without a quorum, and writes through it.
type LocalStore struct{ *Member }

// Get is Store's.
func (s LocalStore) Get(ctx context.Context, key string) ([]byte, int64, error) {
	record, err := s.Local(ctx, key)
	return record.Value, record.Revision, err
}

// Put is Store's.
func (s LocalStore) Put(ctx context.Context, key string, value []byte, revision int64) error {
	return (&Etcd{client: s.client}).Put(ctx, key, value, revision)
}
