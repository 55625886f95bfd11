package encryption

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"reflect"
	"slices"
	"strings"
	"testing"

	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"skerry/pkg/config"
	"skerry/pkg/datadir"
	"skerry/pkg/health"
	"skerry/pkg/joinapi"
	"skerry/pkg/latest"
	"skerry/pkg/pki"
	"skerry/pkg/server/datastore"
	"skerry/pkg/upstream/storage"
	"skerry/tests/lab/bounded"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// providers lists a keyring's ways to read a Secret, the one that writes first.
func providers(t *testing.T, ring pki.Keyring) (names []string) {
	var file apiserverv1.EncryptionConfiguration
	must(t, json.Unmarshal(Configuration(ring), &file))
	for _, p := range file.Resources[0].Providers {
		switch {
		case p.AESCBC != nil:
			names = append(names, "aescbc")
		case p.Secretbox != nil:
			names = append(names, "secretbox")
		case p.Identity != nil:
			names = append(names, "identity")
		}
	}
	return names
}

// memory is a datastore that keeps each key's versions.
type memory map[string][][]byte

func (m memory) Get(_ context.Context, key string) ([]byte, int64, error) {
	if n := len(m[key]); n > 0 {
		return m[key][n-1], int64(n), nil
	}
	return nil, 0, nil
}

func (m memory) Put(_ context.Context, key string, value []byte, revision int64) error {
	if revision != int64(len(m[key])) {
		return storage.ErrConflict
	}
	m[key] = append(m[key], value)
	return nil
}

func (m memory) Each(_ context.Context, prefix string, visit func(storage.Entry) error) (revision int64, err error) {
	for key, versions := range m {
		if strings.HasPrefix(key, prefix) && err == nil {
			err = visit(storage.Entry{Key: key, Value: versions[len(versions)-1]})
		}
	}
	return 0, err
}

// cluster has the servers a and b, and an apiserver that lists no Secrets and has the keyring in loaded.
type cluster struct {
	Keys
	t      *testing.T
	store  memory
	loaded latest.Value[pki.Keyring]
}

func newCluster(t *testing.T) *cluster {
	c := &cluster{t: t, store: memory{}}
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/metrics" {
			fmt.Fprintf(w, "config_info{hash=\"sha256:%x\"} 1", sha256.Sum256(Configuration(c.loaded.Get())))
			return
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, "{}")
	}))
	t.Cleanup(api.Close)
	c.Store = c.store
	c.Admin = kubernetes.NewForConfigOrDie(&rest.Config{Host: api.URL, QPS: -1, Timeout: bounded.Limit()})
	for _, name := range []string{"a", "b"} {
		var err error
		c.Records, err = datastore.Enter(t.Context(), c.store, datastore.Arrival{
			Dir: datadir.Dir(t.TempDir()), Self: joinapi.Server{Name: name}, Token: pki.Token{Password: "t"},
		})
		must(t, err)
	}
	return c
}

func (c *cluster) ring() pki.Keyring { return c.Records.Current.Get().Bundle.Keyring }

func (c *cluster) load(server string) {
	c.loaded.Set(c.ring())
	must(c.t, c.Confirm(c.t.Context(), server))
}

// advance checks whether a step is taken, and the providers after it.
func (c *cluster) advance(taken bool, want ...string) {
	c.t.Helper()
	err := c.Advance(c.t.Context())
	if got := providers(c.t, c.ring()); (err == nil) != taken || !slices.Equal(got, want) {
		c.t.Fatalf("the step gave %v and the providers %v, want %v", err, got, want)
	}
}

func (c *cluster) rewriteSecret() {
	key := c.ring().Keys[0]
	c.store["/registry/secrets/a/b"] = [][]byte{fmt.Appendf(nil, "k8s:enc:%s:v1:%s:data", key.Cipher, key.Name)}
}

func TestAKeyWritesOnlyOnceAllCanReadItAndGoesOnlyOnceNothingNeedsIt(t *testing.T) {
	c, ctx := newCluster(t), t.Context()
	if problem, _ := health.As(c.Rotate(ctx, config.Secretbox)); problem.Code != "encryption-off" {
		t.Errorf("a rotation with no key gave %v", problem)
	}
	must(t, Enable(ctx, c.Records, "aescbc"))
	if c.Confirm(ctx, "a") == nil {
		t.Error("a server confirmed keys that its apiserver has not loaded")
	}
	c.load("a")
	c.advance(false, "identity", "aescbc")
	c.load("b")
	c.advance(true, "aescbc", "identity")
	c.rewriteSecret()
	c.load("a")
	c.load("b")
	c.advance(true, "aescbc", "identity")

	must(t, c.Rotate(ctx, config.Secretbox))
	next := c.ring().Next.Name
	must(t, errors.Join(c.Rotate(ctx, "aescbc"), Enable(ctx, c.Records, "aescbc")))
	c.advance(false, "aescbc", "identity", "secretbox")
	c.load("a")
	c.load("b")
	c.advance(true, "secretbox", "aescbc", "identity")
	c.load("a")
	c.wantStatus(Status{
		Enabled: true, Key: next, Cipher: config.Secretbox, Rotating: true, Waiting: []string{"b"}, Secrets: 1,
	})
	c.load("b")
	c.advance(false, "secretbox", "aescbc", "identity")
	c.rewriteSecret()
	c.advance(true, "secretbox", "identity")
	c.load("a")
	c.load("b")
	c.wantStatus(Status{Enabled: true, Key: next, Cipher: config.Secretbox, Secrets: 1, Encrypted: 1})
}

func (c *cluster) wantStatus(want Status) {
	c.t.Helper()
	if got, err := c.Status(c.t.Context()); err != nil || !reflect.DeepEqual(got, want) {
		c.t.Errorf("the status is %+v, %v; want %+v", got, err, want)
	}
}
