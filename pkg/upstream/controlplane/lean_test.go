package controlplane

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"reflect"
	"testing"

	"github.com/emicklei/go-restful/v3"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/mux"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"
)

func TestUpstreamsRouterDoesWithoutPatterns(t *testing.T) {
	handler := server.NewAPIServerHandler("test", nil, func(h http.Handler) http.Handler { return h }, nil)
	service := new(restful.WebService).Path("/api")
	service.Route(service.GET("/pods/{name}/proxy/{path:*}").To(func(r *restful.Request, w *restful.Response) {
		_, _ = w.Write([]byte(r.PathParameter("name") + " " + r.PathParameter("path"))) // A recorder takes all.
	}))
	slimRoutes(handler.GoRestfulContainer.Add(service))
	if !reflect.ValueOf(service.Routes()[0]).FieldByName("pathExpr").IsNil() {
		t.Error("the route has kept its pattern")
	}
	answer := httptest.NewRecorder()
	if handler.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/api/pods/web/proxy/a/b", nil)); answer.Body.String() != "web a/b" {
		t.Errorf("got %d %q", answer.Code, answer.Body)
	}
}

func TestRoutesShareOnlyEqualParameters(t *testing.T) {
	service := new(restful.WebService).Path("/api")
	for i, description := range []string{"of a pod", "of a node", "of a pod"} {
		service.Route(service.GET(fmt.Sprint("/", i)).Param(service.QueryParameter("name", description)).To(func(*restful.Request, *restful.Response) {}))
	}
	slimRoutes(restful.NewContainer().Add(service))
	routes := service.Routes()
	if pod, node, again := routes[0].ParameterDocs[0], routes[1].ParameterDocs[0], routes[2].ParameterDocs[0]; pod != again || node.Data().Description != "of a node" {
		t.Errorf("the parameters are %p, %+v and %p", pod, node.Data(), again)
	}
}

func TestUpstreamsMuxDoesWithoutCallers(t *testing.T) {
	paths := mux.NewPathRecorderMux("test")
	paths.HandleFunc("/a", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTeapot) })
	forgetCallers(paths)
	paths.HandleFunc("/b", http.NotFound)
	answer := httptest.NewRecorder()
	paths.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/a", nil))
	if kept := reflect.ValueOf(paths).Elem().FieldByName("pathStacks").Len(); kept != 1 || answer.Code != http.StatusTeapot {
		t.Errorf("%d callers are kept, and the answer is %d", kept, answer.Code)
	}
}

func TestUpstreamsClientsShareOneConnection(t *testing.T) {
	var dialled []*kubernetes.Client
	defer func(before connector) { connect = before }(connect)
	if connect == nil {
		t.Fatal("upstream no longer has that variable")
	}
	connect = shareConnections(func(to storagebackend.TransportConfig) (*kubernetes.Client, error) {
		client, err := kubernetes.New(clientv3.Config{Endpoints: to.ServerList})
		dialled = append(dialled, client)
		return client, err
	})
	config := storagebackend.Config{Transport: storagebackend.TransportConfig{ServerList: []string{"unix://" + t.TempDir() + "/none"}}}
	for range 3 {
		prober, err := factory.CreateProber(config)
		if err != nil {
			t.Fatal(err)
		}
		_ = prober.Close() // It returns that it is closed.
	}
	if len(dialled) != 1 || dialled[0].Ctx().Err() != nil {
		t.Fatalf("%d connections were made, or the one is closed", len(dialled))
	}
	_ = dialled[0].Close() // As above.
}
