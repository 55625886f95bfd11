// Package fastpath lets established TCP connections between pods on different nodes go from device
// to device, past the bridge, the routes, connection tracking and every firewall chain.
//
// Only a connection that the ordinary path has just accepted, unchanged, is let on, and only for a
// second, so the ordinary path stays the judge. It does what a flowtable does, on kernels without one.
package fastpath

import (
	"context"
	"errors"
	"log/slog"
	"reflect"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/latest"
	"skerry/pkg/network/host"
	"skerry/pkg/network/nft"
	"skerry/pkg/network/plan"
	"skerry/pkg/network/sysctl"
)

const (
	// tableName names two tables: an inet one that picks connections, and a netdev one that carries them.
	tableName  = "skerry-fast"
	auditEvery = 5 * time.Second
	// patience is how many failures in a row show that the host is the cause, and not a pod that has just ended.
	patience = 3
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
		return Remove()
	}
	k := newKeeper()
	for {
		p, planChanged := options.Plan.Watch()
		facts, factsChanged := options.Facts.Watch()
		_, podsChanged := options.Pods.Watch()
		var l layout
		var obstacle error
		if suits(p) {
			// This comes before the node has peers, since kube-proxy's rules depend on it when it starts.
			if obstacle = tolerateGaps(); obstacle == nil {
				l = layOut(p, facts)
			}
		}
		if len(p.PodRanges) > 0 {
			k.report(options.Log, errors.Join(obstacle, k.keep(l)))
		}
		var audit <-chan time.Time
		if k.failures < patience {
			audit = time.After(auditEvery)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-planChanged:
		case <-factsChanged:
		case <-podsChanged:
		case <-audit:
		}
	}
}

// Remove takes the fast path away. Its connections go on by the ordinary one.
func Remove() error { return newKeeper().remove() }

type keeper struct {
	picker, carrier *nft.Writer
	applied         *layout // nil while the kernel's content is not known
	failures        int
}

func newKeeper() *keeper {
	return &keeper{picker: nft.NewWriter(tableName), carrier: nft.NewDeviceWriter(tableName)}
}

func (k *keeper) keep(l layout) (err error) {
	if len(l.ways) > 0 {
		if l.ports, l.pods, err = readBridge(l.bridge, l.local); err != nil {
			return err
		}
	}
	if k.applied != nil && reflect.DeepEqual(*k.applied, l) && (len(l.ways) == 0 || k.picker.Intact() && k.carrier.Intact()) {
		return nil
	}
	k.applied = nil
	if len(l.ways) == 0 {
		err = k.remove()
	} else if err = k.write(l); err != nil {
		err = errors.Join(err, k.remove())
	}
	if err == nil {
		k.applied = &l
	}
	return err
}

func (k *keeper) write(l layout) error {
	if err := k.carrier.Sync(carrierTable(l)); err != nil {
		return err
	}
	return k.picker.Sync(pickerTable(l))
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

func (k *keeper) remove() error {
	var errs []error
	for _, table := range []*nft.Writer{k.picker, k.carrier} {
		if table.Exists() {
			errs = append(errs, table.Remove())
		}
	}
	return errors.Join(errs...)
}

func (k *keeper) report(log *slog.Logger, err error) {
	if err == nil {
		k.failures = 0
	} else if k.failures++; k.failures == patience {
		log.Info("pods' traffic takes the ordinary path: the fast path needs Linux 5.16 and writable conntrack sysctls", "cause", err)
	}
}
