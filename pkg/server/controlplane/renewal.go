package controlplane

import (
	"context"
	"errors"
	"time"

	"skerry/pkg/datadir"
	"skerry/pkg/health"
	"skerry/pkg/lifecycle"
	"skerry/pkg/pki"
)

// The apiserver makes itself a certificate at its start, valid from an hour before for three years,
// and cannot replace it.
const (
	longestRun   = 365 * 24 * time.Hour
	furthestBack = -time.Hour
)

// Certificates returns the folder of a control plane's certificates.
func Certificates(dir datadir.Dir) pki.Folder { return pki.Folder(dir.Server("tls")) }

// renew replaces the certificates in their files, which every component reads again by itself.
func (c *controllers) renew(ctx context.Context, _ func()) error {
	folder, current := Certificates(c.spec.Dir), c.ids
	for c.awaitRenewal(ctx, current); ctx.Err() == nil; c.awaitRenewal(ctx, current) {
		newKeys := folder.RotationRequested() || c.store.records.Current.Get().Admin != current.generation
		ids, err := c.spec.issueIdentities(ctx, c.store.records, newKeys)
		if err == nil {
			err = c.joinAPI.Present(ids.serving)
		}
		if err != nil {
			c.log.Debug("renewing certificates", "error", err)
			c.problems.Set("renewal", health.New("renewal-failed", "cannot renew the certificates in %s, or the admin's kubeconfig", folder).
				Fix("check that the disk has room and can be written"))
			continue
		}
		c.problems.Set("renewal")
		current = ids
	}
	return nil
}

// awaitRenewal also returns when another server has ended the admin's certificate.
func (c *controllers) awaitRenewal(ctx context.Context, current identities) {
	Certificates(c.spec.Dir).AwaitRenewal(ctx, current.serving.Cert, func() bool {
		return c.store.records.Current.Get().Admin != current.generation
	})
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
