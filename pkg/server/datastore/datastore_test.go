package datastore

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"skerry/pkg/health"
	"skerry/pkg/joinapi"
	"skerry/pkg/pki"
)

type memory map[string][]byte

func (m memory) Get(_ context.Context, key string) ([]byte, int64, error) {
	return m[key], int64(len(m[key])), nil
}

func (m memory) Put(_ context.Context, key string, value []byte, _ int64) error {
	m[key] = value
	return nil
}

func TestTheDatastoreAndTheTokenAreTheCluster(t *testing.T) {
	store, file := memory{}, filepath.Join(t.TempDir(), "token")
	first, token, err := Authorities(t.Context(), store, pki.Token{}, file)
	if err != nil {
		t.Fatal(err)
	}
	saved, _ := os.ReadFile(file)
	if want := "K10" + pki.HashCA(first.Server.Cert) + "::server:" + token.Password.Reveal() + "\n"; string(saved) != want {
		t.Errorf("the token file does not hold the full token")
	}
	elsewhere := filepath.Join(t.TempDir(), "token")
	for name, c := range map[string]struct {
		store memory
		token pki.Token
		file  string
		want  health.Code
	}{
		"from the file":    {store: store, file: file},
		"by password":      {store: store, token: pki.Token{Password: token.Password}, file: file},
		"a wrong password": {store: store, token: pki.Token{Password: "other"}, file: file, want: joinapi.WrongToken},
		"a wrong hash":     {store: store, token: pki.Token{Password: token.Password, CAHash: strings.Repeat("0", 64)}, file: file, want: joinapi.WrongCA},
		"no token":         {store: store, file: elsewhere, want: "token-missing"},
		"a lost datastore": {store: memory{}, file: file, want: joinapi.WrongCA},
	} {
		bundle, _, err := Authorities(t.Context(), c.store, c.token, c.file)
		if problem, _ := health.As(err); problem.Code != c.want || c.want == "" && !bytes.Equal(bundle.Server.Key, first.Server.Key) {
			t.Errorf("%s: %v", name, err)
		}
		if now, _ := os.ReadFile(file); !bytes.Equal(now, saved) {
			t.Errorf("%s changed the token file", name)
		}
	}
}
