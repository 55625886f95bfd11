// Package preflight refuses a start that cannot work, before anything on the host is changed.
package preflight

import (
	"os"
	"slices"
	"strings"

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
	return checkTunables(cfg.Node.ProtectKernelDefaults)
}

func hasMemoryCgroup(root string) bool {
	if controllers, err := os.ReadFile(root + "/cgroup.controllers"); err == nil {
		return slices.Contains(strings.Fields(string(controllers)), "memory")
	}
	return atomicfile.Exists(root + "/memory/memory.limit_in_bytes")
}
