package lab

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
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

// LimitMemory gives the host so many MiB and no swap, for its processes, its pods and the page cache, until it reboots.
// The host sees the limit. It gets a copy of skerry of its own, since a page counts only for the first who reads it.
func (h *Host) LimitMemory(t T, mib int) {
	t.Helper()
	limit := fmt.Append(nil, mib<<20)
	if dir := h.memoryGroup(t); h.cgroups().Unified() {
		must(t, os.WriteFile(dir+"/memory.max", limit, 0))
		_ = os.WriteFile(dir+"/memory.swap.max", []byte("0"), 0) // A kernel may have no swap at all.
	} else {
		must(t, errors.Join(os.WriteFile(dir+"/memory.limit_in_bytes", limit, 0), os.WriteFile(dir+"/memory.swappiness", []byte("0"), 0)))
	}
	_, err := h.Exec("install", "-D", Binary(), "/opt/own/skerry")
	must(t, err)
	h.UseBinary(t, "/opt/own/skerry")
}

func (h *Host) memoryGroup(t T) string {
	t.Helper()
	for _, group := range h.cgroups().Child("root") {
		if h.cgroups().Unified() || group.Controllers == "memory" {
			return group.Dir
		}
	}
	t.Fatalf("no cgroup of %s has the memory controller", h.Name)
	return ""
}

// Paging is what a lack of memory has done to a host since it booted.
type Paging struct {
	// Kills counts the processes that the kernel has ended, and RereadMiB the pages that it dropped and had to read again.
	Kills, RereadMiB float64
}

var (
	oomKills = regexp.MustCompile(`(?m)^oom_kill (\d+)`)
	// The first is cgroup v2's.
	refaults, totalRefaults = regexp.MustCompile(`(?m)^workingset_refault_file (\d+)`), regexp.MustCompile(`total_workingset_refault_file (\d+)`)
)

// Paging counts the host's pods too.
func (h *Host) Paging(t T) (p Paging) {
	t.Helper()
	dir := h.memoryGroup(t)
	stat, err := os.ReadFile(dir + "/memory.stat")
	must(t, err)
	p.RereadMiB = max(numberIn(stat, refaults), numberIn(stat, totalRefaults)) * float64(os.Getpagesize()) / (1 << 20)
	if events, err := os.ReadFile(dir + "/memory.events"); err == nil {
		p.Kills = numberIn(events, oomKills)
		return p
	}
	// cgroup v1 counts a kill only in the victim's own group.
	must(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		text, _ := os.ReadFile(path + "/memory.oom_control") // Only directories have it.
		p.Kills += numberIn(text, oomKills)
		return nil
	}))
	return p
}
