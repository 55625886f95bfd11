package servicelb

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"

	"skerry/pkg/network/ping"
	"skerry/pkg/network/policy"
	"skerry/pkg/reconcile"
)

const (
	backendInterval, backendTimeout = 10 * time.Second, 2 * time.Second
	// backendRetry is the first pause while a backend refuses, since it may be about to listen.
	backendRetry = time.Second
	probesAtOnce = 16
)

// probeBackends keeps in refusing those of the backends that would answer no client, until ctx ends.
func (n *node) probeBackends(ctx context.Context) {
	backends, refusing := &n.backends, &n.refusing
	// A backend that has accepted is asked again only at a resync, so that a change costs no more than itself.
	var accepting map[netip.AddrPort]bool
	var resynced time.Time
	loop := reconcile.Loop{Inputs: []reconcile.Input{backends}, Retry: reconcile.Backoff(backendRetry, backendInterval)}
	loop.Run(ctx, func(ctx context.Context, _ bool) reconcile.Next {
		if time.Since(resynced) >= backendInterval {
			accepting, resynced = map[netip.AddrPort]bool{}, time.Now()
		}
		addrs := backends.Get()
		refused := make([]bool, len(addrs))
		p, policies := n.Plan.Get(), sync.OnceValue(func() policy.Judge {
			judge, _ := policy.ReadJudge(n.PolicyCache) // Its writer reports a damaged one.
			return judge
		})
		workqueue.ParallelizeUntil(ctx, probesAtOnce, len(addrs), func(i int) {
			addr := addrs[i].Addr()
			own := slices.Contains(p.Internal, addr) || slices.ContainsFunc(p.PodRanges, func(r netip.Prefix) bool { return r.Contains(addr) })
			refused[i] = !accepting[addrs[i]] && (own && policies().ShutsOut(addrs[i]) || refuses(ctx, addrs[i], own))
		})
		var found []netip.AddrPort
		for i, addr := range addrs {
			if accepting[addr] = !refused[i]; refused[i] {
				found = append(found, addr)
			}
		}
		if refusing.Set(found); len(found) > 0 || len(addrs) == 0 {
			return reconcile.RetryIf(len(found) > 0)
		}
		return reconcile.After(backendInterval - time.Since(resynced))
	})
}

// refuses counts silence only from the node's own backends, which no policy keeps it from, and only twice in a row.
// It knocks, since some programs would log a connection, and some would ban its source.
func refuses(ctx context.Context, addr netip.AddrPort, own bool) bool {
	for range 2 {
		limited, cancel := context.WithTimeout(ctx, backendTimeout)
		reply := ping.KnockTCP(limited, addr)
		if cancel(); reply != ping.Silence || !own {
			return reply == ping.Refused
		}
	}
	return ctx.Err() == nil
}
