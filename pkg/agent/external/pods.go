package external

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skerry/pkg/health"
)

// EndPods stops and removes the pods of the runtime at socket, and leaves its other containers. A
// runtime whose socket is gone is taken to have none.
func EndPods(ctx context.Context, socket string, grace time.Duration) error {
	if _, err := os.Stat(socket); err != nil {
		return nil // No runtime, no pods.
	}
	err := call(ctx, socket, grace+time.Minute, func(ctx context.Context, conn *grpc.ClientConn) error {
		runtime := cri.NewRuntimeServiceClient(conn)
		containers, listErr := runtime.ListContainers(ctx, &cri.ListContainersRequest{})
		var stops errgroup.Group
		for _, container := range containers.GetContainers() {
			stops.Go(func() error {
				_, err := runtime.StopContainer(ctx, &cri.StopContainerRequest{ContainerId: container.GetId(), Timeout: int64(grace.Seconds())})
				return err
			})
		}
		_ = stops.Wait() // Stopping its pod kills a container that is left.
		pods, err := runtime.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{})
		for _, pod := range pods.GetItems() {
			_, stopErr := runtime.StopPodSandbox(ctx, &cri.StopPodSandboxRequest{PodSandboxId: pod.GetId()})
			_, removeErr := runtime.RemovePodSandbox(ctx, &cri.RemovePodSandboxRequest{PodSandboxId: pod.GetId()})
			err = errors.Join(err, stopErr, removeErr)
		}
		return errors.Join(listErr, err)
	})
	if err != nil {
		return health.New("runtime-unreachable", "cannot end the pods of the runtime at %s: %v", socket, err).Fix("start or repair it, and try again")
	}
	return nil
}
