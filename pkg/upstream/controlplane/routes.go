package controlplane

import (
	"reflect"

	"github.com/emicklei/go-restful/v3"
)

// forgetPatterns drops the regular expression of each route, which together take 5 MiB. Only a router that the
// apiserver does not use reads them.
func forgetPatterns(container *restful.Container) {
	for _, service := range container.RegisteredWebServices() {
		routes := service.Routes()
		for i := range routes {
			private(reflect.ValueOf(&routes[i]), "pathExpr").SetZero()
		}
	}
}
