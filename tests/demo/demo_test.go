package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"skerry/tests/lab"
	"skerry/tests/lab/bounded"
)

// With DEMO_FOR set to a test's process id, the test binary is the demo, and ends with that test.
func TestMain(m *testing.M) {
	if test, err := strconv.Atoi(os.Getenv("DEMO_FOR")); err == nil {
		go func() {
			for syscall.Kill(test, 0) == nil {
				time.Sleep(time.Second)
			}
			os.Exit(1)
		}()
		main()
	}
	os.Exit(m.Run())
}

func demo(t *testing.T, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), 3*bounded.Limit())
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, os.Args[0], args...)
	cmd.WaitDelay = 5 * time.Second
	cmd.Env = append(os.Environ(), fmt.Sprint("DEMO_FOR=", os.Getpid()), "SUDO_UID=")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return cmd
}

// traces lists the helper processes of the demo with the given id, and its lab's directory.
func traces(t *testing.T, pid string) []string {
	t.Helper()
	out, err := bounded.Output(exec.Command("ps", "-ww", "-o", "pid=,args=", "--ppid", pid))
	dir := regexp.MustCompile(`sweep (\S+)`).FindSubmatch(out)
	if err != nil || dir == nil {
		t.Fatalf("the demo has no lab: %v\n%s", err, out)
	}
	paths := []string{string(dir[1])}
	for line := range strings.Lines(string(out)) {
		paths = append(paths, filepath.Join("/proc", strings.Fields(line)[0], "exe"))
	}
	return paths
}

func gone(paths []string) error {
	for _, path := range paths {
		if _, err := os.Stat(path); err == nil {
			return fmt.Errorf("%s is still there", path)
		}
	}
	return nil
}

func TestDemoShowsEachClientsAddressAndCanBeKept(t *testing.T) {
	t.Parallel()
	out, err := demo(t, "-keep").CombinedOutput()
	end := regexp.MustCompile(`(?m)^  kill (\d+)$`).FindStringSubmatch(string(out))
	if err != nil || end == nil {
		t.Fatalf("%v\n%s", err, out)
	}
	t.Logf("%s", out)
	kill := func() {
		if out, err := bounded.Output(exec.Command("sh", "-c", end[0])); err != nil {
			t.Errorf("%s: %v\n%s", end[0], err, out)
		}
	}
	left := traces(t, end[1])
	defer lab.Eventually(t, "the demo to be removed", func() error { return gone(left) })
	defer kill()

	for _, row := range []string{
		`on the LAN +192.168.1.12 .* 192.168.1.12\n`,
		`on the VPN +100.64.0.2 .* 100.64.0.2\n`,
		`the node itself +192.168.1.11 .* 192.168.1.11\n`,
	} {
		if !regexp.MustCompile(row).Match(out) {
			t.Errorf("no row matches %q", row)
		}
	}
	kubectl := regexp.MustCompile(`nsenter .*`).Find(out)
	pods, err := bounded.Output(exec.Command("sh", "-c", string(kubectl)))
	if err != nil || !strings.Contains(string(pods), "web") {
		t.Errorf("%s: %v\n%s", kubectl, err, pods)
	}
}

func TestDemoRemovesEverythingOnCtrlC(t *testing.T) {
	t.Parallel()
	cmd := demo(t)
	out, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	cmd.Stderr = os.Stderr
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	var left []string
	for lines := bufio.NewScanner(out); lines.Scan(); {
		if strings.Contains(lines.Text(), "Starting skerry agent") {
			left = traces(t, fmt.Sprint(cmd.Process.Pid))
			if err := syscall.Kill(-cmd.Process.Pid, syscall.SIGINT); err != nil {
				t.Error(err)
			}
		}
	}
	_ = cmd.Wait() // ProcessState has the result.
	if status := cmd.ProcessState.ExitCode(); status != 130 {
		t.Errorf("the demo ended with status %d, want 130", status)
	}
	if err := gone(left); err != nil {
		t.Error(err)
	}
}

func TestDemoShowsAHomeThatBootsWithItsLineDown(t *testing.T) {
	t.Parallel()
	out, err := demo(t, "-sites").CombinedOutput()
	shown := `visitor, .* sees 203\.0\.113\.11\n(?s:.*)Cutting.*\n.*laptop.* sees 192\.168\.1\.11\n.*line back\n.*visitor`
	if err != nil || !regexp.MustCompile(shown).Match(out) {
		t.Errorf("%v\n%s", err, out)
	}
}
