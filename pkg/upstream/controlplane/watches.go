package controlplane

import (
	"context"
	"net/http"
	"strconv"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"
	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/routine"
)

type openWatch struct {
	user user.Info
	end  context.CancelFunc
}

// watches are those that are open. Upstream checks a credential only when one begins.
type watches struct{ open sync.Map }

// EndRevokedWatches ends those whose user has been revoked since they began.
func (c *ControlPlane) EndRevokedWatches() {
	for key := range c.watches.open.Range {
		if w := key.(*openWatch); c.Revoked.ends(w.user) {
			w.end()
		}
	}
}

func (c *ControlPlane) guardWatches(config *genericapiserver.Config) {
	build := config.BuildHandlerChainFunc
	config.BuildHandlerChainFunc = func(inner http.Handler, config *genericapiserver.Config) http.Handler {
		return build(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			info, known := request.RequestInfoFrom(r.Context())
			who, authenticated := request.UserFrom(r.Context())
			if !known || !authenticated || info.Verb != "watch" {
				inner.ServeHTTP(w, r)
				return
			}
			if c.isAhead(r) {
				gone := apierrors.NewResourceExpired("the cluster has been restored since that resource version")
				responsewriters.ErrorNegotiated(gone, config.Serializer, schema.GroupVersion{}, w, r)
				return
			}
			ctx, end := context.WithCancel(r.Context())
			open := &openWatch{who, end}
			c.watches.open.Store(open, nil)
			defer func() {
				forget := func() {
					end()
					c.watches.open.Delete(open)
				}
				// With the gate APIServingWithRoutine, the watch is served after its handlers have returned.
				if !routine.AppendTask(ctx, &routine.Task{Func: forget}) {
					forget()
				}
			}()
			if c.Revoked.ends(who) { // Since it was authenticated.
				end()
			}
			inner.ServeHTTP(w, r.WithContext(ctx))
		}), config)
	}
}

// isAhead is true of a watch that upstream would keep silent until the datastore has reached its revision.
func (c *ControlPlane) isAhead(r *http.Request) bool {
	if c.Ahead == nil {
		return false
	}
	revision, err := strconv.ParseInt(r.URL.Query().Get("resourceVersion"), 10, 64)
	return err == nil && revision > 0 && c.Ahead(r.Context(), revision)
}
