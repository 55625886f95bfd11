package bootstrap

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"skerry/pkg/atomicfile"
	"skerry/pkg/datadir"
	"skerry/pkg/health"
	"skerry/pkg/joinapi"
	"skerry/pkg/pki"
)

const testPassword = "0123456789abcdef0123456789abcdef"

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func issue(t *testing.T, ca pki.CA) identity {
	t.Helper()
	id := identity{CA: ca.Cert, Password: testPassword, Machine: "first", Pairs: map[joinapi.Credential]pki.Pair{}}
	for _, credential := range joinapi.Credentials() {
		pair, err := ca.Issue(pki.Identity{Name: "system:node:b"}, time.Now())
		must(t, err)
		id.Pairs[credential] = pair
	}
	return id
}

// joined returns a node that has joined, on a machine of its own.
func joined(t *testing.T) (*Node, pki.CA, identity) {
	t.Helper()
	ca, err := pki.NewCA("ca", time.Now())
	must(t, err)
	etc := t.TempDir()
	passwordFile, machineIDFile = filepath.Join(etc, "password"), filepath.Join(etc, "machine-id")
	m := &Node{Name: "b", Dir: datadir.Dir(t.TempDir()), Log: slog.New(slog.DiscardHandler), ca: ca.Cert}
	m.Settings.Set(joinapi.Settings{ClientCA: ca.Cert})
	id := issue(t, ca)
	must(t, id.save(m.Dir), m.saveSettings(), os.WriteFile(machineIDFile, []byte("first\n"), 0o600),
		os.WriteFile(passwordFile, []byte(testPassword+"\n"), 0o600))
	return m, ca, id
}

func mustHaveWholePairs(t *testing.T, m *Node) {
	t.Helper()
	must(t, m.saveSettings())
	for _, credential := range joinapi.Credentials() {
		_, err := Certificates(m.Dir).Read(string(credential))
		must(t, err)
	}
	if !m.hasCredentials() {
		t.Fatal("the node has no credentials")
	}
}

func TestARotationCanBeCutOffAfterAnyFile(t *testing.T) {
	for written := range 2*len(joinapi.Credentials()) + 1 {
		m, ca, _ := joined(t)
		next := issue(t, ca)
		must(t, atomicfile.WriteJSON(identityFile(m.Dir), next))
		for i := range written {
			credential := joinapi.Credentials()[i/2]
			path, content := m.KeyFile(credential), next.Pairs[credential].Key
			if i%2 == 1 {
				path, content = m.CertFile(credential), next.Pairs[credential].Cert
			}
			must(t, os.WriteFile(path, content, 0o600))
		}
		mustHaveWholePairs(t, m)
	}
}

func TestNoKeyIsReplacedBeforeItsCertificateIsSafe(t *testing.T) {
	m, ca, before := joined(t)
	must(t, os.Remove(identityFile(m.Dir)), os.Mkdir(identityFile(m.Dir), 0o700))
	if issue(t, ca).save(m.Dir) == nil || !reflect.DeepEqual(m.identity().Pairs, before.Pairs) {
		t.Error("the pairs changed although their copy could not be written")
	}
}

func TestEachDamagedFileIsRestored(t *testing.T) {
	files := func(m *Node) []string {
		all, err := filepath.Glob(m.Dir.Agent("pki", "*"))
		must(t, err)
		return append(all, identityFile(m.Dir), cacheFile(m.Dir), passwordFile)
	}
	sample, _, _ := joined(t)
	for i := range files(sample) {
		for name, damage := range map[string]func(path string, size int) error{
			"empty":   func(path string, _ int) error { return os.Truncate(path, 0) },
			"halved":  func(path string, size int) error { return os.Truncate(path, int64(size/2)) },
			"zeroed":  func(path string, size int) error { return os.WriteFile(path, make([]byte, size), 0o600) },
			"missing": func(path string, _ int) error { return os.Remove(path) },
		} {
			m, ca, before := joined(t)
			path := files(m)[i]
			content, err := os.ReadFile(path)
			must(t, err, damage(path, len(content)))
			if name, _ := NodeName(m.Dir); name != "b" || !reflect.DeepEqual(m.knownCluster(pki.Token{}).CA, ca.Cert) {
				t.Errorf("with %s damaged, the node is %q or has lost its CA", filepath.Base(path), name)
			}
			mustHaveWholePairs(t, m)
			password, err := NodePassword(m.Dir)
			if _, statErr := os.Stat(path); err != nil || statErr != nil || password.Reveal() != testPassword ||
				!reflect.DeepEqual(m.identity().Pairs, before.Pairs) {
				t.Errorf("%s %s is not restored: %v", name, filepath.Base(path), errors.Join(err, statErr))
			}
		}
	}
}

func TestPairsAndAPasswordThatWereReplacedWholeAreKept(t *testing.T) {
	m, ca, _ := joined(t)
	renewed := issue(t, ca).Pairs[joinapi.KubeletClient]
	const chosen = "a-password-of-the-admins-own"
	must(t, Certificates(m.Dir).Write(string(joinapi.KubeletClient), renewed), m.saveSettings(),
		os.WriteFile(passwordFile, []byte(chosen), 0o600))
	password, err := NodePassword(m.Dir)
	pair := m.identity().Pairs[joinapi.KubeletClient]
	if err != nil || password.Reveal() != chosen || !reflect.DeepEqual(pair, renewed) {
		t.Errorf("they were put back: %v", err)
	}
}

func TestANodeThatHasLostBothCopiesAsksForAToken(t *testing.T) {
	m, _, _ := joined(t)
	must(t, os.Truncate(identityFile(m.Dir), 0), os.Truncate(m.KeyFile(joinapi.KubeletClient), 0))
	if problem, _ := health.As(m.Contact(t.Context(), pki.Token{})); problem.Code != "credentials-damaged" {
		t.Errorf("got %v", problem)
	}
	if _, keys, err := m.newCertRequest(Subject{}, false); err != nil || len(keys[joinapi.KubeletClient]) == 0 {
		t.Errorf("it cannot ask for new certificates: %v", err)
	}
}

func TestACloneIsToldFromItsOriginal(t *testing.T) {
	m, _, _ := joined(t)
	for machine, want := range map[string]bool{"first\n": false, "": false, "second\n": true} {
		must(t, os.WriteFile(machineIDFile, []byte(machine), 0o600))
		if _, copied := NodeName(m.Dir); copied != want {
			t.Errorf("with the machine ID %q, copied is %v", machine, copied)
		}
	}
}
