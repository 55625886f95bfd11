// Package process is the child that holds containerd.
package process

import (
	"context"

	"skerry/pkg/agent/containerd"
	"skerry/pkg/agent/teardown"
	"skerry/pkg/lifecycle/child"
	"skerry/pkg/lifecycle/idle"
	"skerry/pkg/upstream/containerd/daemon"
)

// Main runs a node's containerd until it is signalled.
func Main(spec containerd.Spec, parent *child.Parent) error {
	return containerd.Serve(spec, parent, teardown.EndContainers, func(configFile string, dropIns []string) error {
		if len(dropIns) == 0 { // Only one of them can turn its profiles on.
			idle.SkipHeapProfile()
		}
		reportUnknownKeys(configFile, dropIns, parent.Tracker())
		return AsConfigured(configFile, parent)
	})
}

// AsConfigured runs containerd with a file that is already there.
func AsConfigured(configFile string, _ *child.Parent) error {
	return daemon.Run(context.Background(), configFile)
}
