// Package machine makes a set of namespaces look like a machine of its own, and clears up after a
// lab. It runs in the lab's helper processes; tests use package lab.
package machine

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"strings"

	"golang.org/x/sys/unix"
)

// Spec describes a machine.
type Spec struct {
	Name string
	// Disk is the directory that holds what survives a reboot.
	Disk string
	// Cgroups exist already, and become the machine's root groups.
	Cgroups Cgroups
	// Programs maps names in /usr/local/bin to the files that appear there.
	Programs map[string]string
}

// The kubelet and kube-proxy write these settings, which no namespace confines.
var kernelWideSettings = []string{
	"/proc/sys/vm/overcommit_memory",
	"/proc/sys/vm/panic_on_oom",
	"/proc/sys/kernel/panic",
	"/proc/sys/kernel/panic_on_oops",
	"/proc/sys/kernel/keys/root_maxkeys",
	"/proc/sys/kernel/keys/root_maxbytes",
	"/sys/module/nf_conntrack/parameters/hashsize",
}

// Home is root's home directory in a machine.
const Home = "/var/lib/home"

// ProcessCgroups are the groups in which the machine's processes start.
func (s Spec) ProcessCgroups() Cgroups {
	if s.Cgroups.Unified() {
		return s.Cgroups.Child("system")
	}
	return s.Cgroups
}

// Init is process 1 of a machine, and must run on the main thread in new PID, mount and UTS
// namespaces. It writes a byte to ready once the machine is set up, and returns when power ends: the kernel
// then kills every process in the machine and drops its mounts.
func Init(spec Spec, power io.Reader, ready io.Writer) error {
	if os.Getpid() != 1 {
		return errors.New("not in a PID namespace of its own")
	}
	// With SIGCHLD ignored, the kernel reaps the orphans that process 1 inherits.
	signal.Ignore(unix.SIGCHLD, unix.SIGINT, unix.SIGTERM, unix.SIGHUP)
	for _, step := range []func() error{
		func() error { return mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "") },
		spec.enterCgroups,
		spec.mountKernel,
		spec.mountDisk,
		spec.mountStandIns,
		func() error { return unix.Sethostname([]byte(spec.Name)) },
		func() error { return mount("", "/", "", unix.MS_REC|unix.MS_SHARED, "") },
		func() error { _, err := ready.Write([]byte{'\n'}); return err },
	} {
		if err := step(); err != nil {
			return err
		}
	}
	_, err := io.Copy(io.Discard, power)
	return err
}

func (s Spec) enterCgroups() error {
	if err := s.Cgroups.join(); err != nil {
		return err
	}
	if err := unix.Unshare(unix.CLONE_NEWCGROUP); err != nil {
		return fmt.Errorf("making a cgroup namespace: %w", err)
	}
	if !s.Cgroups.Unified() {
		return nil
	}
	// The root must be empty before it can hand controllers to the kubelet's groups.
	if err := os.Mkdir(s.ProcessCgroups()[0].Dir, 0o755); err != nil {
		return err
	}
	if err := s.ProcessCgroups().join(); err != nil {
		return err
	}
	return delegate(s.Cgroups[0].Dir)
}

// mountKernel mounts /proc and /sys anew, to show this machine's processes and links.
func (s Spec) mountKernel() error {
	// The old mounts would stay in mountinfo, where the kubelet looks for cgroups.
	_ = unix.Unmount("/sys", unix.MNT_DETACH) // A container may have it locked, or not at all.
	return errors.Join(
		mount("proc", "/proc", "proc", 0, ""),
		mount("sysfs", "/sys", "sysfs", 0, ""),
		s.Cgroups.mount())
}

func (s Spec) mountDisk() error {
	_, err := os.Stat(s.Disk + "/etc")
	firstBoot := errors.Is(err, fs.ErrNotExist)
	// Programs are opened first: the mounts below may hide them.
	programs := map[string]*os.File{}
	for name, path := range s.Programs {
		if programs[name], err = os.Open(path); err != nil {
			return err
		}
	}
	for _, dir := range []string{"/etc", "/opt", "/usr"} {
		if err := s.overlay(dir); err != nil {
			return err
		}
	}
	for _, dir := range []string{"/var/lib", "/var/log"} {
		if err := errors.Join(os.MkdirAll(s.Disk+dir, 0o755), bind(s.Disk+dir, dir)); err != nil {
			return err
		}
	}
	if err := mount("tmpfs", "/run", "tmpfs", 0, "mode=755"); err != nil {
		return err
	}
	if firstBoot {
		if err := s.install(); err != nil {
			return err
		}
	}
	for name, file := range programs {
		target := "/usr/local/bin/" + name
		if err := os.RemoveAll(target); err != nil {
			return err
		}
		if err := errors.Join(os.WriteFile(target, nil, 0o755), bind(fmt.Sprintf("/proc/self/fd/%d", file.Fd()), target), file.Close()); err != nil {
			return err
		}
	}
	return nil
}

// overlay makes dir writable without changing the real one.
func (s Spec) overlay(dir string) error {
	upper, work := s.Disk+dir, s.Disk+"/.work"+dir
	if err := errors.Join(os.MkdirAll(upper, 0o755), os.MkdirAll(work, 0o755)); err != nil {
		return err
	}
	return mount("overlay", dir, "overlay", 0, fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s", dir, upper, work))
}

// install gives a new machine its identity, and hides what the real one knows.
func (s Spec) install() error {
	id, err := os.ReadFile("/proc/sys/kernel/random/uuid")
	errs := []error{err, os.MkdirAll(Home, 0o700), os.MkdirAll("/usr/local/bin", 0o755)}
	for _, dir := range []string{"/etc/skerry", "/etc/rancher", "/etc/cni", "/etc/containerd"} {
		errs = append(errs, os.RemoveAll(dir))
	}
	for path, content := range map[string]string{
		"/etc/hostname":    s.Name + "\n",
		"/etc/hosts":       "127.0.0.1 localhost\n::1 localhost\n127.0.1.1 " + s.Name + "\n",
		"/etc/machine-id":  strings.ReplaceAll(string(id), "-", ""),
		"/etc/resolv.conf": "",
	} {
		// Any of these may be a link.
		errs = append(errs, os.RemoveAll(path), os.WriteFile(path, []byte(content), 0o644))
	}
	return errors.Join(errs...)
}

func (s Spec) mountStandIns() error {
	for _, setting := range kernelWideSettings {
		standIn := s.Disk + "/.settings" + setting
		err := copyFile(setting, standIn)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err := errors.Join(err, bind(standIn, setting)); err != nil {
			return err
		}
	}
	return nil
}

func bind(source, target string) error { return mount(source, target, "", unix.MS_BIND, "") }

func mount(source, target, kind string, flags uintptr, options string) error {
	if err := unix.Mount(source, target, kind, flags, options); err != nil {
		return fmt.Errorf("mounting %s on %s: %w", source, target, err)
	}
	return nil
}
