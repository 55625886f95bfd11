package lab

import (
	"bytes"
	"fmt"
	"os"
	"strings"

	"skerry/tests/lab/netns"
	"skerry/tests/lab/probe"
)

// Inside is a running probe pod, entered without the API: it works while no server does.
type Inside struct {
	// Client sends test traffic from the pod's network.
	probe.Client
	Net *netns.Namespace
	// PID is the real machine's id of the pod's program.
	PID int

	lab *Lab
}

// Enter waits until the probe pod with this name runs on the host, and enters it.
func (h *Host) Enter(t T, pod string) Inside {
	t.Helper()
	var found int
	Eventually(t, fmt.Sprintf("pod %s to run on %s", pod, h.Name), func() error {
		for pid, line := range h.Processes() {
			environment, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid)) // It may have ended.
			if strings.Contains(line, "probe serve") && bytes.Contains(environment, []byte("POD_NAME="+pod+"\x00")) {
				found = pid
			}
		}
		return Expect(found != 0, "it has no process")
	})
	ns := netns.Of(t, found)
	return Inside{Client: probe.Client{Dial: ns.DialContext}, Net: ns, PID: found, lab: h.lab}
}
