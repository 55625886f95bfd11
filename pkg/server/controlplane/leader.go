package controlplane

import (
	"context"
	"errors"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"skerry/pkg/lifecycle"
)

// The times are those of Kubernetes's own components.
const (
	leaseName     = "skerry"
	leaseDuration = 15 * time.Second
	renewDeadline = 10 * time.Second
	renewInterval = 2 * time.Second
)

// lead runs the leader's units: at once on SQLite, and otherwise when this server is elected. Losing
// the lease ends the process, as it does for the controller manager, so that nothing outlives it.
func (c *controllers) lead(ctx context.Context) error {
	units := append(c.serverUnits(), c.leaderUnits()...)
	if !c.spec.Datastore.Shared() {
		return lifecycle.Run(ctx, c.log, time.Now(), units)
	}
	// The server's name, so that it takes its own lease up again after a restart.
	lock, err := resourcelock.NewFromKubeconfig(resourcelock.LeasesResourceLock, metav1.NamespaceSystem, leaseName,
		resourcelock.ResourceLockConfig{Identity: c.spec.Node}, c.ids.admin.REST(), renewDeadline)
	if err != nil {
		return err
	}
	campaign, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Name: leaseName, Lock: lock, LeaseDuration: leaseDuration, RenewDeadline: renewDeadline, RetryPeriod: renewInterval,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(ctx context.Context) {
				c.log.Info("this server now runs the cluster's controllers")
				if err := lifecycle.Run(ctx, c.log, time.Now(), units); err != nil {
					stop(err)
				}
			},
			OnStoppedLeading: func() { stop(errors.New("this server has lost the lead")) },
		},
	})
	if err != nil {
		return err
	}
	elector.Run(campaign)
	return context.Cause(campaign)
}
