package etcd

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/netip"
	"time"

	"skerry/pkg/health"
	"skerry/pkg/socket"
	"skerry/pkg/upstream/storage"
)

// listenTime is ten times the pause after which a member dials an absent one again.
const listenTime = time.Second

// checkNotExpected refuses to begin a cluster at an address that running members take for one of theirs, as they do
// after a reinstall. Nothing is left on such a machine that could tell.
func (p process) checkNotExpected(ctx context.Context) error {
	listener, err := net.Listen("tcp", p.peerAddr().String())
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, listenTime)
	defer cancel()
	callers := make(chan netip.Addr, 1)
	helloReader := &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if from, ok := hello.Conn.RemoteAddr().(*net.TCPAddr); ok && hello.ServerName == storage.PeerName {
			select {
			case callers <- from.AddrPort().Addr().Unmap():
			default:
			}
		}
		return nil, errors.ErrUnsupported
	}}
	go socket.Serve(listener, func(conn net.Conn) {
		_ = errors.Join(tls.Server(conn, helloReader).HandshakeContext(ctx), conn.Close()) // It always fails.
	})
	select {
	case <-ctx.Done():
		return listener.Close()
	case caller := <-callers:
		return errors.Join(listener.Close(), health.New("member-expected",
			"the server at %s counts this machine as a member of its cluster, so this one starts no second cluster", caller).
			Fix("to join it again, set server to its URL (https://%s) and give its token; for a new cluster, "+
				"stop skerry there, or remove the member at %s with its `skerry member list` and `skerry member remove`",
				netip.AddrPortFrom(caller, p.APIPort), p.peerAddr().Addr()))
	}
}
