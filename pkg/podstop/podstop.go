// Package podstop stops a node's pods as a kubelet would, when there is neither a kubelet nor an API:
// each container gets its preStop hook, its stop signal and its pod's grace period.
package podstop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

const (
	// Limit is the longest grace period that is honoured.
	Limit = 10 * time.Minute
	// TotalLimit leaves the pods that stop last some time of their own.
	TotalLimit = Limit + 2*time.Minute
	// DefaultGrace is for a container whose own period is not known.
	DefaultGrace = corev1.DefaultTerminationGracePeriodSeconds * time.Second

	// leastGrace is what the kubelet leaves a container whose hook has used up its period.
	leastGrace = 2 * time.Second
	// callLimit is for a runtime's own part of a call.
	callLimit = 30 * time.Second
)

// What the kubelet notes on each container, so that it can stop one whose pod it no longer knows.
const (
	podUIDLabel        = "io.kubernetes.pod.uid"
	podNameLabel       = "io.kubernetes.pod.name"
	podNamespaceLabel  = "io.kubernetes.pod.namespace"
	graceAnnotation    = "io.kubernetes.pod.terminationGracePeriod"
	preStopAnnotation  = "io.kubernetes.container.preStopHandler"
	portListAnnotation = "io.kubernetes.container.ports"
)

// Stopper stops the pods of one container runtime.
type Stopper struct {
	Runtime runtimeapi.RuntimeServiceClient
	// Sandbox, if set, is the id of the only pod to stop.
	Sandbox string
	Order   Order
	Log     *slog.Logger
}

type pod struct {
	podOrder
	name       string
	containers []*runtimeapi.Container
}

// Stop returns when no container runs any more. Critical pods, such as DNS and storage drivers, stop
// after the others, which may need them to the end.
func (s Stopper) Stop(ctx context.Context) error {
	pods, err := s.running(ctx)
	if err != nil {
		return err
	}
	started, errs := time.Now(), make([]error, len(pods))
	for _, critical := range []bool{false, true} {
		var group sync.WaitGroup
		limit := min(Limit, (TotalLimit - time.Since(started)).Round(time.Second))
		for i, p := range pods {
			if p.Critical == critical {
				group.Go(func() { errs[i] = s.stopPod(ctx, p, limit) })
			}
		}
		group.Wait()
	}
	return errors.Join(errs...)
}

func (s Stopper) running(ctx context.Context) ([]pod, error) {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	list, err := s.Runtime.ListContainers(ctx, &runtimeapi.ListContainersRequest{})
	if err != nil {
		return nil, fmt.Errorf("list the containers: %w", err)
	}
	pods := map[string]pod{}
	for _, c := range list.GetContainers() {
		if c.GetState() != runtimeapi.ContainerState_CONTAINER_RUNNING && c.GetState() != runtimeapi.ContainerState_CONTAINER_UNKNOWN {
			continue
		}
		if s.Sandbox != "" && s.Sandbox != c.GetPodSandboxId() {
			continue
		}
		p, labels := pods[c.GetPodSandboxId()], c.GetLabels()
		p.name, p.containers = labels[podNamespaceLabel]+"/"+labels[podNameLabel], append(p.containers, c)
		p.podOrder = s.Order[types.UID(labels[podUIDLabel])]
		p.Critical = p.Critical || labels[podNamespaceLabel] == metav1.NamespaceSystem
		pods[c.GetPodSandboxId()] = p
	}
	return slices.SortedFunc(maps.Values(pods), func(a, b pod) int { return cmp.Compare(a.name, b.name) }), nil
}

// stopPod runs every hook at once. A sidecar is signalled when the containers that started after it have ended.
func (s Stopper) stopPod(ctx context.Context, p pod, limit time.Duration) error {
	grace := graceOf(p.containers[0])
	if grace > limit {
		s.Log.Warn(fmt.Sprintf("pod %s asks for more time to stop than the limit, and gets %s", p.name, limit))
		grace = limit
	}
	s.Log.Info(fmt.Sprintf("stopping pod %s, which has up to %s", p.name, grace))
	period, cancel := context.WithTimeout(ctx, grace)
	defer cancel()
	deadline := time.Now().Add(grace)

	ended, errs := make([]chan struct{}, len(p.containers)), make([]error, len(p.containers))
	for i := range ended {
		ended[i] = make(chan struct{})
	}
	var group sync.WaitGroup
	for i, c := range p.containers {
		group.Go(func() {
			defer close(ended[i])
			if err := s.preStop(period, c, grace); err != nil {
				s.Log.Warn(fmt.Sprintf("the preStop hook of %s in pod %s failed: %v", c.GetMetadata().GetName(), p.name, err))
			}
			for j, other := range p.containers {
				if p.startRank(other) > p.startRank(c) {
					select {
					case <-ended[j]:
					case <-period.Done():
					}
				}
			}
			errs[i] = s.stopContainer(ctx, c, max(time.Until(deadline), leastGrace))
		})
	}
	group.Wait()
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("stop pod %s: %w", p.name, err)
	}
	return nil
}

// stopContainer leaves the choice of signal to the runtime, which knows the image's and the pod's.
func (s Stopper) stopContainer(ctx context.Context, c *runtimeapi.Container, grace time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, grace+callLimit)
	defer cancel()
	_, err := s.Runtime.StopContainer(ctx, &runtimeapi.StopContainerRequest{ContainerId: c.GetId(), Timeout: seconds(grace)})
	return err
}

func (p pod) startRank(c *runtimeapi.Container) int {
	if i := slices.Index(p.Sidecars, c.GetMetadata().GetName()); i >= 0 {
		return i
	}
	return len(p.Sidecars)
}

func graceOf(c *runtimeapi.Container) time.Duration {
	count, err := strconv.ParseInt(c.GetAnnotations()[graceAnnotation], 10, 64)
	if err != nil {
		return DefaultGrace
	}
	return durationOf(count)
}

// durationOf keeps a huge count from overflowing.
func durationOf(count int64) time.Duration {
	return time.Duration(min(count, seconds(TotalLimit))) * time.Second
}

func seconds(d time.Duration) int64 { return int64(d.Round(time.Second) / time.Second) }
