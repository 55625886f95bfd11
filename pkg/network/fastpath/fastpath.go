// Package fastpath lets established TCP connections between pods on different nodes go from device
// to device, past the bridge, the routes, connection tracking and every firewall chain.
//
// Only a connection that the ordinary path has just accepted, unchanged, is let on, and only for a
// second, so the ordinary path stays the judge. An nftables table picks packets, and BPF programs
// on the devices note where each went, and send the rest of its connection after it.
package fastpath

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/vishvananda/netlink"
	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/health"
	"skerry/pkg/latest"
	"skerry/pkg/network/host"
	"skerry/pkg/network/nft"
	"skerry/pkg/network/plan"
	"skerry/pkg/network/sysctl"
	"skerry/pkg/reconcile"
)

const (
	auditEvery = 5 * time.Second
	// pause gathers the changes of pods that start together, since a pass looks at every device.
	pause = 500 * time.Millisecond
	// gracePeriod of failures shows that the host is the cause, and not a pod that has just ended.
	gracePeriod = 2 * auditEvery
)

// Options are what Run needs.
type Options struct {
	Disabled bool
	Plan     *latest.Value[plan.Plan]
	Facts    *latest.Value[host.Facts]
	// Pods only tells when the bridge may have other ports.
	Pods *latest.Value[[]*corev1.Pod]
	Log  *slog.Logger
}

// Run keeps the fast path in step with the routes and the pods until ctx ends, and then leaves it
// working. A kernel that cannot have it loses nothing but speed.
func Run(ctx context.Context, options Options) error {
	if options.Disabled {
		if err := Remove(); err != nil {
			options.Log.Warn("removing the fast path", "error", err)
		}
		return nil
	}
	k := newKeeper()
	defer k.close()
	grace, gaveUp := health.Grace{Period: gracePeriod}, false
	loop := reconcile.Loop{Inputs: []reconcile.Input{options.Plan, options.Facts, options.Pods}, Debounce: pause}
	loop.Run(ctx, func(context.Context, bool) reconcile.Next {
		p := options.Plan.Get()
		var l layout
		var obstacle error
		if suits(p) {
			// This comes before the node has peers, since kube-proxy's rules depend on it when it starts.
			if obstacle = tolerateGaps(); obstacle == nil {
				l = layOut(p, options.Facts.Get())
			}
		}
		if len(p.PodRanges) == 0 {
			return reconcile.After(auditEvery)
		}
		err, said := errors.Join(obstacle, k.keep(l)), gaveUp
		if gaveUp = grace.Over(time.Now(), err != nil); !gaveUp {
			return reconcile.After(auditEvery)
		}
		if !said {
			options.Log.Info("pods' traffic takes the ordinary path: the fast path needs Linux 6.6, BPF and writable conntrack sysctls", "cause", err)
		}
		return reconcile.Done
	})
	return nil
}

// Remove takes the fast path away. Its connections go on by the ordinary one.
func Remove() error { return newKeeper().remove() }

type keeper struct {
	picker    *nft.Writer
	forwarder *forwarder // nil until there is something to carry
	// absent is true while the kernel is known to have no part of the fast path.
	absent bool
}

func newKeeper() *keeper {
	return &keeper{picker: nft.NewWriter(tableName)}
}

func (k *keeper) close() {
	if k.forwarder != nil {
		k.forwarder.close()
		k.forwarder = nil
	}
}

func (k *keeper) keep(l layout) error {
	if len(l.exits) == 0 {
		return k.remove()
	}
	k.absent = false
	// A listing that a change has spoiled is no cause to stop: the next pass takes another.
	if err := k.write(l); err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return errors.Join(err, k.remove())
	}
	return nil
}

// write starts with the programs, which take the picker's mark off again.
func (k *keeper) write(l layout) (err error) {
	if k.forwarder == nil {
		if k.forwarder, err = newForwarder(l.local); err != nil {
			return err
		}
	}
	links, err := listDevices()
	if err != nil {
		return err
	}
	w, err := wire(links, l.exits)
	if err != nil {
		return err
	}
	wanted, err := k.forwarder.prepare(w)
	if err != nil {
		return err
	}
	if err := attach(links, wanted); err != nil {
		return err
	}
	k.picker.Intact() // if it is not, Sync writes it whole
	return k.picker.Sync(pickerTable(l))
}

func (k *keeper) remove() error {
	if k.absent {
		return nil
	}
	k.close()
	var tableErr error
	if k.picker.Exists() {
		tableErr = k.picker.Remove()
	}
	links, err := listDevices()
	err = errors.Join(tableErr, err, attach(links, nil))
	k.absent = err == nil
	return err
}

// tolerateGaps has connection tracking accept a connection of which it sees only a part.
func tolerateGaps() error {
	if sysctl.Get("net/netfilter/nf_conntrack_tcp_loose") == "0" {
		return errors.New("net.netfilter.nf_conntrack_tcp_loose is 0")
	}
	return errors.Join(
		sysctl.Ensure("net/netfilter/nf_conntrack_tcp_be_liberal", "1"),
		sysctl.Ensure("net/netfilter/nf_conntrack_tcp_ignore_invalid_rst", "1"))
}
