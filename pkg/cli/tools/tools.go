// Package tools runs the upstream programs that skerry carries, aimed at this machine's cluster.
package tools

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"skerry/pkg/cli/environ"

	"golang.org/x/sys/unix"

	"skerry/pkg/agent/containerd"
	"skerry/pkg/agent/lastrun"
	"skerry/pkg/health"
	"skerry/pkg/payload"
	upstream "skerry/pkg/upstream/containerd"
	"skerry/pkg/upstream/tools"
)

// Kubectl runs kubectl.
func Kubectl(args []string) error {
	named := slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "--kubeconfig") })
	var noAccess error
	if !named && os.Getenv("KUBECONFIG") == "" {
		noAccess = environ.UseAdminKubeconfig()
	}
	tools.Kubectl(args, noAccess)
	return nil
}

// Ctr runs containerd's own client.
func Ctr(args []string) error {
	environ.SetDefault("CONTAINERD_ADDRESS", containerd.PublishedSockets().Runtime)
	environ.SetDefault("CONTAINERD_NAMESPACE", upstream.CRINamespace)
	return tools.Ctr(context.Background(), args)
}

// Crictl runs the copy that the node unpacked: crictl cannot be imported.
func Crictl(args []string) error {
	if os.Getenv("CRI_CONFIG_FILE") == "" {
		environ.SetDefault("CRI_CONFIG_FILE", os.DevNull)
		sockets := containerd.PublishedSockets()
		if os.Getenv("CONTAINER_RUNTIME_ENDPOINT") == "" && errors.Is(unix.Access(sockets.Runtime, unix.W_OK), fs.ErrPermission) {
			return errors.New("you may not use the container runtime's socket; use sudo")
		}
		if sockets.Images != "" && os.Getenv("CONTAINER_RUNTIME_ENDPOINT") == "" {
			environ.SetDefault("IMAGE_SERVICE_ENDPOINT", "unix://"+sockets.Images)
		}
		environ.SetDefault("CONTAINER_RUNTIME_ENDPOINT", "unix://"+sockets.Runtime)
	}
	program := filepath.Join(payload.BinDir(lastrun.DataDir()), "crictl")
	err := syscall.Exec(program, append([]string{"crictl"}, args...), os.Environ())
	return health.New("no-crictl", "cannot run %s: %v", program, err).Fix("start skerry server or agent first, which unpacks it")
}
