// Package memory says how much of it this machine has.
package memory

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"syscall"
)

// Bytes is an amount of memory.
type Bytes int64

// MiB is 1,048,576 bytes.
const MiB Bytes = 1 << 20

// Machine is what there is for skerry, its pods and the system together.
type Machine struct {
	// Installed is what the kernel counts. Usable is less in a container with a limit.
	Installed, Usable Bytes
	// Available is what the kernel could free of Installed just now.
	Available Bytes
}

// Read looks at this machine.
func Read() Machine {
	var info syscall.Sysinfo_t
	_ = syscall.Sysinfo(&info) // It fails only for a bad argument.
	return read(Bytes(info.Totalram)*Bytes(info.Unit), os.DirFS("/"))
}

func read(installed Bytes, root fs.FS) Machine {
	// A container may be shown less, and the kubelet goes by that.
	info, _ := fs.ReadFile(root, "proc/meminfo") // Without it, the kernel's own count holds.
	counted := map[string]Bytes{}
	for line := range strings.Lines(string(info)) {
		var name string
		var kib Bytes
		if _, err := fmt.Sscan(line, &name, &kib); err == nil {
			counted[name] = kib << 10
		}
	}
	installed = cmp.Or(counted["MemTotal:"], installed)
	m := Machine{installed, installed, counted["MemAvailable:"]}
	// The root of the cgroups that are in sight holds the pods too.
	for _, file := range []string{"sys/fs/cgroup/memory.max", "sys/fs/cgroup/memory/memory.limit_in_bytes"} {
		text, _ := fs.ReadFile(root, file) // A host has at most one of them.
		if limit, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil {
			m.Usable = min(m.Usable, Bytes(limit))
		}
	}
	return m
}
