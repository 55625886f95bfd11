package machine

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const cgroupMount = "/sys/fs/cgroup"

// Cgroup is a directory in one hierarchy.
type Cgroup struct {
	// Controllers names a cgroup v1 hierarchy as /proc/self/cgroup does. It is empty on cgroup v2.
	Controllers string
	Dir         string
}

// Cgroups is one group in every hierarchy: many on cgroup v1, one on v2.
type Cgroups []Cgroup

// BaseCgroups is where a lab's groups go: on v1 the caller's own, so that its limits hold, and on
// v2 the root, because a group there cannot have both processes and children with controllers.
func BaseCgroups() (Cgroups, error) {
	var mount unix.Statfs_t
	if err := unix.Statfs(cgroupMount, &mount); err != nil {
		return nil, fmt.Errorf("%s: %w", cgroupMount, err)
	}
	if mount.Type == unix.CGROUP2_SUPER_MAGIC {
		return Cgroups{{Dir: cgroupMount}}, nil
	}
	memberships, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	var groups Cgroups
	for _, line := range strings.Split(string(memberships), "\n") {
		fields := strings.SplitN(line, ":", 3)
		if len(fields) < 3 || fields[1] == "" {
			continue
		}
		group := Cgroup{Controllers: fields[1]}
		group.Dir = filepath.Join(group.mountPoint(), fields[2])
		if _, err := os.Stat(group.Dir); err == nil {
			groups = append(groups, group)
		}
	}
	return groups, nil
}

func (c Cgroup) unified() bool { return c.Controllers == "" }

func (c Cgroup) mountPoint() string {
	return filepath.Join(cgroupMount, strings.TrimPrefix(c.Controllers, "name="))
}

// Child names a group below these.
func (groups Cgroups) Child(name string) Cgroups {
	children := slices.Clone(groups)
	for i := range children {
		children[i].Dir = filepath.Join(children[i].Dir, name)
	}
	return children
}

// Create makes the groups, with all the controllers of their parents.
func (groups Cgroups) Create() error {
	for _, group := range groups {
		parent := filepath.Dir(group.Dir)
		err := os.Mkdir(group.Dir, 0o755)
		switch {
		case err != nil:
		case group.unified():
			err = delegate(parent)
		case strings.Contains(group.Controllers, "cpuset"):
			err = errors.Join(
				copyFile(parent+"/cpuset.cpus", group.Dir+"/cpuset.cpus"),
				copyFile(parent+"/cpuset.mems", group.Dir+"/cpuset.mems"))
		}
		if err != nil {
			return fmt.Errorf("making a cgroup: %w", err)
		}
	}
	return nil
}

func delegate(dir string) error {
	available, err := os.ReadFile(dir + "/cgroup.controllers")
	if err != nil {
		return err
	}
	for _, controller := range strings.Fields(string(available)) {
		if err := os.WriteFile(dir+"/cgroup.subtree_control", []byte("+"+controller), 0); err != nil {
			return err
		}
	}
	return nil
}

// ProcsFiles lists the files that a process writes 0 to in order to join the groups.
func (groups Cgroups) ProcsFiles() []string {
	var files []string
	for _, group := range groups {
		files = append(files, group.Dir+"/cgroup.procs")
	}
	return files
}

func (groups Cgroups) join() error {
	for _, file := range groups.ProcsFiles() {
		if err := os.WriteFile(file, []byte("0"), 0); err != nil {
			return err
		}
	}
	return nil
}

// PIDs lists the processes in the groups and below them.
func (groups Cgroups) PIDs() []int {
	var pids []int
	for _, dir := range groups.dirs() {
		procs, _ := os.ReadFile(dir + "/cgroup.procs") // The group may have gone.
		for _, field := range strings.Fields(string(procs)) {
			if pid, err := strconv.Atoi(field); err == nil && pid > 0 {
				pids = append(pids, pid)
			}
		}
	}
	slices.Sort(pids)
	return slices.Compact(pids)
}

// dirs lists the groups and all below them, children first.
func (groups Cgroups) dirs() []string {
	var dirs []string
	note := func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			dirs = append(dirs, path)
		}
		return nil
	}
	for _, group := range groups {
		_ = filepath.WalkDir(group.Dir, note) // note never fails.
	}
	slices.Reverse(dirs)
	return dirs
}

// Remove kills what runs in the groups and below them, and removes them.
func (groups Cgroups) Remove() error {
	return retry(func() error {
		for _, pid := range groups.PIDs() {
			_ = unix.Kill(pid, unix.SIGKILL) // It may have ended.
		}
		var errs []error
		for _, dir := range groups.dirs() {
			if err := os.Remove(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
				errs = append(errs, err)
				// On cgroup v1 a frozen process does not die until it is thawed.
				_ = os.WriteFile(dir+"/freezer.state", []byte("THAWED"), 0) // Only one hierarchy has it.
			}
		}
		return errors.Join(errs...)
	})
}

// mount shows the hierarchies, from the root of the caller's cgroup namespace, in the usual place.
func (groups Cgroups) mount() error {
	if groups.Unified() {
		return mount("cgroup2", cgroupMount, "cgroup2", 0, "")
	}
	if err := mount("tmpfs", cgroupMount, "tmpfs", 0, "mode=755"); err != nil {
		return err
	}
	for _, group := range groups {
		options := group.Controllers
		if strings.HasPrefix(options, "name=") {
			options = "none," + options
		}
		if err := os.Mkdir(group.mountPoint(), 0o755); err != nil {
			return err
		}
		if err := mount("cgroup", group.mountPoint(), "cgroup", 0, options); err != nil {
			return err
		}
	}
	return nil
}

// Unified reports whether these are groups of cgroup v2.
func (groups Cgroups) Unified() bool { return len(groups) == 1 && groups[0].unified() }
