package podstop

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skerry/pkg/lifecycle"
)

// fakeRuntime has containers that ignore their signal unless they are listed in needs.
type fakeRuntime struct {
	runtimeapi.RuntimeServiceClient
	containers []*runtimeapi.Container
	needs      map[string]time.Duration
	started    time.Time

	mu     sync.Mutex
	events []string
}

func (r *fakeRuntime) note(what string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, what+" "+time.Since(r.started).String())
}

func (r *fakeRuntime) ListContainers(
	context.Context, *runtimeapi.ListContainersRequest, ...grpc.CallOption,
) (*runtimeapi.ListContainersResponse, error) {
	return &runtimeapi.ListContainersResponse{Containers: r.containers}, nil
}

func (r *fakeRuntime) ExecSync(
	ctx context.Context, _ *runtimeapi.ExecSyncRequest, _ ...grpc.CallOption,
) (*runtimeapi.ExecSyncResponse, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func (r *fakeRuntime) StopContainer(
	ctx context.Context, request *runtimeapi.StopContainerRequest, _ ...grpc.CallOption,
) (*runtimeapi.StopContainerResponse, error) {
	id, wait := request.GetContainerId(), time.Duration(request.GetTimeout())*time.Second
	r.note("signal " + id)
	if need, ends := r.needs[id]; ends {
		wait = min(wait, need)
	}
	lifecycle.Sleep(ctx, wait)
	r.note("end " + id)
	return &runtimeapi.StopContainerResponse{}, ctx.Err()
}

// container takes an ID of the form namespace/pod/name.
func container(id, grace, hook string) *runtimeapi.Container {
	parts := strings.Split(id, "/")
	c := &runtimeapi.Container{
		Id: id, PodSandboxId: parts[1], State: runtimeapi.ContainerState_CONTAINER_RUNNING,
		Metadata:    &runtimeapi.ContainerMetadata{Name: parts[2]},
		Labels:      map[string]string{podNamespaceLabel: parts[0], podNameLabel: parts[1], podUIDLabel: parts[1]},
		Annotations: map[string]string{graceAnnotation: grace},
	}
	if hook != "" {
		c.Annotations[preStopAnnotation] = hook
	}
	return c
}

func TestEachContainerStopsOnItsOwnTermsWithinTheLimits(t *testing.T) {
	always := new(corev1.ContainerRestartPolicyAlways)
	order := orderOf([]*corev1.Pod{
		{ObjectMeta: metav1.ObjectMeta{UID: "db"}, Spec: corev1.PodSpec{InitContainers: []corev1.Container{
			{Name: "first", RestartPolicy: always}, {Name: "setup"}, {Name: "second", RestartPolicy: always},
		}}},
		{ObjectMeta: metav1.ObjectMeta{UID: "driver"}, Spec: corev1.PodSpec{Priority: new(int32(criticalPriority))}},
	})
	synctest.Test(t, func(t *testing.T) {
		runtime := &fakeRuntime{
			started: time.Now(),
			needs: map[string]time.Duration{
				"a/db/main": time.Minute, "a/db/second": time.Second, "a/db/first": time.Second, "kube-system/dns/c": 0,
			},
			containers: []*runtimeapi.Container{
				container("a/db/first", "120", ""), container("a/db/second", "120", ""),
				container("a/db/main", "120", `{"sleep": {"seconds": 5}}`),
				container("a/stuck/c", "20", `{"exec": {"command": ["hang"]}}`),
				container("a/hasty/c", "0", `{"sleep": {"seconds": 5}}`),
				container("a/plain/c", "", "damaged"),
				container("a/endless/c", "9223372036854775807", ""),
				container("kube-system/dns/c", "30", ""), container("a/driver/c", "3600", ""),
			},
		}
		var log strings.Builder
		stopper := Stopper{Runtime: runtime, Order: order, Log: slog.New(slog.NewTextHandler(&log, nil))}
		if err := stopper.Stop(t.Context()); err != nil {
			t.Fatal(err)
		}
		for _, want := range []string{
			"signal a/db/main 5s", "signal a/db/second 1m5s", "signal a/db/first 1m6s",
			"signal a/stuck/c 20s", "end a/stuck/c 22s", "signal a/hasty/c 0s", "end a/hasty/c 2s", "end a/plain/c 30s",
			"end a/endless/c 10m0s", "signal kube-system/dns/c 10m0s", "signal a/driver/c 10m0s", "end a/driver/c 12m0s",
		} {
			if !slices.Contains(runtime.events, want) {
				t.Errorf("%q is not among %q", want, runtime.events)
			}
		}
		for _, want := range []string{"a/endless asks for more time", "hook of c in pod a/stuck failed"} {
			if !strings.Contains(log.String(), want) {
				t.Errorf("%q is not said in:\n%s", want, &log)
			}
		}
	})
}
