package controllers

import (
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"k8s.io/component-base/metrics/legacyregistry"
)

// StepDown frees the Leases that this process holds, just before it ends, so that another server need not wait
// for them to expire. Only the metric tells which those are: upstream keeps its holders' names to itself.
func (c *Controllers) StepDown(ctx context.Context) error {
	families, err := legacyregistry.DefaultGatherer.Gather()
	for _, family := range families {
		for _, lease := range family.GetMetric() {
			if family.GetName() == "leader_election_master_status" && lease.GetGauge().GetValue() == 1 {
				err = errors.Join(err, c.release(ctx, lease.GetLabel()[0].GetValue()))
			}
		}
	}
	return err
}

func (c *Controllers) release(ctx context.Context, name string) error {
	leases := c.admin.CoordinationV1().Leases(metav1.NamespaceSystem)
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		lease, err := leases.Get(ctx, name, metav1.GetOptions{})
		if err == nil {
			lease.Spec.HolderIdentity, lease.Spec.LeaseDurationSeconds = new(""), new(int32(1))
			_, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
		}
		return err
	})
}
