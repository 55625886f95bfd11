package membership

import (
	"context"
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"skerry/pkg/agent/apiproxy"
	"skerry/pkg/atomicfile"
	"skerry/pkg/datadir"
	"skerry/pkg/health"
	"skerry/pkg/joinapi"
	"skerry/pkg/latest"
	"skerry/pkg/pki"
)

const (
	startingInterval = 200 * time.Millisecond
	// renewInterval is far below a certificate's lifetime. The keys stay, and the kubelet and
	// client-go reload certificates by themselves.
	renewInterval = 7 * 24 * time.Hour
)

// Claim is what a node's certificates depend on. They are renewed when it changes.
type Claim struct {
	Addrs []netip.Addr
	// Incarnation tells Node objects of one name apart: a deleted Node takes the record of its
	// password with it, which enrolling makes again.
	Incarnation string
}

func (m *Member) pkiDir() string { return m.Dir.Agent("pki") }

// CertFile returns the path of one of the node's certificates.
func (m *Member) CertFile(c joinapi.Credential) string {
	return filepath.Join(m.pkiDir(), string(c)+".crt")
}

// KeyFile returns the path of one of the node's keys.
func (m *Member) KeyFile(c joinapi.Credential) string {
	return filepath.Join(m.pkiDir(), string(c)+".key")
}

// ClientCAFile returns the path of the authority of the cluster's clients.
func (m *Member) ClientCAFile() string { return filepath.Join(m.pkiDir(), "client-ca.crt") }

// Access returns the way into the API at proxy for one of the node's identities.
func (m *Member) Access(proxy netip.AddrPort, c joinapi.Credential) pki.Access {
	return pki.Access{URL: "https://" + proxy.String(), CA: m.ca, CertFile: m.CertFile(c), KeyFile: m.KeyFile(c)}
}

// KeepCredentials gets the node's certificates, calls ready, and renews them until ctx ends. A
// refusal before ready is returned; a later one stands on the board.
func (m *Member) KeepCredentials(ctx context.Context, claims *latest.Value[Claim], ready func()) error {
	started := false
	start := func() {
		started = true
		ready()
	}
	if m.offline && m.hasCredentials() {
		start()
	}
	for ctx.Err() == nil {
		claim, changed := claims.Watch()
		err := m.enrol(ctx, claim)
		_, refused := health.As(err)
		if refused && !started {
			return err
		}
		m.report("credentials", err)
		if err == nil || m.hasCredentials() {
			start()
		}
		wait := renewInterval
		switch {
		case refused:
			wait = refreshInterval
		case errors.Is(err, joinapi.ErrStarting):
			wait = startingInterval
		case err != nil:
			wait = retryInterval
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-time.After(wait):
		}
	}
	return nil
}

func (m *Member) enrol(ctx context.Context, claim Claim) error {
	enrolment, err := m.enrolment(claim)
	if err != nil {
		return unwritable(err)
	}
	routes, err := m.Routes.Await(ctx, func(r []apiproxy.Route) bool { return len(r) > 0 })
	if err != nil {
		return err
	}
	certs, err := m.client.Enrol(ctx, routes[0].Address, enrolment)
	if err != nil {
		return err
	}
	for _, credential := range joinapi.Credentials() {
		err = errors.Join(err, atomicfile.Write(m.CertFile(credential), certs[credential], 0o600))
	}
	return unwritable(err)
}

func (m *Member) enrolment(claim Claim) (joinapi.Enrolment, error) {
	password, err := loadOrCreate(datadir.NodePassword, func() ([]byte, error) { return []byte(pki.NewPassword().Reveal() + "\n"), nil })
	if err != nil {
		return joinapi.Enrolment{}, err
	}
	enrolment := joinapi.Enrolment{
		Node: m.Node, Password: strings.TrimSpace(string(password)), Addrs: claim.Addrs, Requests: map[joinapi.Credential][]byte{},
	}
	for _, credential := range joinapi.Credentials() {
		key, err := loadOrCreate(m.KeyFile(credential), pki.NewKey)
		if err != nil {
			return enrolment, err
		}
		if enrolment.Requests[credential], err = pki.NewRequest(key); err != nil {
			return enrolment, err
		}
	}
	return enrolment, nil
}

// hasCredentials reports whether the certificates on disk are current, and are this node's in this
// cluster.
func (m *Member) hasCredentials() bool {
	authority := pki.Authority{Cert: m.Settings.Get().ClientCA}
	return !slices.ContainsFunc(joinapi.Credentials(), func(credential joinapi.Credential) bool {
		content, _ := os.ReadFile(m.CertFile(credential))
		cert, err := pki.ParseCert(content)
		return err != nil || credential == joinapi.KubeletClient &&
			(cert.Subject.CommonName != "system:node:"+m.Node || !authority.IssuedClient(cert))
	})
}

func loadOrCreate(path string, create func() ([]byte, error)) ([]byte, error) {
	content, err := os.ReadFile(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return content, err
	}
	if content, err = create(); err != nil {
		return nil, err
	}
	return content, atomicfile.Write(path, content, 0o600)
}

// makePrivate leaves the parents open: users put images under agent/.
func makePrivate(dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return os.Chmod(dir, 0o700)
}
