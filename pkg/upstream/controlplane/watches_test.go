package controlplane

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/routine"
)

func TestAWatchThatOutlivesItsHandlersLastsUntilItIsRevoked(t *testing.T) {
	var revoked, served bool
	plane := &ControlPlane{Revoked: func(Caller) bool { return revoked }}
	config := &genericapiserver.Config{BuildHandlerChainFunc: func(inner http.Handler, _ *genericapiserver.Config) http.Handler {
		return routine.WithRoutine(inner, func(*http.Request, *request.RequestInfo) bool { return true })
	}}
	plane.guardWatches(config)
	handler := config.BuildHandlerChainFunc(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		routine.TaskFrom(r.Context()).Func = func() {
			before := r.Context().Err()
			revoked, served = true, true
			if plane.EndRevokedWatches(); before != nil || r.Context().Err() == nil {
				t.Errorf("the watch's error is %v at its start, and %v once it is revoked", before, r.Context().Err())
			}
		}
	}), config)
	ctx := request.WithUser(request.WithRequestInfo(t.Context(), &request.RequestInfo{Verb: "watch"}), &user.DefaultInfo{Name: "ada"})
	handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
	for range plane.watches.open.Range {
		t.Error("the watch is kept after its end")
	}
	if !served {
		t.Error("the watch was not served")
	}
}
