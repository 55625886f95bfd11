// Package containerd loads images into containerd, and tries what it needs of the host.
package containerd

import (
	"errors"
	"os"
	"slices"

	"github.com/containerd/containerd/v2/plugins/snapshots/overlay/overlayutils"
	"golang.org/x/sys/unix"
)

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
