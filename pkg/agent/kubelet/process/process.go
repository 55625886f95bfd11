// Package process is the child that holds the kubelet and kube-proxy.
package process

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"skerry/pkg/agent/kubelet"
	"skerry/pkg/lifecycle"
	"skerry/pkg/lifecycle/child"
	"skerry/pkg/memory"
	"skerry/pkg/network/plan"
	"skerry/pkg/upstream/node"
)

const listenLimit = 30 * time.Second

// Main runs the kubelet and kube-proxy until one of them stops.
func Main(spec kubelet.Spec, parent *child.Parent) error {
	ctx := context.Background()
	allocated, _ := os.ReadFile(filepath.Join(kubelet.RootDir(spec.Node), "allocated_pods_state")) // A new node has none.
	spec.Memory = kubelet.Memory{Machine: memory.Read(), Promised: memory.Bytes(node.RequestedMemory(allocated))}
	if err := errors.Join(setAsideDamagedCheckpoints(spec, parent.Logger(false)), spec.WriteFiles()); err != nil {
		return err
	}
	if spec.Squeezed() {
		parent.Logger(false).Warn("this node's pods have requested so much memory that it keeps less than it needs for itself; " +
			"move some or lower their requests, and then restart skerry")
	}
	client, err := kubernetes.NewForConfig(spec.Proxy.REST())
	if err != nil {
		return err
	}
	node.UseContainerd(spec.Runtime.Runtime)
	if spec.ProxyMode != "" {
		widenTracking()
	}
	return node.RunKubelet(ctx, spec.KubeletArgs(), spec.ProxyArgs(), func() {
		// A starting kubelet sets up klog, which client-go reads with no lock.
		starting, cancel := context.WithTimeout(ctx, listenLimit)
		defer cancel()
		_ = kubelet.AwaitListening(starting, spec.LocalAddr()) // A drop-in may have moved its port.
		// kube-proxy exits if the Node is missing or its addresses change, so it waits for both.
		_ = lifecycle.Poll(ctx, 200*time.Millisecond, func() bool { // It fails only when ctx ends.
			node, err := client.CoreV1().Nodes().Get(ctx, spec.Node.Name, metav1.GetOptions{})
			return err == nil && slices.Equal(plan.NodeOf(node).Internal, spec.Internal)
		})
	})
}
