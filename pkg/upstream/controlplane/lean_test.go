package controlplane

import (
	"net/http"
	"net/http/httptest"
	"reflect"
	"testing"

	"github.com/emicklei/go-restful/v3"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"
)

func TestUpstreamsRouterDoesWithoutPatterns(t *testing.T) {
	handler := server.NewAPIServerHandler("test", nil, func(h http.Handler) http.Handler { return h }, nil)
	service := new(restful.WebService).Path("/api")
	service.Route(service.GET("/pods/{name}/proxy/{path:*}").To(func(r *restful.Request, w *restful.Response) {
		_, _ = w.Write([]byte(r.PathParameter("name") + " " + r.PathParameter("path"))) // A recorder takes all.
	}))
	forgetPatterns(handler.GoRestfulContainer.Add(service))
	if !reflect.ValueOf(service.Routes()[0]).FieldByName("pathExpr").IsNil() {
		t.Error("the route has kept its pattern")
	}
	answer := httptest.NewRecorder()
	if handler.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/api/pods/web/proxy/a/b", nil)); answer.Body.String() != "web a/b" {
		t.Errorf("got %d %q", answer.Code, answer.Body)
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
