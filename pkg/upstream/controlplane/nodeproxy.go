package controlplane

import (
	"context"
	"net"
	"net/http"
	"reflect"
	"regexp"

	genericapiserver "k8s.io/apiserver/pkg/server"
)

var nodeProxyPath = regexp.MustCompile(`^/api/v1/nodes/[^/]+/proxy(/|$)`)

// proxyNodesByName lets the node proxy reach a node that no DNS knows. Upstream looks the name up only to refuse
// loopback, and then hands the name itself to the egress, which knows the nodes.
func proxyNodesByName(config *genericapiserver.Config) {
	if config.EgressSelector == nil {
		return
	}
	build := config.BuildHandlerChainFunc
	config.BuildHandlerChainFunc = func(inner http.Handler, c *genericapiserver.Config) http.Handler {
		return build(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if nodeProxyPath.MatchString(r.URL.Path) {
				r = r.WithContext(withoutDNS{r.Context()})
			}
			inner.ServeHTTP(w, r)
		}), c)
	}
}

// withoutDNS has package net resolve every name to an address that nobody has. That hook's key is internal to the
// standard library, and so is known by its name.
type withoutDNS struct{ context.Context }

func (c withoutDNS) Value(key any) any {
	if reflect.TypeOf(key).String() != "nettrace.LookupIPAltResolverKey" {
		return c.Context.Value(key)
	}
	return func(context.Context, string, string) ([]net.IPAddr, error) {
		return []net.IPAddr{{IP: net.IPv4(192, 0, 2, 0)}}, nil
	}
}
