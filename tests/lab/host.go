package lab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"skerry/tests/lab/bounded"
	"skerry/tests/lab/machine"
	"skerry/tests/lab/netns"
	"skerry/tests/lab/probe"
)

// Host is a machine of its own: network, name, processes, cgroup root, /run, /var/lib and /var/log.
// Its /etc, /opt and /usr start as the real ones, and changes to them stay in the host. The rest,
// /tmp included, is the real machine's. `skerry` and `probe` are on its PATH.
type Host struct {
	// Client sends test traffic from the host: Ask, Get, Download, Echo.
	probe.Client
	Name string
	// NICs are eth0, eth1 and so on.
	NICs []*NIC

	lab     *Lab
	boot    atomic.Pointer[boot]
	started atomic.Int32
}

// boot is what a host loses with its power.
type boot struct {
	spec machine.Spec
	net  *netns.Namespace
	init *helper
	over atomic.Bool
}

// Host makes a host with a link to each LAN. Its default route and its resolver are the first
// LAN's address 1, whether or not a Router is there.
func (l *Lab) Host(t T, name string, lans ...*LAN) *Host {
	t.Helper()
	h := &Host{Name: name, lab: l}
	h.Dial = h.DialContext
	must(t, os.Mkdir(h.disk(), 0o755))
	must(t, h.cgroups().Create())
	l.update(func() { l.hosts = append(l.hosts, h) })
	l.onClose(func() { _ = h.halt() }) // The sweeper tries again, and reports what is left.
	h.PowerOn(t)
	for _, lan := range lans {
		h.Connect(t, lan)
	}
	if len(lans) > 0 {
		h.WriteFile(t, "/etc/resolv.conf", fmt.Sprintf("nameserver %s\n", lans[0].Gateway()[0]))
	}
	return h
}

func (h *Host) disk() string             { return filepath.Join(h.lab.site.Dir, h.Name) }
func (h *Host) cgroups() machine.Cgroups { return h.lab.site.Cgroups.Child("host-" + h.Name) }

// PowerOn boots a host that is off, with its disk and its links to LANs as they were.
func (h *Host) PowerOn(t T) {
	t.Helper()
	b := &boot{spec: machine.Spec{Name: h.Name, Disk: h.disk(), Cgroups: h.cgroups().Child("root"), Programs: hostPrograms()}}
	must(t, b.spec.Cgroups.Create())
	var err error
	b.net, err = netns.Create()
	must(t, err)
	b.init, err = newHelper("init", h.Name, b.spec)
	must(t, err)
	b.init.SysProcAttr.Cloneflags = unix.CLONE_NEWPID | unix.CLONE_NEWNS | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC
	ready, err := b.init.StdoutPipe()
	must(t, err)
	must(t, b.net.Do(b.init.Start))
	if bounded.Do(func() error { _, err := ready.Read(make([]byte, 1)); return err }) != nil {
		b.net.Close()
		t.Fatalf("booting %s: %v", h.Name, b.init.end())
	}
	h.boot.Store(b)
	for _, nic := range h.NICs {
		nic.Create(t)
	}
}

// PowerOff cuts the power: the host falls silent, and loses its processes, /run and all network state.
func (h *Host) PowerOff(t T) {
	t.Helper()
	for _, nic := range h.NICs {
		nic.Delete(t)
	}
	must(t, h.halt())
}

// Reboot is PowerOff and PowerOn. It starts no program again.
func (h *Host) Reboot(t T) {
	t.Helper()
	h.PowerOff(t)
	h.PowerOn(t)
}

func (h *Host) halt() error {
	b := h.boot.Load()
	if b == nil || b.over.Swap(true) {
		return nil
	}
	defer b.net.Close()
	_ = b.init.lifeline.Close() // Remove kills it in any case.
	err := b.spec.Cgroups.Remove()
	_ = b.init.end() // Remove may have killed it first.
	return err
}

func (h *Host) running() (*boot, error) {
	if b := h.boot.Load(); b != nil && !b.over.Load() {
		return b, nil
	}
	return nil, errors.New(h.Name + " is powered off")
}

// Net is the network namespace of a host that is on, to listen or run Go code in.
func (h *Host) Net() *netns.Namespace { return h.boot.Load().net }

// InitPID is the real machine's id of the host's process 1: `nsenter -a -t PID` enters the host.
func (h *Host) InitPID() int { return h.boot.Load().init.Process.Pid }

// DialContext connects from the host to an IP address and port.
func (h *Host) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	b, err := h.running()
	if err != nil {
		return nil, err
	}
	return b.net.DialContext(ctx, network, address)
}

// Addrs are the addresses of eth0.
func (h *Host) Addrs() Addrs { return h.NICs[0].Addrs }

// IP is the first address of eth0.
func (h *Host) IP() netip.Addr { return h.Addrs()[0] }

// WriteFile writes a file in the host, and the directories above it.
func (h *Host) WriteFile(t T, path, content string) {
	t.Helper()
	_, err := h.ExecInput(content, "sh", "-ec", `mkdir -p "${1%/*}/"; cat >"$1"`, "sh", path)
	must(t, err)
}

// ReadFile returns a file of the host.
func (h *Host) ReadFile(t T, path string) string {
	t.Helper()
	content, err := h.Exec("cat", path)
	must(t, err)
	return content
}

// RemoveMemoryCgroup makes the host one whose kernel was booted without the memory controller.
func (h *Host) RemoveMemoryCgroup(t T) {
	t.Helper()
	if !h.cgroups().Unified() {
		h.Run(t, "umount /sys/fs/cgroup/memory; rmdir /sys/fs/cgroup/memory")
		return
	}
	for _, group := range []machine.Cgroups{h.cgroups().Child("root"), h.cgroups()} {
		must(t, os.WriteFile(group[0].Dir+"/cgroup.subtree_control", []byte("-memory"), 0))
	}
}

// Processes maps the real machine's id of each process in the host, pods' too, to its command line.
func (h *Host) Processes() map[int]string {
	processes := map[int]string{}
	for _, pid := range h.cgroups().PIDs() {
		if line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)); len(line) > 0 { // It may have ended.
			processes[pid] = strings.TrimSpace(strings.ReplaceAll(string(line), "\x00", " "))
		}
	}
	return processes
}

// PID waits until exactly one process in the host has text in its command line, and returns the
// real machine's id of it.
func (h *Host) PID(t T, text string) int {
	t.Helper()
	var found []int
	Eventually(t, fmt.Sprintf("one process %q on %s", text, h.Name), func() error {
		found = nil
		for pid, line := range h.Processes() {
			if strings.Contains(line, text) {
				found = append(found, pid)
			}
		}
		return Expect(len(found) == 1, "there are %d", len(found))
	})
	return found[0]
}
