// Package overlay connects this node's pods to those of other nodes. flannel's backends carry
// IPv4 pods over IPv4. What they cannot do is here: other pairings of families, WireGuard through
// NAT, Tailscale, narrow paths, and the repair and removal of what is in the kernel.
package overlay

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net/netip"
	"path/filepath"
	"reflect"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/atomicfile"
	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/latest"
	"skerry/pkg/network/host"
	"skerry/pkg/network/netdev"
	"skerry/pkg/network/overlay/tailscale"
	"skerry/pkg/network/overlay/wireguard"
	"skerry/pkg/network/ping"
	"skerry/pkg/network/plan"
)

const (
	tick = time.Second
	// auditEvery bounds the life of damage that the host's facts do not show, as to a neighbour.
	auditEvery = 5 * time.Second
	// gracePeriod is how long an error may last before it is reported. Most come from a passing change.
	gracePeriod = 5 * time.Second
)

var errFlannelBusy = errors.New("flannel has not added all of its routes")

// Options are what Run needs.
type Options struct {
	Plan  *latest.Value[plan.Plan]
	Nodes *latest.Value[[]plan.Node]
	Facts *latest.Value[host.Facts]

	// Servers, if not nil, has the address at which each server's API answers. A name may lead to a newer one than its
	// Node has.
	Servers *latest.Value[map[string]netip.Addr]

	StateDir string
	RunDir   string
	// WireGuardCommand starts a process that calls wireguard.Main with the arguments that follow.
	WireGuardCommand []string

	// Peers, if not nil, is kept current for status reports.
	Peers *latest.Value[[]Peer]

	Annotate     func(map[string]string)
	SetCondition func(corev1.NodeCondition)
	Problems     *health.Tracker
	Log          *slog.Logger
}

// Run keeps the pod network as the plan says until ctx ends, and then leaves it working.
func Run(ctx context.Context, options Options) error {
	r := &runner{Options: options, pinger: ping.NewPinger(ctx), failing: health.Grace{Period: gracePeriod}}
	r.wireguard = wireguard.Device{KeyFile: filepath.Join(r.StateDir, "wireguard.key"), Command: r.WireGuardCommand}
	defer r.wireguard.Close()
	var background sync.WaitGroup
	defer background.Wait()
	background.Go(func() { tailscale.KeepRoutes(ctx, r.Plan, filepath.Join(r.StateDir, tailscaleFile), r.Problems) })

	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for {
		p, planChanged := r.Plan.Watch()
		nodes, nodesChanged := r.Nodes.Watch()
		facts, factsChanged := r.Facts.Watch()
		if v, ready := newView(p, nodes, facts); ready || p.Overlay.Backend == config.BackendNone {
			r.step(ctx, time.Now(), v)
		}
		for waiting := true; waiting; {
			waiting = false
			select {
			case <-ctx.Done():
				return nil
			case <-ticker.C:
			case <-nodesChanged:
			case <-planChanged:
				r.audited = time.Time{}
			case <-factsChanged:
				r.audited = time.Time{}
			case heard := <-r.pinger.Received():
				waiting = !r.hear(time.Now(), heard)
			}
		}
	}
}

// runner holds what lasts from one step to the next.
type runner struct {
	Options
	pinger      *ping.Pinger
	monitor     ping.Monitor
	flannel     flannel
	wireguard   wireguard.Device
	link        link
	relayedOnly map[string]health.Grace

	applied     netdev.State
	audited     time.Time
	failing     health.Grace
	annotations map[string]string
	condition   corev1.NodeCondition
}

// hear reports whether the ping calls for a step at once.
func (r *runner) hear(now time.Time, heard ping.Packet) bool {
	r.monitor.Hear(now, heard)
	return r.wireguard.Hear(now, heard.Addr, heard.Request)
}

func (r *runner) step(ctx context.Context, now time.Time, v view) {
	audit := now.Sub(r.audited) >= auditEvery
	if audit {
		r.audited, r.link = now, readLink(v.Overlay.Interface)
	}
	v.mtus = r.pathMTUs(v)
	l, err := r.layOut(now, v)

	annotations, unknown := r.link.annotations(v)
	if maps.Copy(l.annotations, annotations); audit {
		solicit(v.Overlay.Interface, unknown)
	}
	if audit || r.failing.Troubled() || !reflect.DeepEqual(l.kernel, r.applied) {
		err = errors.Join(err, r.apply(ctx, v, l))
	}
	paths := make([]ping.Path, len(l.paths))
	for i, path := range l.paths {
		paths[i] = path.Path
		paths[i].Narrow = v.mtus[path.Peer]
	}
	r.report(now, v, l, errors.Join(err, r.pinger.Send(append(l.probes, r.monitor.Step(now, paths)...))))
}

func (r *runner) layOut(now time.Time, v view) (layout, error) {
	switch v.Overlay.Backend {
	case config.BackendVXLAN:
		return vxlanLayout(v), nil
	case config.BackendHostGW:
		return hostGWLayout(v), nil
	case config.BackendWireGuard:
		return r.syncWireGuard(now, v)
	case plan.BackendTailscale:
		return tailscaleLayout(v), nil
	}
	return layout{annotations: map[string]string{}}, nil
}

// pathMTUs takes a path that has not been measured since the start to be as its route says.
func (r *runner) pathMTUs(v view) map[string]int {
	mtus := map[string]int{}
	for _, peer := range v.peers {
		mtu, known := r.monitor.MTU(peer.Name)
		for i := 0; !known && i < len(v.facts.Routes); i++ {
			if route := v.facts.Routes[i]; route.Dst == peer.PodRanges[0] {
				mtu, known = route.MTU, true
			}
		}
		if mtu < v.Overlay.PodMTU {
			mtus[peer.Name] = mtu
		}
	}
	return mtus
}

// apply keeps a file for as long as the kernel holds anything of ours. Without it, the backend
// none touches nothing: flannel's devices and the pod routes may be another CNI's.
func (r *runner) apply(ctx context.Context, v view, l layout) error {
	r.flannel.stopUnless(l.leases)
	r.applied = l.kernel
	if v.Overlay.Backend == config.BackendNone {
		return removeFromKernel(r.RunDir)
	}
	if err := atomicfile.WriteJSON(filepath.Join(r.RunDir, inUseFile), v.Cluster.PodRanges); err != nil {
		return err
	}
	incomplete, err := netdev.Apply(l.kernel)
	if incomplete {
		return errors.Join(err, r.flannel.start(ctx, l.leases), errFlannelBusy)
	}
	return err
}
