// Package lab builds hosts, LANs, routers, NATs and VPNs out of namespaces, and runs the built
// skerry on them. It needs root.
//
//	l := lab.New(t)
//	home := l.LAN(t, "192.168.1.0/24", "fd00:1::/64")
//	cluster := lab.StartServer(t, l.Host(t, "server", home), lab.Options{})
//	agent := cluster.Join(t, l.Host(t, "agent", home), lab.Options{})
//	cluster.WaitReady(t)
//	web := cluster.Namespace(t).Pod(t, "web", agent)
//	answer := lab.Reach(t, cluster.Server, "tcp", web.Addrs.At(lab.Port))
//
// A call that takes a T fails that test; the others return errors, to be used with Eventually.
// Whatever ends the test's process, the lab leaves only the logs of a failure, in dist/lab-logs.
package lab

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"skerry/tests/lab/bounded"
	"skerry/tests/lab/machine"
)

// T is the part of testing.TB that the lab needs.
type T interface {
	Helper()
	Name() string
	Logf(format string, args ...any)
	Fatalf(format string, args ...any)
	Failed() bool
	Cleanup(func())
}

// Lab is a set of hosts and the networks between them, cut off from every real network.
type Lab struct {
	site    machine.Site
	sweeper *helper

	mu       sync.Mutex
	hosts    []*Host
	clusters []*Cluster
	closers  []func()
	links    int
	logsKept map[string]bool
}

// New makes a lab that lasts until the end of the test, and keeps its logs if the test fails.
func New(t T) *Lab {
	t.Helper()
	l := Open(t)
	t.Cleanup(func() {
		if err := l.Close(); err != nil {
			t.Fatalf("removing the lab: %v", err)
		}
	})
	l.KeepLogsOnFailure(t)
	return l
}

// Open makes a lab that outlasts the test, for several to share. Each calls KeepLogsOnFailure.
func Open(t T) *Lab {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Fatalf("the lab needs root to make namespaces and cgroups: run it through `make test` or `make demo`")
	}
	must(t, buildPrograms())
	base, err := machine.BaseCgroups()
	must(t, err)
	// Not /tmp, which may be too small, and not /var/lib, which hosts cannot see.
	dir, err := os.MkdirTemp("/var/tmp", "skerry-lab-")
	must(t, err)
	l := &Lab{logsKept: map[string]bool{}}
	l.site = machine.Site{Dir: dir, Cgroups: base.Child(filepath.Base(dir)), Logs: logDir(t.Name() + "-interrupted")}
	l.sweeper, err = newHelper("sweep", dir, l.site)
	must(t, err)
	must(t, l.sweeper.Start())
	must(t, l.site.Cgroups.Create())
	return l
}

// Close ends every host and removes all that the lab made.
func (l *Lab) Close() error {
	_, _ = io.WriteString(l.sweeper.lifeline, "done") // If the sweeper is gone, end says so.
	l.mu.Lock()
	closers := l.closers
	l.closers = nil
	l.mu.Unlock()
	for _, closer := range slices.Backward(closers) {
		closer()
	}
	return l.sweeper.end()
}

func (l *Lab) onClose(closer func()) { l.update(func() { l.closers = append(l.closers, closer) }) }

func (l *Lab) update(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
}

// helper is a run of the machine program. It ends when its lifeline closes, as that does when
// this process dies.
type helper struct {
	*exec.Cmd
	lifeline io.WriteCloser
	errors   bytes.Buffer
}

func newHelper(job, name string, description any) (*helper, error) {
	encoded, err := json.Marshal(description)
	if err != nil {
		return nil, err
	}
	h := &helper{Cmd: exec.Command(programPath("machine"), job, name)}
	h.Dir, h.Env, h.Stderr = "/", []string{"DESCRIPTION=" + string(encoded)}, &h.errors
	// In a session of its own, Ctrl-C does not reach it.
	h.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	h.lifeline, err = h.StdinPipe()
	return h, err
}

func (h *helper) end() error {
	_ = h.lifeline.Close() // It may be closed already.
	return commandError(h.Args[1:], bounded.Finish(h.Cmd), h.errors.String())
}

func must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}
