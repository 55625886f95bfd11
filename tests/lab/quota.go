package lab

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// quotaPeriod is the kernel's default, in microseconds.
const quotaPeriod = 100_000

// LimitCPU gives all the host's processes together, pods' too, a share of one core. The host cannot
// see the limit, and keeps it across a reboot.
func (h *Host) LimitCPU(t T, share float64) {
	t.Helper()
	quota := fmt.Append(nil, int(share*quotaPeriod))
	for _, group := range h.cgroups() {
		if h.cgroups().Unified() {
			must(t, os.WriteFile(filepath.Join(group.Dir, "cpu.max"), quota, 0))
			return
		}
		if slices.Contains(strings.Split(group.Controllers, ","), "cpu") {
			must(t, os.WriteFile(filepath.Join(group.Dir, "cpu.cfs_quota_us"), quota, 0))
			return
		}
	}
	t.Fatalf("no cgroup of %s has the cpu controller", h.Name)
}
