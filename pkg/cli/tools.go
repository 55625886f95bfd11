package cli

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"skerry/pkg/agent/containerd"
	"skerry/pkg/atomicfile"
	"skerry/pkg/config"
	"skerry/pkg/datadir"
	"skerry/pkg/health"
	"skerry/pkg/payload"
	upstream "skerry/pkg/upstream/containerd"
	"skerry/pkg/upstream/tools"
)

// tool is an upstream program that skerry carries, aimed at this machine's cluster.
type tool struct {
	name, usage string
	run         func(ctx context.Context, args []string) error
}

var builtinTools = []tool{
	{"kubectl", "Run kubectl", runKubectl},
	{"crictl", "Run crictl, the client of the container runtime", runCrictl},
	{"ctr", "Run ctr, containerd's own client", runCtr},
}

func runKubectl(_ context.Context, args []string) error {
	named := slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "--kubeconfig") })
	var noAccess error
	if !named && os.Getenv("KUBECONFIG") == "" {
		noAccess = useAdminKubeconfig()
	}
	tools.Kubectl(args, noAccess)
	return nil
}

// useAdminKubeconfig leaves kubectl to the user's own file where the server's cannot be read. It says how to get
// access if there is neither.
func useAdminKubeconfig() error {
	file, err := os.Open(datadir.AdminKubeconfig)
	if err == nil {
		_ = file.Close() // Nothing was written.
		setDefault("KUBECONFIG", datadir.AdminKubeconfig)
		return nil
	}
	home, _ := os.UserHomeDir() // Without a home, there is no file of the user's own.
	switch {
	case atomicfile.Exists(filepath.Join(home, ".kube", "config")):
		return nil
	case errors.Is(err, fs.ErrPermission):
		return errors.New("you may not read " + datadir.AdminKubeconfig +
			"; use sudo, or start the server with write-kubeconfig-group and write-kubeconfig-mode 0640")
	}
	return errors.New("no server has run on this machine, and there is no ~/.kube/config; run kubectl on a server, or copy " +
		config.DefaultKubeconfig + " from one and put the server's address in it")
}

func runCtr(ctx context.Context, args []string) error {
	setDefault("CONTAINERD_ADDRESS", containerd.PublishedSockets().Runtime)
	setDefault("CONTAINERD_NAMESPACE", upstream.CRINamespace)
	return tools.Ctr(ctx, args)
}

// runCrictl runs the copy that the node unpacked: crictl cannot be imported.
func runCrictl(_ context.Context, args []string) error {
	if os.Getenv("CRI_CONFIG_FILE") == "" {
		setDefault("CRI_CONFIG_FILE", os.DevNull)
		sockets := containerd.PublishedSockets()
		if os.Getenv("CONTAINER_RUNTIME_ENDPOINT") == "" && errors.Is(unix.Access(sockets.Runtime, unix.W_OK), fs.ErrPermission) {
			return errors.New("you may not use the container runtime's socket; use sudo")
		}
		if sockets.Images != "" && os.Getenv("CONTAINER_RUNTIME_ENDPOINT") == "" {
			setDefault("IMAGE_SERVICE_ENDPOINT", "unix://"+sockets.Images)
		}
		setDefault("CONTAINER_RUNTIME_ENDPOINT", "unix://"+sockets.Runtime)
	}
	program := filepath.Join(payload.BinDir(currentDataDir()), "crictl")
	err := syscall.Exec(program, append([]string{"crictl"}, args...), os.Environ())
	return health.New("no-crictl", "cannot run %s: %v", program, err).Fix("start skerry server or agent first, which unpacks it")
}

// currentDataDir prefers the directory that was last in use, which a flag may have named.
func currentDataDir() datadir.Dir {
	if running, err := os.Readlink(datadir.RunningLink); err == nil {
		return datadir.Dir(running)
	}
	return datadir.Dir(config.DataDirOnly(os.Getenv))
}

func setDefault(variable, value string) {
	if os.Getenv(variable) == "" {
		_ = os.Setenv(variable, value) // It fails only on a NUL, which no path has.
	}
}
