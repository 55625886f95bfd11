package lab

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// Memory is in MiB. A page that several processes map is divided among them.
type Memory struct {
	// Anonymous cannot be given back without swap. PSS adds the programs' own files.
	Anonymous, PSS float64
}

var (
	anonymousKB = regexp.MustCompile(`(?m)^Pss_Anon: +(\d+) kB`)
	pssKB       = regexp.MustCompile(`(?m)^Pss: +(\d+) kB`)
	// The first is cgroup v2's.
	usageMicros, usageNanos = regexp.MustCompile(`usage_usec (\d+)`), regexp.MustCompile(`(\d+)`)
)

func numberIn(text []byte, pattern *regexp.Regexp) (number float64) {
	if match := pattern.FindSubmatch(text); match != nil {
		number, _ = strconv.ParseFloat(string(match[1]), 64) // The patterns match only digits.
	}
	return number
}

// Memory sums the host's processes whose command lines match pattern. The empty one matches all.
func (h *Host) Memory(pattern string) (total Memory) {
	wanted := regexp.MustCompile(pattern)
	for pid, line := range h.Processes() {
		if pid == h.InitPID() || !wanted.MatchString(line) {
			continue
		}
		rollup, _ := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid)) // It may have ended.
		total.Anonymous += numberIn(rollup, anonymousKB) / 1024
		total.PSS += numberIn(rollup, pssKB) / 1024
	}
	return total
}

// CPUTime is what all the host's processes have used, those that have ended too.
func (h *Host) CPUTime(t T) time.Duration {
	t.Helper()
	for _, group := range h.cgroups() {
		if text, err := os.ReadFile(filepath.Join(group.Dir, "cpuacct.usage")); err == nil {
			return time.Duration(numberIn(text, usageNanos))
		}
		if text, err := os.ReadFile(filepath.Join(group.Dir, "cpu.stat")); err == nil && usageMicros.Match(text) {
			return time.Duration(numberIn(text, usageMicros)) * time.Microsecond
		}
	}
	t.Fatalf("no cgroup of %s counts processor time", h.Name)
	return 0
}

var writtenBytes = regexp.MustCompile(`(?m)^write_bytes: (\d+)`)

// WrittenKiB is what the host's processes, and the children that they have waited for, have sent to disks.
func (h *Host) WrittenKiB() (total float64) {
	for pid := range h.Processes() {
		text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/io", pid)) // It may have ended.
		total += numberIn(text, writtenBytes) / 1024
	}
	return total
}

// OwnCPUTime is what the one process whose command line has text has used, without its children.
func (h *Host) OwnCPUTime(t T, text string) time.Duration {
	t.Helper()
	var used unix.Timespec
	const schedClock = 2 // CPUCLOCK_SCHED, as in clock_getcpuclockid(3)
	if err := unix.ClockGettime(int32(^h.PID(t, text)<<3|schedClock), &used); err != nil {
		t.Fatalf("%v", err)
	}
	return time.Duration(used.Nano())
}
