package pki

import (
	"crypto/x509"
	"path/filepath"
	"time"

	"k8s.io/client-go/transport"

	"skerry/pkg/atomicfile"
)

const (
	// renewalInterval is far below the usual lifetime, so a node may be off for most of that.
	renewalInterval = 7 * 24 * time.Hour
	// RenewalCheckInterval is how often the wall clock is read: timers notice neither a suspend nor a clock that is set.
	RenewalCheckInterval = 2 * time.Second
	rotateFile           = "rotate"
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

// RequestRotation asks the directory's process for new keys, at once or at its next start.
func (f Directory) RequestRotation() error { return atomicfile.Write(f.request(), nil, 0o600) }

// RotationRequested reports whether a request is pending.
func (f Directory) RotationRequested() bool { return atomicfile.Exists(f.request()) }

// Rotated answers the request.
func (f Directory) Rotated() error { return atomicfile.Remove(f.request()) }

func (f Directory) request() string { return filepath.Join(string(f), rotateFile) }

// NeedsRenewal reports whether the certificate is due, or a rotation is requested.
func (f Directory) NeedsRenewal(certPEM []byte) bool {
	cert, err := ParseCert(certPEM)
	return err != nil || Due(cert, time.Now()) || f.RotationRequested()
}
