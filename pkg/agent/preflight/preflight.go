// Package preflight refuses a start that cannot work, before anything on the host is changed.
package preflight

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"skerry/pkg/atomicfile"
	"skerry/pkg/config"
	"skerry/pkg/datadir"
	"skerry/pkg/health"
)

const cgroupRoot = "/sys/fs/cgroup"

// Check examines the process and the machine, and returns the lock on the data directory.
func Check(cfg config.Config) (*datadir.Lock, error) {
	if os.Geteuid() != 0 {
		return nil, health.New("not-root", "skerry %s must run as root, to make network devices and run containers", cfg.Role).
			Fix("run it with sudo")
	}
	if err := CheckHost(cfg); err != nil {
		return nil, err
	}
	return datadir.Inspect(datadir.Dir(cfg.DataDir))
}

// CheckHost examines the machine alone, and takes no lock.
func CheckHost(cfg config.Config) error {
	if cfg.Control.DisableAgent {
		return nil
	}
	if !hasMemoryCgroup(cgroupRoot) {
		return health.New("no-memory-cgroup", "the memory cgroup is not available under %s, and the kubelet needs it", cgroupRoot).
			Fix("add `cgroup_enable=memory cgroup_memory=1` to the kernel's command line " +
				"(on a Raspberry Pi, /boot/firmware/cmdline.txt) and reboot")
	}
	if err := checkExecutable(cfg.DataDir); err != nil {
		return err
	}
	return checkTunables(cfg.Node.ProtectKernelDefaults)
}

// checkExecutable looks at the file system that a data directory is on, or would be.
func checkExecutable(dataDir string) error {
	var stat unix.Statfs_t
	for dir := dataDir; unix.Statfs(dir, &stat) != nil && dir != filepath.Dir(dir); {
		dir = filepath.Dir(dir)
	}
	if stat.Flags&unix.ST_NOEXEC == 0 {
		return nil
	}
	return health.New(datadir.Unusable, "%s is on a file system that is mounted noexec, so no pod could start", dataDir).
		Fix("mount it with exec, or set data-dir to a directory on another")
}

// SELinuxSwitch holds 1 on a host that enforces SELinux.
const SELinuxSwitch = "/sys/fs/selinux/enforce"

// Unconfined warns that pods escape the SELinux of a host whose admin has not said that they may.
func Unconfined(runtime config.Runtime, enforceFile string) []health.Problem {
	mode, _ := os.ReadFile(enforceFile) // Most hosts have none.
	if runtime.Unconfined || runtime.Socket != "" || strings.TrimSpace(string(mode)) != "1" {
		return nil
	}
	return []health.Problem{health.New("selinux-unconfined", "this host enforces SELinux, and skerry's runtime does not confine pods with it").
		Fix("write selinux: false to accept that; or run a containerd with SELinux, and name it in container-runtime-endpoint")}
}

func hasMemoryCgroup(root string) bool {
	if controllers, err := os.ReadFile(root + "/cgroup.controllers"); err == nil {
		return slices.Contains(strings.Fields(string(controllers)), "memory")
	}
	return atomicfile.Exists(root + "/memory/memory.limit_in_bytes")
}
