package controllers

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
)

func TestAnUnreadyAPINamesOnlyWhatFails(t *testing.T) {
	for _, c := range []struct {
		status     int
		body, want string
	}{
		{http.StatusOK, "ok", "<nil>"},
		{http.StatusInternalServerError, "[+]ping ok\n[-]etcd failed: reason withheld\n[-]informer-sync failed: reason withheld", "it waits for etcd, informer-sync"},
		{http.StatusForbidden, "not you", "not you"},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, c.body, c.status) }))
		client := discovery.NewDiscoveryClientForConfigOrDie(&rest.Config{Host: server.URL}).RESTClient()
		if got := fmt.Sprint(apiReady(t.Context(), client)); got != c.want {
			t.Errorf("status %d: got %q, want %q", c.status, got, c.want)
		}
		server.Close()
	}
}
