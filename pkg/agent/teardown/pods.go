package teardown

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/moby/sys/mountinfo"

	"skerry/pkg/agent/external"
	"skerry/pkg/agent/payload"
	"skerry/pkg/agent/runtime"
	"skerry/pkg/atomicfile"
	"skerry/pkg/datadir"
	"skerry/pkg/lifecycle"
)

const (
	// grace is how long containers have between SIGTERM and SIGKILL.
	grace      = 15 * time.Second
	bundles    = datadir.ContainerdState + "/io.containerd.runtime.v2.task/k8s.io"
	runcState  = "/run/containerd/runc/k8s.io"
	kubeletDir = "/var/lib/kubelet"
)

// EndPods ends every container, gracefully if it will, and unmounts what pods had mounted.
func EndPods(ctx context.Context, dir datadir.Dir) error {
	if socket := runtime.PublishedSockets().Runtime; socket != datadir.ContainerdSocket {
		if err := external.EndPods(ctx, socket, grace); err != nil {
			return err
		}
		return unmountAll()
	}
	if _, err := os.Stat(datadir.ContainerdState); err != nil {
		return nil
	}
	return errors.Join(EndContainers(ctx, dir), unmountAll())
}

// EndContainers ends the containers of skerry's own containerd without its help. Their volumes stay
// mounted, for a kubelet that still runs.
func EndContainers(ctx context.Context, dir datadir.Dir) error {
	runc := func(args ...string) error {
		cmd := exec.CommandContext(ctx, filepath.Join(payload.BinDir(dir), "runc"), append([]string{"--root", runcState}, args...)...)
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("runc %s: %w: %s", args[0], err, bytes.TrimSpace(output))
		}
		return nil
	}
	containers, _ := os.ReadDir(bundles)
	var signalled []string
	for _, container := range containers {
		// A sandbox goes last: it may hold the process namespace of the others.
		if id := container.Name(); !isSandbox(id) && runc("kill", id, "TERM") == nil {
			pid, _ := os.ReadFile(filepath.Join(bundles, id, "init.pid"))
			signalled = append(signalled, string(pid))
		}
	}
	patience, cancel := context.WithTimeout(ctx, grace)
	defer cancel()
	_ = lifecycle.Poll(patience, 50*time.Millisecond, func() bool {
		return !slices.ContainsFunc(signalled, func(pid string) bool { return commandLine(pid) != nil })
	})
	var errs []error
	for _, container := range containers {
		errs = append(errs, runc("delete", "--force", container.Name()))
		_ = os.Remove(shimSocket(container.Name()))
	}
	killShims()
	return errors.Join(append(errs, unmount(datadir.RunDir))...)
}

// shimSocket is in a directory that every containerd on the host shares.
func shimSocket(id string) string {
	return fmt.Sprintf("/run/containerd/s/%x", sha256.Sum256([]byte(filepath.Join(datadir.ContainerdSocket, "k8s.io", id))))
}

func isSandbox(id string) bool {
	spec, _ := atomicfile.ReadJSON[struct{ Annotations map[string]string }](filepath.Join(bundles, id, "config.json"))
	return spec.Annotations["io.kubernetes.cri.container-type"] == "sandbox"
}

// commandLine returns nil for a process that has ended.
func commandLine(pid string) []string {
	content, _ := os.ReadFile(filepath.Join("/proc", pid, "cmdline"))
	if pid == "" || len(content) == 0 {
		return nil
	}
	return strings.Split(string(content), "\x00")
}

// killShims knows ours from Docker's by the containerd that they answer to.
func killShims() {
	processes, _ := os.ReadDir("/proc")
	for _, process := range processes {
		pid, err := strconv.Atoi(process.Name())
		if err != nil {
			continue
		}
		if args := commandLine(process.Name()); slices.Contains(args, datadir.ContainerdSocket) && strings.HasPrefix(filepath.Base(args[0]), "containerd-shim") {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	}
}

func unmountAll() error { return unmount(datadir.RunDir, kubeletDir+"/pods", kubeletDir+"/plugins") }

// unmount takes away the pods' network namespaces, and what is mounted below dirs.
func unmount(dirs ...string) error {
	mounts, err := mountinfo.GetMounts(nil)
	errs := []error{err}
	for _, mount := range slices.Backward(mounts) {
		point := mount.Mountpoint
		namespace := strings.HasPrefix(point, "/run/netns/cni-")
		under := func(dir string) bool { return point != dir && datadir.Within(dir, point) }
		if !namespace && !slices.ContainsFunc(dirs, under) {
			continue
		}
		// EINVAL: it went with its peer, as a shared mount does.
		if err := syscall.Unmount(point, syscall.MNT_DETACH); err != nil && !errors.Is(err, syscall.EINVAL) && !errors.Is(err, syscall.ENOENT) {
			errs = append(errs, fmt.Errorf("unmount %s: %w", point, err))
		} else if namespace {
			_ = os.Remove(point)
		}
	}
	return errors.Join(errs...)
}

// removeCgroups leaves one that still holds a process.
func removeCgroups(ctx context.Context) {
	if _, err := os.Stat("/run/systemd/system"); err == nil {
		_ = exec.CommandContext(ctx, "systemctl", "stop", "kubepods.slice").Run()
	}
	var remove func(dir string)
	remove = func(dir string) {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if entry.IsDir() {
				remove(filepath.Join(dir, entry.Name()))
			}
		}
		_ = syscall.Rmdir(dir)
	}
	v1, _ := filepath.Glob("/sys/fs/cgroup/*/kubepods")
	for _, dir := range append(v1, "/sys/fs/cgroup/kubepods") {
		remove(dir)
	}
}
