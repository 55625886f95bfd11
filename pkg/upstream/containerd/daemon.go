// Package containerd runs containerd, and loads images into it. It keeps process-wide state, so the daemon
// runs in a child of skerry.
package containerd

import (
	"context"
	"errors"
	"os"
	"slices"

	_ "github.com/containerd/containerd/v2/cmd/containerd/builtins" // containerd's plugins
	"github.com/containerd/containerd/v2/cmd/containerd/command"
	"github.com/containerd/containerd/v2/plugins/snapshots/overlay/overlayutils"
	"golang.org/x/sys/unix"
)

// Run runs containerd until it is signalled.
func Run(ctx context.Context, configFile string) error {
	return command.App().Run(ctx, []string{"containerd", "--config", configFile})
}

// TryOverlay returns why the kernel will never mount layers that lie in root. Trouble that may pass, such as a full
// disk, is left to containerd.
func TryOverlay(root string) error {
	if err := os.MkdirAll(root, 0o711); err != nil {
		return nil //nolint:nilerr // See above.
	}
	err := overlayutils.Supported(root)
	if errno, ofKernel := errors.AsType[unix.Errno](err); ofKernel && slices.Contains([]unix.Errno{unix.EINVAL, unix.ENODEV, unix.EPERM}, errno) {
		return errno
	} else if ofKernel {
		return nil
	}
	return err
}
