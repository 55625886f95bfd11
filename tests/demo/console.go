package main

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// upFD is the pipe on which the detached demo tells its parent that the cluster is up.
const upFD = 3

var endingSignals = []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP}

// console is a lab.T for a terminal. It cleans up on a failure and on a signal.
type console struct {
	// ending is taken by whoever ends the program, and never released.
	ending   sync.Mutex
	failed   atomic.Bool
	mu       sync.Mutex
	cleanups []func()
}

func newConsole(detached bool) *console {
	if detached {
		unix.CloseOnExec(upFD)
	}
	c := &console{}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, endingSignals...)
	go func() { c.exit(128 + int((<-signals).(syscall.Signal))) }()
	return c
}

func (c *console) Helper()      {}
func (c *console) Name() string { return "demo" }
func (c *console) Failed() bool { return c.failed.Load() }

func (c *console) Logf(format string, args ...any) {
	if c.Failed() {
		fmt.Fprintf(os.Stderr, format+"\n", args...)
	}
}

func (c *console) Cleanup(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cleanups = append(c.cleanups, f)
}

// Fatalf says nothing once the program is ending: the demo is bound to fail when its hosts go.
func (c *console) Fatalf(format string, args ...any) {
	c.ending.Lock()
	c.failed.Store(true)
	c.Logf("The demo failed: "+format, args...)
	c.cleanUpAndExit(1)
}

func (c *console) exit(status int) {
	c.ending.Lock()
	c.cleanUpAndExit(status)
}

func (c *console) cleanUpAndExit(status int) {
	c.mu.Lock()
	cleanups := slices.Clone(c.cleanups)
	c.mu.Unlock()
	for _, cleanup := range slices.Backward(cleanups) {
		cleanup()
	}
	os.Exit(status)
}

// linger lets go of the terminal, and holds the lab until a signal comes.
func (c *console) linger() {
	null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	if err != nil {
		c.Fatalf("%v", err)
	}
	for _, fd := range []int{unix.Stdout, unix.Stderr} {
		if err := unix.Dup2(int(null.Fd()), fd); err != nil {
			c.Fatalf("%v", err)
		}
	}
	if _, err := unix.Write(upFD, []byte{1}); err != nil {
		c.exit(1)
	}
	select {}
}

// detach runs the demo in a process that outlives this one, and returns an exit status as soon as
// the cluster is up or that process has ended.
func detach(sites bool) int {
	cmd := exec.Command("/proc/self/exe", "-detached", fmt.Sprint("-sites=", sites))
	cmd.Args[0], cmd.Stdout, cmd.Stderr = os.Args[0], os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, endingSignals...)
	up, childEnd, err := os.Pipe()
	if err == nil {
		cmd.ExtraFiles = []*os.File{childEnd}
		err = cmd.Start()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	_ = childEnd.Close()                              // Only the child writes to it.
	go func() { _ = cmd.Process.Signal(<-signals) }() // It may have ended.
	if _, err := up.Read(make([]byte, 1)); err == nil {
		return 0
	}
	_ = cmd.Wait() // ProcessState has the result.
	return cmd.ProcessState.ExitCode()
}
