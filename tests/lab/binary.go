package lab

import (
	"fmt"
	"os"
)

// UseBinary replaces the host's skerry with another file, until the host reboots. What runs already
// goes on running.
func (h *Host) UseBinary(t T, path string) {
	t.Helper()
	_, err := h.Exec("mount", "--bind", path, "/usr/local/bin/skerry")
	must(t, err)
}

// Runs reports whether the process is a run of the file at path.
func (p *Process) Runs(t T, path string) bool {
	t.Helper()
	running, err := os.Stat(fmt.Sprintf("/proc/%d/exe", p.PID()))
	must(t, err)
	file, err := os.Stat(path)
	must(t, err)
	return os.SameFile(running, file)
}
