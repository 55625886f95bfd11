package controlplane

import (
	"reflect"
	"slices"

	"github.com/emicklei/go-restful/v3"
	"k8s.io/apiserver/pkg/server/mux"
)

// slimRoutes saves 6 MiB. It drops each route's regular expression, which only a router that the apiserver does not use
// reads, and keeps one copy of the parameters' descriptions.
func slimRoutes(container *restful.Container) {
	known := map[string][]*restful.Parameter{}
	for _, service := range container.RegisteredWebServices() {
		routes := service.Routes()
		for i := range routes {
			private(reflect.ValueOf(&routes[i]), "pathExpr").SetZero()
			for n, parameter := range routes[i].ParameterDocs {
				name := parameter.Data().Name
				if same := slices.IndexFunc(known[name], func(p *restful.Parameter) bool { return reflect.DeepEqual(p, parameter) }); same >= 0 {
					routes[i].ParameterDocs[n] = known[name][same]
				} else {
					known[name] = append(known[name], parameter)
				}
			}
		}
	}
}

// forgetCallers drops the stack trace that each path was registered with, for a message about a second registration.
func forgetCallers(paths *mux.PathRecorderMux) {
	private(reflect.ValueOf(paths), "pathStacks").Clear()
}
