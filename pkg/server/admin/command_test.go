package admin

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/pki"
	"skerry/pkg/server/datastore"
	"skerry/pkg/server/snapshot"
	"skerry/pkg/socket/unixhttp"
	"skerry/tests/lab/bounded"
)

// serve points commands at a socket of the test's, on which handler answers unless it is nil.
func serve(t *testing.T, handler http.Handler) {
	t.Chdir(t.TempDir())
	usual := socketPath
	socketPath = "admin.sock"
	t.Cleanup(func() { socketPath = usual })
	if handler == nil {
		return
	}
	listener, err := net.Listen("unix", socketPath)
	if err != nil {
		t.Fatal(err)
	}
	server := &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }() // The test closes it.
	t.Cleanup(func() { _ = server.Close() })
}

func call[Request, Answer any](command Command[Request, Answer], request Request) (Answer, error) {
	answers := make(chan Answer, 1)
	err := bounded.Do(func() error {
		answer, err := command.Call(request)
		answers <- answer
		return err
	})
	if err != nil {
		return *new(Answer), err
	}
	return <-answers, nil
}

func wantCode(t *testing.T, err error, want health.Code) {
	t.Helper()
	if problem, _ := health.As(err); problem.Code != want {
		t.Errorf("got %#v, want the code %s", err, want)
	}
}

func TestASecretCrossesBothWaysUnmasked(t *testing.T) {
	routes := http.NewServeMux()
	CreateToken.handle(routes, time.Minute, func(_ context.Context, request TokenRequest) (config.Secret, error) {
		return "full:" + request.Password, nil
	})
	serve(t, routes)
	if token, err := call(CreateToken, TokenRequest{Password: "pw"}); err != nil || token.Reveal() != "full:pw" {
		t.Errorf("got %q, %v", token.Reveal(), err)
	}
	if _, err := call(RotateKeys, None{}); !errors.Is(err, unixhttp.ErrUnknownRequest) {
		t.Errorf("a command that the server lacks gave %v", err)
	}
}

func TestWithNoServerACommandSaysSo(t *testing.T) {
	serve(t, nil)
	_, err := call(ListTokens, None{})
	wantCode(t, err, NotRunning)
}

type removals struct {
	Nodes
	removed chan<- string
}

func (r removals) RemoveServer(_ context.Context, name string) error {
	r.removed <- name
	return nil
}

func TestARefusalKeepsItsCodeAndChangesNothing(t *testing.T) {
	records, removed := &datastore.Records{}, make(chan string, 2)
	records.Current.Set(datastore.Cluster{Token: pki.Token{CAHash: "ours", Password: "old"}})
	serve(t, (&Commands{
		Records: records, Archive: snapshot.Archive{Server: "self"},
		Nodes: removals{removed: removed},
	}).Handler())
	for _, token := range []pki.Token{{CAHash: "theirs", Password: "new"}, {Password: "old"}} {
		_, err := call(RotateToken, token)
		wantCode(t, err, "token-malformed")
	}
	_, err := call(RemoveMember, "self")
	wantCode(t, err, "server-is-self")
	if _, err := call(RemoveMember, "other"); err != nil || len(removed) != 1 || <-removed != "other" {
		t.Errorf("not just the other server was removed: %v", err)
	}
}

func TestACommandOutlastsItsCallerButNotItsLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		routes, began := http.NewServeMux(), time.Now()
		DeleteToken.handle(routes, time.Minute, func(ctx context.Context, _ string) (None, error) {
			<-ctx.Done()
			return None{}, ctx.Err()
		})
		var body bytes.Buffer
		if err := gob.NewEncoder(&body).Encode("id"); err != nil {
			t.Fatal(err)
		}
		gone, cancel := context.WithCancel(t.Context())
		cancel()
		routes.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(gone, "POST", "/delete-token", &body))
		if time.Since(began) != time.Minute {
			t.Errorf("it ran for %v", time.Since(began))
		}
	})
}
