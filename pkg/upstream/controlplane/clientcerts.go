package controlplane

import (
	"net/http"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"
	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/utils/clock"
)

// verifiedFor is as long as upstream remembers a token that it has checked.
const verifiedFor = 10 * time.Second

// rememberClients verifies a connection's certificate once in verifiedFor. Upstream does it for every
// request, which is a tenth of the cost of a write. No certificate is trusted past its expiry. Upstream's
// metric of client certificates' expiry counts these verifications, and so no longer requests.
func rememberClients(authentication genericapiserver.AuthenticationInfo, now clock.Clock) authenticator.Request {
	verified := cache.NewExpiringWithClock(now)
	return authenticator.RequestFunc(func(request *http.Request) (*authenticator.Response, bool, error) {
		if request.TLS == nil || len(request.TLS.PeerCertificates) == 0 || hasOtherCredentials(request, authentication) {
			return authentication.Authenticator.AuthenticateRequest(request)
		}
		// Each handshake parses its own copy, so the pointer names the connection.
		leaf := request.TLS.PeerCertificates[0]
		if known, ok := verified.Get(leaf); ok {
			return known.(*authenticator.Response), true, nil
		}
		response, ok, err := authentication.Authenticator.AuthenticateRequest(request)
		// An anonymous user has no credential.
		if ok && err == nil && len(response.User.GetExtra()[user.CredentialIDKey]) > 0 {
			verified.Set(leaf, response, min(verifiedFor, leaf.NotAfter.Sub(now.Now())))
		}
		return response, ok, err
	})
}

func hasOtherCredentials(request *http.Request, authentication genericapiserver.AuthenticationInfo) bool {
	headers := []string{"Authorization", "Sec-WebSocket-Protocol"}
	if proxy := authentication.RequestHeaderConfig; proxy != nil {
		headers = append(headers, proxy.UsernameHeaders.Value()...)
	}
	return slices.ContainsFunc(headers, func(name string) bool { return len(request.Header.Values(name)) > 0 })
}
