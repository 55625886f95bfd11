package registries

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"skerry/pkg/config"
	"skerry/tests/lab/bounded"
)

// relayTo returns a relay before a TLS server.
func relayTo(t *testing.T, trust config.RegistryTLS, handler http.HandlerFunc) *relay {
	t.Helper()
	server := httptest.NewTLSServer(handler)
	t.Cleanup(server.Close)
	r, err := startRelay(config.Endpoint{Scheme: "https", Host: server.Listener.Addr().String(), Path: "/v2"},
		[]config.Rewrite{{Pattern: "^up/(.*)", Replacement: "../../$1"}, {Pattern: "^lib/(.*)", Replacement: "hub/$1"}, {Pattern: "^hub", Replacement: "twice"}}, trust)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = r.server.Close() })
	return r
}

// ask returns the answer's status, challenge and body, on one line.
func (r *relay) ask(t *testing.T, key, method, path, form string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), bounded.Limit())
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, method, "http://"+r.addr+path, strings.NewReader(form))
	if err != nil {
		t.Fatal(err)
	}
	req.Header.Set(keyHeader, key)
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	resp, err := http.DefaultTransport.RoundTrip(req)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		t.Fatal(err)
	}
	return resp.Status + " " + resp.Header.Get("WWW-Authenticate") + string(body)
}

func TestTheRelayRenamesPullsAndTokenScopes(t *testing.T) {
	elsewhere := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("WWW-Authenticate", `Basic realm="storage"`)
		w.WriteHeader(http.StatusUnauthorized)
	}))
	defer elsewhere.Close()
	r := relayTo(t, config.RegistryTLS{SkipVerify: true}, func(w http.ResponseWriter, req *http.Request) {
		if err := req.ParseForm(); err != nil {
			t.Error(err)
		}
		switch req.URL.Path {
		case "/v2/hub/private/manifests/1":
			w.Header().Set("WWW-Authenticate", `Bearer service="s",realm="https://`+req.Host+`/auth?tenant=t"`)
			w.WriteHeader(http.StatusUnauthorized)
		case "/v2/hub/moved/blobs/x":
			http.Redirect(w, req, "/storage", http.StatusTemporaryRedirect)
		case "/v2/hub/away/blobs/x":
			http.Redirect(w, req, elsewhere.URL, http.StatusTemporaryRedirect)
		default:
			_, _ = fmt.Fprint(w, req.URL.Path, " ", req.Form, req.Header.Get(keyHeader))
		}
	})
	const old, renamed = "repository:lib/private:pull", "repository:hub/private:pull"
	for _, c := range []struct{ method, path, form, want string }{
		{"GET", "/v2/lib/a/manifests/1?ns=docker.io", "", "200 OK /v2/hub/a/manifests/1 map[ns:[docker.io]]"},
		{"GET", "/v2/lib/blobs/a/blobs/sha256:1", "", "200 OK /v2/hub/blobs/a/blobs/sha256:1 map[]"},
		{"GET", "/v2/other/manifests/1", "", "200 OK /v2/other/manifests/1 map[]"},
		{"GET", "/v2/up/a/manifests/1", "", "200 OK /v2/a/manifests/1 map[]"},
		{"GET", "/v2/lib/moved/blobs/x", "", "200 OK /storage map[]"},
		{"GET", "/v2/lib/away/blobs/x", "", "401 Unauthorized "},
		{"DELETE", "/v2/lib/a/manifests/1", "", "405 Method Not Allowed only pulls are relayed\n"},
		{"GET", "/token/lib/private", "", "400 Bad Request the endpoint has asked for no token\n"},
		{"HEAD", "/v2/lib/private/manifests/1", "", `401 Unauthorized Bearer service="s",realm="http://` + r.addr + `/token/lib/private"`},
		{"GET", "/token/lib/private?scope=" + old + "&scope=" + renamed, "", "200 OK /auth map[scope:[" + renamed + "] tenant:[t]]"},
		{"POST", "/token/lib/private", "password=p&scope=" + old + "+" + renamed, "200 OK /auth map[password:[p] scope:[" + renamed + "] tenant:[t]]"},
	} {
		if got := r.ask(t, r.key, c.method, c.path, c.form); got != c.want {
			t.Errorf("%s %s: got %q, want %q", c.method, c.path, got, c.want)
		}
	}
	if got := r.ask(t, "", "GET", "/v2/lib/a/manifests/1", ""); !strings.HasPrefix(got, "403") {
		t.Errorf("without the key: %s", got)
	}
}

func TestTheRelaySaysWhyAnEndpointFails(t *testing.T) {
	r := relayTo(t, config.RegistryTLS{}, http.NotFound)
	if got := r.ask(t, r.key, "HEAD", "/v2/a/manifests/1", ""); !strings.HasPrefix(got, "502") || !strings.Contains(got, r.endpoint.Host+": tls: ") {
		t.Errorf("got %s", got)
	}
}
