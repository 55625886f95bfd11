package netns

import (
	"fmt"
	"os"
)

// Of returns the namespace that a process is in, and holds it until the end of the test.
func Of(t T, pid int) *Namespace {
	t.Helper()
	file, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", pid))
	if err != nil {
		t.Fatalf("%v", err)
	}
	ns := &Namespace{file: file}
	t.Cleanup(ns.Close)
	return ns
}
