// Package netns gives tests throw-away network namespaces.
//
// A namespace has no name: only this process holds it, so it ends with the test however that ends.
// Tests that use this package need root, and are named TestKernel... so that `make test-unit` can
// leave them out.
package netns

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"skerry/tests/lab/bounded"
)

const threadNamespace = "/proc/thread-self/ns/net"

// T is the part of testing.TB that this package needs.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
}

// Namespace is a network namespace.
type Namespace struct {
	file *os.File
}

// New makes a namespace that lasts until the end of the test. Its loopback is up, and its IPv6
// addresses are usable at once, without duplicate address detection.
func New(t T) *Namespace {
	t.Helper()
	ns, err := Create()
	if err != nil {
		t.Fatalf("%v", err)
	}
	t.Cleanup(ns.Close)
	return ns
}

// Create is New for a caller that decides itself when to call Close.
func Create() (*Namespace, error) {
	ns := &Namespace{}
	err := onOwnThread(func() (err error) {
		if err = unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("making a network namespace (this needs root): %w", err)
		}
		if err = prepare(); err != nil {
			return err
		}
		ns.file, err = os.Open(threadNamespace)
		return err
	})
	return ns, err
}

// prepare undoes what a new namespace inherits from the machine, so that tests see the same
// settings everywhere.
func prepare() error {
	for _, key := range []string{
		"ipv4/ip_forward", "ipv4/conf/all/rp_filter", "ipv4/conf/default/rp_filter",
		"ipv6/conf/all/accept_dad", "ipv6/conf/default/accept_dad",
	} {
		if err := os.WriteFile("/proc/sys/net/"+key, []byte("0"), 0); err != nil {
			return err
		}
	}
	return netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}})
}

// Close lets go of the namespace. The kernel ends it when its last process and socket are gone.
func (ns *Namespace) Close() { _ = ns.file.Close() } // It holds no data.

// Fd is a descriptor of the namespace, as netlink.NsFd and nftables.WithNetNSFd take it.
func (ns *Namespace) Fd() int { return int(ns.file.Fd()) }

// Path names the namespace for programs such as nsenter and ip.
func (ns *Namespace) Path() string {
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), ns.Fd())
}

// Do runs f on a thread inside the namespace. Sockets that f opens stay in the namespace, but
// goroutines that it starts run outside: test such code with Isolated. f must not call t.Fatal.
func (ns *Namespace) Do(f func() error) error {
	return onOwnThread(func() error {
		if err := unix.Setns(ns.Fd(), unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("entering a network namespace: %w", err)
		}
		return f()
	})
}

// onOwnThread runs f, which may change its thread's namespace, and then changes it back. Letting
// the thread end instead would kill every child process that was started on it with a Pdeathsig.
func onOwnThread(f func() error) error {
	done := make(chan error, 1)
	go func() {
		err := errors.New("the function ended its goroutine")
		defer func() { done <- err }()
		runtime.LockOSThread()
		home, openErr := os.Open(threadNamespace)
		if openErr != nil {
			err = openErr
			return
		}
		defer func() { _ = home.Close() }() // It holds no data.
		err = f()
		if unix.Setns(int(home.Fd()), unix.CLONE_NEWNET) == nil {
			runtime.UnlockOSThread()
		}
	}()
	return <-done
}

// DialContext connects from inside the namespace. The address is an IP address and a port.
func (ns *Namespace) DialContext(ctx context.Context, network, address string) (conn net.Conn, err error) {
	// A name would be looked up on another goroutine, outside the namespace.
	if _, err := netip.ParseAddrPort(address); err != nil {
		return nil, fmt.Errorf("dialling %q in a namespace needs an IP address and a port: %w", address, err)
	}
	err = ns.Do(func() (err error) {
		conn, err = (&net.Dialer{Timeout: bounded.Limit()}).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Listen opens a stream listener inside the namespace until the end of the test.
func (ns *Namespace) Listen(t T, network, address string) (listener net.Listener) {
	t.Helper()
	if err := ns.Do(func() (err error) {
		listener, err = net.Listen(network, address)
		return err
	}); err != nil {
		t.Fatalf("%v", err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// ListenPacket opens a datagram socket inside the namespace until the end of the test.
func (ns *Namespace) ListenPacket(t T, network, address string) (conn net.PacketConn) {
	t.Helper()
	if err := ns.Do(func() (err error) {
		conn, err = net.ListenPacket(network, address)
		return err
	}); err != nil {
		t.Fatalf("%v", err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// Command prepares a program to run inside the namespace. It is killed if the test dies.
func (ns *Namespace) Command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command("nsenter", append([]string{"--net=" + ns.Path(), "--", name}, args...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// Run runs a shell script inside the namespace and returns its output. The script stops at its
// first failing command, and so does the test.
func (ns *Namespace) Run(t T, script string) string {
	t.Helper()
	out, err := bounded.Output(ns.Command("sh", "-ec", script))
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}
