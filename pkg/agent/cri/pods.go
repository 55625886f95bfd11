package cri

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"time"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skerry/pkg/health"
	"skerry/pkg/podstop"
)

// StopContainers stops the containers of the pods of the runtime at socket, each on its pod's terms.
func StopContainers(ctx context.Context, socket string, log *slog.Logger) error {
	return call(ctx, socket, podstop.TotalLimit+time.Minute, func(ctx context.Context, conn *grpc.ClientConn) error {
		return podstop.Stopper{Runtime: runtimeapi.NewRuntimeServiceClient(conn), Order: podstop.KeptOrder(), Log: log}.Stop(ctx)
	})
}

// EndPods stops and removes the pods of the runtime at socket, and leaves its other containers. A
// runtime whose socket is gone is taken to have none.
func EndPods(ctx context.Context, socket string, log *slog.Logger) error {
	if _, err := os.Stat(socket); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := StopContainers(ctx, socket, log); err != nil {
		log.Warn(err.Error()) // Stopping its pod kills a container that is left.
	}
	err := call(ctx, socket, time.Minute, func(ctx context.Context, conn *grpc.ClientConn) error {
		runtime := runtimeapi.NewRuntimeServiceClient(conn)
		pods, err := runtime.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{})
		for _, pod := range pods.GetItems() {
			_, stopErr := runtime.StopPodSandbox(ctx, &runtimeapi.StopPodSandboxRequest{PodSandboxId: pod.GetId()})
			_, removeErr := runtime.RemovePodSandbox(ctx, &runtimeapi.RemovePodSandboxRequest{PodSandboxId: pod.GetId()})
			err = errors.Join(err, stopErr, removeErr)
		}
		return err
	})
	if err != nil {
		return health.New("runtime-unreachable", "cannot end the pods of the runtime at %s: %v", socket, err).
			Fix("start or repair it, and try again")
	}
	return nil
}
