// Package daemon runs containerd. It keeps process-wide state, so it runs in a child of skerry.
package daemon

import (
	"context"

	_ "github.com/containerd/containerd/v2/cmd/containerd/builtins" // containerd's plugins
	"github.com/containerd/containerd/v2/cmd/containerd/command"
)

// Run runs containerd until it is signalled.
func Run(ctx context.Context, configFile string) error {
	return command.App().Run(ctx, []string{"containerd", "--config", configFile})
}
