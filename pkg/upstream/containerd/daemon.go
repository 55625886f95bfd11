// Package containerd runs containerd, and loads images into it. It keeps process-wide state, so the daemon
// runs in a child of skerry.
package containerd

import (
	"context"

	_ "github.com/containerd/containerd/v2/cmd/containerd/builtins" // containerd's plugins
	"github.com/containerd/containerd/v2/cmd/containerd/command"
)

// Run runs containerd until it is signalled.
func Run(ctx context.Context, configFile string) error {
	return command.App().Run(ctx, []string{"containerd", "--config", configFile})
}
