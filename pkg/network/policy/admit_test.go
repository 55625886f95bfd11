package policy

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/latest"
	"skerry/pkg/network/plan"
	"skerry/pkg/network/policy/gate"
	"skerry/tests/lab/netns"
)

// laggingAPI answers a plain list of policies with its text, or fails if that is empty. Its watches never deliver.
type laggingAPI struct{ policies atomic.Value }

func (a *laggingAPI) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	if request.URL.RawQuery != "" && !strings.HasPrefix(request.URL.RawQuery, "timeout=") || !strings.HasSuffix(request.URL.Path, "/networkpolicies") {
		<-request.Context().Done()
	} else if text := a.policies.Load().(string); text == "" {
		w.WriteHeader(http.StatusServiceUnavailable)
	} else {
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprintf(w, `{"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicyList", "items": %s}`, text)
	}
}

func TestKernelAPodCannotOutrunTheFirstPolicy(t *testing.T) {
	netns.Isolated(t, func(t *testing.T, ns *netns.Namespace) {
		api, dir := &laggingAPI{}, t.TempDir()
		api.policies.Store("[]")
		server := httptest.NewServer(api)
		t.Cleanup(server.Close)
		socket := filepath.Join(dir, "gate")
		questions, err := gate.Listen(t.Context(), socket)
		if err != nil {
			t.Fatal(err)
		}
		go func() {
			_ = Run(t.Context(), Options{ // It returns only nil.
				Plan: latest.Of(plan.Plan{Cluster: config.Cluster{Backend: config.BackendVXLAN}, Firewall: plan.Firewall{NFTables: true}}),
				Pods: &latest.Value[[]*corev1.Pod]{}, API: kubernetes.NewForConfigOrDie(&rest.Config{Host: server.URL}), Gate: questions,
				Leases: Leases{Dir: dir, Results: dir}, CacheFile: filepath.Join(dir, "cache"), Problems: health.NewTracker(slog.New(slog.DiscardHandler)),
			}, func() {})
		}()
		for _, step := range []struct {
			name, policies, pod string
			admitted, table     bool
		}{
			{"no policy", "[]", "pod-1", true, false},
			{"no server, and a new pod", "", "pod-2", false, false},
			{"no server, and a static pod", "", "c0ffee", true, false},
			{"the first policy", `[{"metadata": {"name": "shut"}, "spec": {"policyTypes": ["Ingress"]}}]`, "pod-2", true, true},
			{"no server, and a table that closes new pods", "", "pod-3", true, true},
		} {
			api.policies.Store(step.policies)
			rejection := gate.Ask(socket, step.pod, nil)
			table := strings.Contains(ns.Run(t, "nft list tables"), TableName)
			if (rejection == nil) != step.admitted || table != step.table {
				t.Errorf("%s: the rejection is %v, and that there is a table is %t", step.name, rejection, table)
			}
		}
	})
}
