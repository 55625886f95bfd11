package controlplane

import (
	"context"
	"errors"
	"time"

	"skerry/pkg/health"
	"skerry/pkg/lifecycle"
	"skerry/pkg/pki"
	"skerry/pkg/server/launch"
)

// The apiserver makes itself a certificate at its start, valid from an hour before for three years,
// and cannot replace it.
const (
	longestRun   = 365 * 24 * time.Hour
	furthestBack = -time.Hour
)

// renew replaces the certificates in their files, which every component reads again by itself.
func (p *process) renew(ctx context.Context, _ func()) error {
	directory, current := launch.Certificates(p.spec.Dir), p.ids
	for lifecycle.Sleep(ctx, pki.RenewalCheckInterval) {
		// Another server may have ended the admin's certificate.
		newKeys := directory.RotationRequested() || p.store.records.Current.Get().Admin != current.generation
		if !newKeys && !directory.NeedsRenewal(current.serving.Cert) {
			continue
		}
		ids, err := p.spec.issueIdentities(ctx, p.store.records, newKeys)
		if err == nil {
			err = p.joinAPI.Present(ids.serving)
		}
		if err != nil {
			p.log.Debug("renewing certificates", "error", err)
			p.problems.Set("renewal", health.New("renewal-failed", "cannot renew the certificates in %s, or the admin's kubeconfig", directory).
				Fix("check that the disk has room and can be written"))
			continue
		}
		p.problems.Set("renewal")
		current = ids
	}
	return nil
}

// restartInTime ends the process before the apiserver's own certificate does, whether time has
// passed or the clock was set.
func restartInTime(started time.Time) func(context.Context, func()) error {
	return func(ctx context.Context, _ func()) error {
		for lifecycle.Sleep(ctx, 5*time.Second) {
			if age := time.Now().Round(0).Sub(started.Round(0)); age > longestRun || age < furthestBack {
				return errors.New("the clock is far from where it was at the start, so the apiserver needs a new certificate for itself")
			}
		}
		return nil
	}
}
