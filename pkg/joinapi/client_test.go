package joinapi

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"
	"time"

	"skerry/pkg/health"
	"skerry/pkg/pki"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// serve starts a server of a new cluster, and returns its address and CA.
func serve(t *testing.T, handle func(w http.ResponseWriter, r *http.Request, ca []byte)) (string, []byte) {
	ca, err := pki.NewCA("test", time.Now())
	must(t, err)
	pair, err := ca.Issue(pki.Identity{Name: "server", DNSNames: []string{ServerName}}, time.Now())
	must(t, err)
	cert, err := pair.TLS()
	must(t, err)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		handle(w, r, ca.Cert)
	}))
	server.TLS, server.Config.ErrorLog = &tls.Config{Certificates: []tls.Certificate{cert}}, log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.Listener.Addr().String(), ca.Cert
}

func trusting(ca []byte) *Client {
	return NewClient(ca, pki.Token{User: pki.NodeUser, Password: "pw"}, func() (tls.Certificate, error) {
		return tls.Certificate{}, errors.ErrUnsupported
	})
}

func reply(w http.ResponseWriter, answer any) { _ = json.NewEncoder(w).Encode(answer) } // The client sees a failure.

func codeOf(err error) health.Code {
	problem, _ := health.As(err)
	return problem.Code
}

func TestACAIsTakenOnlyByItsHashOrAProofAndNoPasswordIsSent(t *testing.T) {
	address, ca := serve(t, func(w http.ResponseWriter, r *http.Request, ca []byte) {
		if r.Header.Get("Authorization") != "" {
			t.Errorf("%s was sent a password", r.URL.Path)
		}
		if r.URL.Path == CAPath {
			fmt.Fprint(w, string(ca))
			return
		}
		var challenge Challenge
		key, err := pki.NewProofKey("right", ca)
		if err := errors.Join(err, json.NewDecoder(r.Body).Decode(&challenge)); err != nil {
			t.Error(err)
		} else if key.Check(pki.NodeUser, challenge.Nonce, challenge.Proof) {
			reply(w, Proof{key.Prove(pki.ServerUser, challenge.Nonce)})
		} else {
			reply(w, Proof{challenge.Proof})
		}
	})
	for token, want := range map[pki.Token]health.Code{
		{CAHash: pki.HashCA(ca), Password: "any"}: "", {CAHash: "other", Password: "right"}: "ca-hash-mismatch",
		{Password: "right"}: "", {Password: "wrong"}: "token-rejected",
	} {
		got, err := FetchCA(t.Context(), address, token)
		if codeOf(err) != want || want == "" && (err != nil || !bytes.Equal(got, ca)) {
			t.Errorf("%q with %s gave %v, want %q", token.CAHash, token.Password.Reveal(), err, want)
		}
	}
}

func TestOnlyARefusalWithACodeIsAProblem(t *testing.T) {
	refusal := health.New(NameTaken, "cause").Fix("remedy")
	for status, want := range map[int]error{
		403: refusal, 404: ErrNoRoute, 429: ErrTooManyFailures, 503: ErrStarting, 500: nil, 307: nil,
	} {
		address, ca := serve(t, func(w http.ResponseWriter, r *http.Request, _ []byte) {
			if _, password, _ := r.BasicAuth(); password != "pw" || r.URL.Path != SettingsPath {
				t.Errorf("%s was asked for with %q", r.URL.Path, password)
			}
			w.Header().Set("Location", "/elsewhere")
			if w.WriteHeader(status); status != 307 {
				reply(w, refusal)
			}
		})
		_, err := trusting(ca).Settings(t.Context(), address)
		if err == nil || want != nil && !errors.Is(err, want) || codeOf(err) != codeOf(want) || IsForeign(err) {
			t.Errorf("%d gave %#v", status, err)
		}
	}
}

func TestAServerOfAnotherClusterIsSentNothing(t *testing.T) {
	address, _ := serve(t, func(http.ResponseWriter, *http.Request, []byte) { t.Error("it got a request") })
	_, ca := serve(t, nil)
	if _, _, err := trusting(ca).Ping(t.Context(), address); !IsForeign(err) {
		t.Errorf("got %v", err)
	}
}

func TestANodeIsRemoteOnlyIfAServerSeesOtherAddresses(t *testing.T) {
	here, public := netip.MustParseAddr("127.0.0.1"), netip.MustParseAddr("203.0.113.1")
	for pong, want := range map[Pong]bool{{}: false, {From: public, To: here}: true, {From: here, To: public}: true} {
		address, ca := serve(t, func(w http.ResponseWriter, _ *http.Request, _ []byte) { reply(w, pong) })
		if got := trusting(ca).Remote(t.Context(), []string{address}); got != want {
			t.Errorf("with %+v it is remote: %v", pong, got)
		}
	}
}

func TestSkewIsNeverOverstated(t *testing.T) {
	for _, ahead := range []time.Duration{0, time.Hour, -time.Hour} {
		address, _ := serve(t, func(w http.ResponseWriter, _ *http.Request, _ []byte) {
			w.Header().Set("Date", time.Now().Add(-ahead).UTC().Format(http.TimeFormat))
		})
		got, err := Skew(t.Context(), address)
		if err != nil || got.Abs() > ahead.Abs() || got.Round(time.Minute) != ahead {
			t.Errorf("%v was measured as %v, %v", ahead, got, err)
		}
	}
}
