// Package bounded puts a limit on the waits that have none of their own, so that a test fails with a
// reason and never hangs.
package bounded

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"time"
)

// T is the part of testing.TB that this package needs.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
}

// Limit is that of an ordinary wait. $SKERRY_LAB_WAIT sets another, for a slow machine.
func Limit() time.Duration {
	if limit, err := time.ParseDuration(os.Getenv("SKERRY_LAB_WAIT")); err == nil {
		return limit
	}
	return 2 * time.Minute
}

// Receive returns the channel's next value, or the zero value once it is closed.
func Receive[V any](t T, what string, from <-chan V) (value V) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(Limit()):
		t.Fatalf("waited %v for %s", Limit(), what)
	}
	return value
}

// Wait is Do for a function such as a WaitGroup's Wait.
func Wait(t T, what string, wait func()) {
	t.Helper()
	if err := Do(func() error { wait(); return nil }); err != nil {
		t.Fatalf("waiting for %s: %v", what, err)
	}
}

// Do returns f's error, or gives up on it and leaves it running.
func Do(f func() error) error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	select {
	case err := <-done:
		return err
	case <-time.After(Limit()):
		return fmt.Errorf("gave up after %v: %w", Limit(), os.ErrDeadlineExceeded)
	}
}

// Finish waits for a command that has started, and kills it if it takes too long.
func Finish(cmd *exec.Cmd) error {
	overdue := time.AfterFunc(Limit(), func() { _ = cmd.Process.Kill() }) // It may have just ended.
	err := cmd.Wait()
	if !overdue.Stop() {
		return fmt.Errorf("killed after %v: %w", Limit(), os.ErrDeadlineExceeded)
	}
	return err
}

// Output is a command's CombinedOutput. It does not wait for children that keep the output open.
func Output(cmd *exec.Cmd) ([]byte, error) {
	var out bytes.Buffer
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &out, &out, 5*time.Second
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	err := Finish(cmd)
	return out.Bytes(), err
}

// Accept returns the listener's next connection.
func Accept(t T, listener net.Listener) net.Conn {
	t.Helper()
	var conn net.Conn
	if err := Do(func() (err error) { conn, err = listener.Accept(); return err }); err != nil {
		t.Fatalf("waiting for a connection to %s: %v", listener.Addr(), err)
	}
	return conn
}

// Conn gives a connection one deadline for all that is done with it from now on.
func Conn(conn net.Conn) net.Conn {
	_ = conn.SetDeadline(time.Now().Add(Limit()))
	return conn
}
