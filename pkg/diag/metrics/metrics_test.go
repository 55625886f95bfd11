package metrics

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/client-go/rest"

	"skerry/pkg/datadir"
	"skerry/pkg/health"
	"skerry/pkg/network/overlay"
	"skerry/pkg/nodeapi"
	"skerry/pkg/pki"
	"skerry/tests/lab/bounded"
)

func TestAScrapeShowsTheStatusWithoutWaitingForTheAPI(t *testing.T) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{func(ctx context.Context) nodeapi.Status {
		if ctx.Err() == nil {
			t.Error("the status was given time to ask the API")
		}
		return nodeapi.Status{
			DataDir:  datadir.Dir(t.TempDir()),
			Problems: []health.Problem{health.New("port-held", "80"), health.New("port-held", "443")},
			Tunnels:  []nodeapi.Tunnel{{Peer: "s", Up: true, Failures: 3}},
			Peers: []overlay.Peer{
				{Name: "a", Up: true, RoundTrip: time.Second / 4, MTU: 1400},
				{Name: "b", Reach: overlay.Relayed, RoundTrip: 1},
			},
		}
	}})
	answer := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(answer, httptest.NewRequest("GET", "/metrics", nil))
	for _, want := range []string{
		`problems{code="port-held"} 2`, `tunnel_up{server="s"} 1`, `tunnel_failures_total{server="s"} 3`,
		`overlay_peer_up{peer="a"} 1`, `overlay_peer_up{peer="b"} 0`, `overlay_peer_relayed{peer="b"} 1`,
		`overlay_peer_mtu_bytes{peer="a"} 1400`, `overlay_peer_round_trip_seconds{peer="a"} 0.25`,
		`servicelb_ports_held 0`,
	} {
		if !strings.Contains(answer.Body.String(), "\nskerry_"+want+"\n") {
			t.Errorf("%s is not in\n%s", want, answer.Body)
		}
	}
	if strings.Contains(answer.Body.String(), `round_trip_seconds{peer="b"}`) {
		t.Error("a peer that is down has a round trip")
	}
}

// review is an API that takes each token but "unknown" for its user's name, and lets only "reader" get /metrics.
func review(w http.ResponseWriter, r *http.Request) {
	var asked struct {
		Spec struct {
			Token, User           string
			NonResourceAttributes struct{ Verb, Path string }
		}
	}
	w.Header().Set("Content-Type", "application/json")
	err := json.NewDecoder(r.Body).Decode(&asked)
	switch spec := asked.Spec; {
	case err != nil || spec.User == "unlucky":
		w.WriteHeader(http.StatusInternalServerError)
	case spec.Token != "":
		fmt.Fprintf(w, `{"status": {"authenticated": %v, "user": {"username": %q}}}`, spec.Token != "unknown",
			spec.Token)
	default:
		fmt.Fprintf(w, `{"status": {"allowed": %v}}`,
			fmt.Sprint(spec.User, spec.NonResourceAttributes) == "reader{get /metrics}")
	}
}

func TestOnlyThoseWhomTheAPIAllowsReadMetrics(t *testing.T) {
	api := httptest.NewServer(http.HandlerFunc(review))
	defer api.Close()
	o := Options{API: &rest.Config{Host: api.URL}, ClientCAFile: filepath.Join(t.TempDir(), "ca.crt")}
	o.API.ContentType, o.API.Timeout = "application/json", bounded.Limit()
	ca, err := pki.NewCA("clients", time.Now())
	if err := errors.Join(err, os.WriteFile(o.ClientCAFile, ca.Cert, 0o600)); err != nil {
		t.Fatal(err)
	}
	guarded, err := o.guard(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "skerry_") }))
	if err != nil {
		t.Fatal(err)
	}
	for token, want := range map[string]int{"": 401, "unknown": 401, "other": 403, "unlucky": 503, "reader": 200} {
		answer, request := httptest.NewRecorder(), httptest.NewRequest("GET", "/metrics", nil)
		request.Header.Set("Authorization", "Bearer "+token)
		guarded.ServeHTTP(answer, request)
		if answer.Code != want || strings.Contains(answer.Body.String(), "skerry_") != (want == 200) {
			t.Errorf("%q got %d: %s", token, answer.Code, answer.Body)
		}
	}
}
