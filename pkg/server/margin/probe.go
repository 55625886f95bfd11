package margin

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"syscall"
	"time"

	"skerry/pkg/joinapi"
)

const (
	probeLimit = 2 * time.Second
	hostLimit  = time.Second
)

// peerState is what came of a call to a member's peer port.
type peerState int

const (
	peerAnswers peerState = iota
	// peerSilent is a port of a host that gives no sign of life at that address.
	peerSilent
	// peerBlocked is a port that does not answer, of a host that does.
	peerBlocked
	peerRefused
	// peerHung takes connections, and does not answer as a member of this cluster.
	peerHung
)

// sighting is what this server has seen of one, itself included.
type sighting struct {
	api  Health
	peer peerState
}

// closed reports whether there is evidence of a firewall. A member that does not run refuses too, but then its
// API has no datastore.
func (s sighting) closed() bool {
	return s.peer == peerBlocked || s.peer == peerRefused && s.api == Healthy
}

// pingAPI tries a server's other addresses only if the first fails, since they may lead nowhere.
func pingAPI(ctx context.Context, client *joinapi.Client, server joinapi.Server) Health {
	first := min(1, len(server.Addrs))
	for _, addrs := range [][]netip.AddrPort{server.Addrs[:first], server.Addrs[first:]} {
		ctx, cancel := context.WithTimeout(ctx, probeLimit)
		defer cancel()
		answers := make(chan Health, len(addrs))
		for _, addr := range addrs {
			go func() {
				switch pong, _, err := client.Ping(ctx, addr.String()); {
				case err == nil && pong.Server == server.Name:
					answers <- Healthy
				case errors.Is(err, joinapi.ErrStarting):
					answers <- NoDatastore
				default:
					answers <- NoAnswer
				}
			}()
		}
		for range addrs {
			if answer := <-answers; answer != NoAnswer {
				return answer
			}
		}
	}
	return NoAnswer
}

// probePeer calls a member. If no connection comes about, it asks the API's port at the same address, to tell
// a closed port from a host that is gone.
func (w *Watcher) probePeer(ctx context.Context, client *joinapi.Client, peer netip.AddrPort, api uint16) peerState {
	limited, cancel := context.WithTimeout(ctx, probeLimit)
	defer cancel()
	switch err := w.Etcd.Probe(limited, peer); {
	case err == nil:
		return peerAnswers
	case !failedToDial(err):
		return peerHung
	case errors.Is(err, syscall.ECONNREFUSED):
		return peerRefused
	}
	limited, cancel = context.WithTimeout(ctx, hostLimit)
	defer cancel()
	conn, err := client.Dial(limited, netip.AddrPortFrom(peer.Addr(), api).String())
	if err == nil {
		_ = conn.Close() // Nothing was sent.
	}
	if failedToDial(err) && !errors.Is(err, syscall.ECONNREFUSED) {
		return peerSilent
	}
	return peerBlocked
}

func failedToDial(err error) bool {
	failure, isNetwork := errors.AsType[*net.OpError](err)
	return isNetwork && failure.Op == "dial"
}
