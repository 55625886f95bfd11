package controlplane

import (
	"context"
	"errors"
	"net/http"

	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authorization/authorizer"
)

var errRevoked = errors.New("this certificate was ended by `skerry certificate rotate` or `skerry node remove`")

// Revoked reports whether a user's credential has been ended before its expiry.
type Revoked func(user string, groups []string) bool

func (revoked Revoked) authenticator(next authenticator.Request) authenticator.Request {
	return authenticator.RequestFunc(func(request *http.Request) (*authenticator.Response, bool, error) {
		response, ok, err := next.AuthenticateRequest(request)
		if ok && revoked(response.User.GetName(), response.User.GetGroups()) {
			return nil, false, errRevoked
		}
		return response, ok, err
	})
}

type revokingAuthorizer struct {
	authorizer.Authorizer
	revoked Revoked
}

func (r revokingAuthorizer) choose(a authorizer.Attributes) authorizer.Authorizer {
	if user := a.GetUser(); user == nil || !r.revoked(user.GetName(), user.GetGroups()) {
		return r.Authorizer
	}
	return authorizer.AuthorizerFunc(func(context.Context, authorizer.Attributes) (authorizer.Decision, string, error) {
		return authorizer.DecisionDeny, errRevoked.Error(), nil
	})
}

func (r revokingAuthorizer) Authorize(ctx context.Context, a authorizer.Attributes) (authorizer.Decision, string, error) {
	return r.choose(a).Authorize(ctx, a)
}

func (r revokingAuthorizer) ConditionsAwareAuthorize(ctx context.Context, a authorizer.Attributes) authorizer.ConditionsAwareDecision {
	return r.choose(a).ConditionsAwareAuthorize(ctx, a)
}
