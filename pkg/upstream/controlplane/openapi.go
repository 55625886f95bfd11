package controlplane

import (
	"crypto/rand"
	"encoding/json"
	"net/http"
	"strings"
	"sync"

	"github.com/emicklei/go-restful/v3"
	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/mux"
	"k8s.io/apiserver/pkg/server/routes"
	"k8s.io/kube-openapi/pkg/handler3"
)

const openAPIV2, openAPIV3 = "/openapi/v2", "/openapi/v3"

// serveOpenAPIOnDemand has upstream build each of the server's documents when it is first asked for.
// Built at the start, they take 50 MiB, and most clusters never use most of them.
func serveOpenAPIOnDemand(server *genericapiserver.GenericAPIServer, documents routes.OpenAPI) error {
	var building sync.Mutex
	onDemand := func(install func(*mux.PathRecorderMux)) http.Handler {
		built := sync.OnceValue(func() http.Handler {
			building.Lock()
			defer building.Unlock()
			paths := mux.NewPathRecorderMux("openapi")
			install(paths)
			forgetSchemas(documents)
			return paths
		})
		return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			// Upstream would redirect to its own hash. Its ETag still lets clients keep their copies.
			request = request.Clone(request.Context())
			request.URL.RawQuery = ""
			built().ServeHTTP(w, request)
		})
	}
	all, paths := server.Handler.GoRestfulContainer, server.Handler.NonGoRestfulMux
	paths.Handle(openAPIV2, onDemand(func(paths *mux.PathRecorderMux) { documents.InstallV2(all, paths) }))

	// A document cannot change while the process runs, so any new word serves as its hash.
	index, hash := handler3.OpenAPIV3Discovery{Paths: map[string]handler3.OpenAPIV3DiscoveryGroupVersion{}}, rand.Text()
	for _, service := range all.RegisteredWebServices() {
		path := openAPIV3 + service.RootPath()
		index.Paths[strings.TrimPrefix(service.RootPath(), "/")] = handler3.OpenAPIV3DiscoveryGroupVersion{ServerRelativeURL: path + "?hash=" + hash}
		paths.UnlistedHandle(path, onDemand(func(paths *mux.PathRecorderMux) { documents.InstallV3(restful.NewContainer().Add(service), paths) }))
	}
	encoded, err := json.Marshal(index)
	paths.HandleFunc(openAPIV3, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(encoded) // The client sees a failure.
	})
	return err
}

// forgetSchemas lets go of the schemas of every type, which the next builder generates again. A builder
// leaves a closure over itself in the configuration, and with it all that it has read.
func forgetSchemas(documents routes.OpenAPI) {
	documents.Config.GetOperationIDAndTagsFromRoute = nil
	documents.V3Config.GetOperationIDAndTagsFromRoute, documents.V3Config.Definitions = nil, nil
}
