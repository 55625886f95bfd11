package pki

import (
	"context"
	"crypto/x509"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"k8s.io/client-go/transport"

	"skerry/pkg/atomicfile"
)

const (
	// renewalInterval is far below the usual lifetime, so a node may be off for most of that.
	renewalInterval = 7 * 24 * time.Hour
	// The wall clock is read this often, because timers notice neither a suspend nor a clock that is set.
	checkInterval = 2 * time.Second
	rotateFile    = "rotate"
)

// A connection keeps the certificate that it began with. client-go ends those of a replaced
// certificate, but by itself looks only every five minutes.
func init() { transport.CertCallbackRefreshDuration = 5 * time.Second }

// RenewalTime returns when a certificate is replaced: after a week, or a third of its life.
func RenewalTime(cert *x509.Certificate) time.Time {
	issued := cert.NotBefore.Add(clockSkew)
	return issued.Add(min(renewalInterval, cert.NotAfter.Sub(issued)/3))
}

// Due reports whether a certificate should be replaced now.
func Due(cert *x509.Certificate, now time.Time) bool {
	return now.Before(cert.NotBefore) || now.After(RenewalTime(cert))
}

// RequestRotation asks the folder's process for new keys, at once or at its next start.
func (f Folder) RequestRotation() error { return atomicfile.Write(f.request(), nil, 0o600) }

// RotationRequested reports whether a request stands.
func (f Folder) RotationRequested() bool {
	_, err := os.Stat(f.request())
	return err == nil
}

// Rotated answers the request.
func (f Folder) Rotated() error {
	if err := os.Remove(f.request()); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (f Folder) request() string { return filepath.Join(string(f), rotateFile) }

// AwaitRenewal returns when the certificate is due, when a rotation is requested, when any of outdated
// reports true, or when ctx ends.
func (f Folder) AwaitRenewal(ctx context.Context, certPEM []byte, outdated ...func() bool) {
	cert, err := ParseCert(certPEM)
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(checkInterval):
		}
		if err != nil || Due(cert, time.Now()) || f.RotationRequested() ||
			slices.ContainsFunc(outdated, func(test func() bool) bool { return test() }) {
			return
		}
	}
}
