package netns

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"skerry/tests/lab/bounded"
)

// isolatedVariable tells a re-run test binary which test it was started for.
const isolatedVariable = "SKERRY_ISOLATED_TEST"

// Isolated runs body in a new process whose every thread is in a fresh network namespace, with a
// /sys to match and an empty /run. That suits code that starts goroutines or programs. body gets
// that namespace, to join it to others with Veth.
//
// The process runs the calling test again from its start, so call Isolated first and only once.
func Isolated(t *testing.T, body func(t *testing.T, ns *Namespace)) {
	t.Helper()
	if os.Getenv(isolatedVariable) == t.Name() {
		body(t, configure(t))
		return
	}
	var pattern []string
	for part := range strings.SplitSeq(t.Name(), "/") {
		pattern = append(pattern, "^"+regexp.QuoteMeta(part)+"$")
	}
	cmd := exec.Command("/proc/self/exe", "-test.v", "-test.run="+strings.Join(pattern, "/"))
	cmd.Args[0] = os.Args[0]
	// The child times out first, so that its goroutines are the ones shown.
	limit := 2 * bounded.Limit()
	if deadline, ok := t.Deadline(); ok {
		limit = min(limit, time.Until(deadline)*9/10)
	}
	cmd.Args = append(cmd.Args, "-test.timeout="+limit.String())
	cmd.Env = append(os.Environ(), isolatedVariable+"="+t.Name())
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Unshareflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS,
		Pdeathsig:    syscall.SIGKILL,
	}
	cmd.WaitDelay = time.Second
	out, err := cmd.CombinedOutput()
	switch {
	case errors.Is(err, os.ErrPermission):
		t.Fatalf("making a network namespace (this needs root): %v", err)
	case err != nil:
		t.Fatalf("in its own namespace: %v\n%s", err, out)
	case bytes.Contains(out, []byte("--- SKIP: "+t.Name()+" ")):
		t.Skipf("in its own namespace:\n%s", out)
	case !bytes.Contains(out, []byte("--- PASS: "+t.Name()+" ")):
		t.Fatalf("the test did not run in its own namespace:\n%s", out)
	default:
		t.Logf("in its own namespace:\n%s", out)
	}
}

func configure(t *testing.T) *Namespace {
	t.Helper()
	file, err := os.Open(threadNamespace)
	if err != nil {
		t.Fatal(err)
	}
	ns := &Namespace{file: file}
	t.Cleanup(ns.Close)
	if err := errors.Join(
		prepare(),
		unix.Mount("sysfs", "/sys", "sysfs", 0, ""),
		unix.Mount("tmpfs", "/run", "tmpfs", 0, "mode=755"),
	); err != nil {
		t.Fatal(err)
	}
	return ns
}
