package pki

import (
	"crypto/tls"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/util/keyutil"

	"skerry/pkg/atomicfile"
)

// Directory is a directory of certificates that one process keeps current.
type Directory string

// ServiceAccountKeyName names the one key that has no certificate.
const ServiceAccountKeyName = "service"

// CertFile returns the path of the named certificate.
func (f Directory) CertFile(name string) string { return filepath.Join(string(f), name+".crt") }

// KeyFile returns the path of the named certificate's key.
func (f Directory) KeyFile(name string) string { return filepath.Join(string(f), name+".key") }

// Read returns the named certificate and its key, if both are whole and belong together.
func (f Directory) Read(name string) (Pair, error) {
	cert, certErr := os.ReadFile(f.CertFile(name))
	key, keyErr := os.ReadFile(f.KeyFile(name))
	pair := Pair{Cert: cert, Key: key}
	_, err := pair.TLS()
	return pair, errors.Join(certErr, keyErr, err)
}

// Write stores a pair in its two files. A crash can part them, so the caller must be able to write
// it again.
func (f Directory) Write(name string, pair Pair) error {
	if err := atomicfile.Write(f.KeyFile(name), pair.Key, 0o600); err != nil {
		return err
	}
	return atomicfile.Write(f.CertFile(name), pair.Cert, 0o600)
}

// TLS parses the pair. It fails unless the key is the certificate's.
func (p Pair) TLS() (tls.Certificate, error) { return tls.X509KeyPair(p.Cert, p.Key) }

// Validity says whether a certificate can be used.
type Validity string

// The states of a certificate.
const (
	Valid       Validity = "valid"
	Expired     Validity = "expired"
	NotYetValid Validity = "not-yet-valid"
	// Unreadable is a certificate that is damaged, or missing beside its key.
	Unreadable Validity = "unreadable"
	// KeyUnreadable is a certificate whose key is damaged or missing.
	KeyUnreadable Validity = "key-unreadable"
	// KeyMismatch is a certificate for another key than the one beside it.
	KeyMismatch Validity = "key-mismatch"
)

// CertificateInfo describes one certificate. Its JSON form is the output of `certificate check`.
type CertificateInfo struct {
	File    string    `json:"file"`
	Subject string    `json:"subject"`
	Expires time.Time `json:"expires"`
	State   Validity  `json:"state"`
}

// List describes the directory's certificates.
func (f Directory) List(now time.Time) ([]CertificateInfo, error) {
	entries, err := os.ReadDir(string(f))
	var names []string
	var all []CertificateInfo
	for _, entry := range entries {
		extension := filepath.Ext(entry.Name())
		name := strings.TrimSuffix(entry.Name(), extension)
		if (extension == ".crt" || extension == ".key") && name != ServiceAccountKeyName && !slices.Contains(names, name) {
			names = append(names, name)
			all = append(all, f.describe(name, now))
		}
	}
	return all, err
}

func (f Directory) describe(name string, now time.Time) CertificateInfo {
	info := CertificateInfo{File: f.CertFile(name), State: Unreadable}
	content, readErr := os.ReadFile(info.File)
	cert, err := ParseCert(content)
	if readErr != nil || err != nil {
		return info
	}
	info.Subject, info.Expires, info.State = cert.Subject.CommonName, cert.NotAfter, Valid
	key, err := os.ReadFile(f.KeyFile(name))
	alone := errors.Is(err, fs.ErrNotExist)
	if alone { // etcd's key is in the certificate's file.
		key = content
	}
	// Only servers hold a CA's key.
	if !alone || !cert.IsCA {
		if _, err := keyutil.ParsePrivateKeyPEM(key); err != nil {
			info.State = KeyUnreadable
		} else if _, err := (Pair{Cert: content, Key: key}).TLS(); err != nil {
			info.State = KeyMismatch
		}
	}
	switch {
	case info.State != Valid:
	case now.After(cert.NotAfter):
		info.State = Expired
	case now.Before(cert.NotBefore):
		info.State = NotYetValid
	}
	return info
}
