package controlplane

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"testing"
	"time"

	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/authenticatorfactory"
	"k8s.io/apiserver/pkg/authentication/request/headerrequest"
	"k8s.io/apiserver/pkg/authentication/user"
	genericapiserver "k8s.io/apiserver/pkg/server"
	clocktesting "k8s.io/utils/clock/testing"
)

func TestOnlyAVerifiedCertificateAloneIsRemembered(t *testing.T) {
	clock := clocktesting.NewFakeClock(time.Now())
	var upstreamSays string
	remembering := rememberClients(genericapiserver.AuthenticationInfo{
		RequestHeaderConfig: &authenticatorfactory.RequestHeaderConfig{UsernameHeaders: headerrequest.StaticStringSlice{"x-remote-user"}},
		Authenticator: authenticator.RequestFunc(func(*http.Request) (*authenticator.Response, bool, error) {
			who := &user.DefaultInfo{Name: upstreamSays}
			if upstreamSays != user.Anonymous {
				who.Extra = map[string][]string{user.CredentialIDKey: {"id"}}
			}
			return &authenticator.Response{User: who}, upstreamSays != "", nil
		}),
	}, clock)
	lasting, other := &x509.Certificate{NotAfter: clock.Now().Add(time.Hour)}, &x509.Certificate{NotAfter: clock.Now().Add(time.Hour)}
	expiring := &x509.Certificate{NotAfter: clock.Now().Add(time.Second)}
	for _, step := range []struct {
		what, header, upstream, want string
		leaf                         *x509.Certificate
		after                        time.Duration
	}{
		{what: "the first request", leaf: lasting, upstream: "a", want: "a"},
		{what: "the second", leaf: lasting, want: "a"},
		{what: "a token", leaf: lasting, header: "Authorization", upstream: "b", want: "b"},
		{what: "a WebSocket's token", leaf: lasting, header: "Sec-WebSocket-Protocol", upstream: "c", want: "c"},
		{what: "a proxy's user", leaf: lasting, header: "X-Remote-User", upstream: "d", want: "d"},
		{what: "the certificate alone again", leaf: lasting, want: "a"},
		{what: "another connection, refused", leaf: other},
		{what: "the same, anonymous", leaf: other, upstream: user.Anonymous, want: user.Anonymous},
		{what: "the same, admitted", leaf: other, upstream: "e", want: "e"},
		{what: "a certificate about to expire", leaf: expiring, upstream: "f", want: "f"},
		{what: "the same, expired", leaf: expiring, after: time.Second},
		{what: "the first, no longer trusted", leaf: lasting, after: verifiedFor},
	} {
		clock.Step(step.after)
		upstreamSays = step.upstream
		request := &http.Request{Header: http.Header{}, TLS: &tls.ConnectionState{PeerCertificates: []*x509.Certificate{step.leaf}}}
		if step.header != "" {
			request.Header.Set(step.header, "value")
		}
		response, ok, err := remembering.AuthenticateRequest(request)
		if got := response.User.GetName(); err != nil || ok != (step.want != "") || got != step.want {
			t.Errorf("%s is from %q (%t, %v), want %q", step.what, got, ok, err, step.want)
		}
	}
}
