package install

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/moby/sys/mountinfo"

	"skerry/pkg/datadir"
)

// Uninstaller removes skerry's files from a host on which nothing of it runs any more.
type Uninstaller struct {
	Record Record
	Dir    datadir.Dir
	// Volumes removes the data directory's storage folder too.
	Volumes bool
	DryRun  bool
	Out     io.Writer
}

// Run removes the service and the files. It says what it removes and what it keeps.
func (u Uninstaller) Run(ctx context.Context) error {
	mounts, err := mountinfo.GetMounts(nil)
	if err != nil {
		return err
	}
	var mountPoints []string
	for _, mount := range mounts {
		mountPoints = append(mountPoints, mount.Mountpoint)
	}
	_, noService := os.Stat(u.Record.ServiceFile)
	if noService == nil && !u.DryRun {
		_ = u.Record.Init.do(ctx, disable) // It fails for a service that was never enabled.
	}
	trees, ifEmpty := u.paths()
	var errs []error
	for _, path := range trees {
		if _, err := os.Lstat(path); err != nil {
			continue
		}
		if u.DryRun {
			u.say("would remove %s", path)
			continue
		}
		u.say("removing %s", path)
		// The mount table has no links in its paths.
		parent, err := filepath.EvalSymlinks(filepath.Dir(path))
		if err == nil {
			err = u.remove(filepath.Join(parent, filepath.Base(path)), mountPoints)
		}
		errs = append(errs, err)
	}
	if !u.DryRun {
		for _, path := range ifEmpty {
			_ = syscall.Rmdir(path)
		}
		if noService == nil {
			errs = append(errs, u.Record.Init.do(ctx, reload))
		}
	}
	return errors.Join(errs...)
}

// paths names only skerry's own folders of the data directory, which may be shared, such as /srv.
func (u Uninstaller) paths() (trees, ifEmpty []string) {
	// Another Kubernetes uses the same places, so they go only if skerry's kubelet ran here.
	if _, err := os.Stat(u.Dir.Agent("etc", "kubelet.conf")); err == nil {
		trees = append(trees, "/var/lib/kubelet", "/var/log/pods", "/var/log/containers")
		// Podman keeps its own results beside ours.
		results, _ := filepath.Glob("/var/lib/cni/results/cbr0-*")
		trees, ifEmpty = append(trees, results...), append(ifEmpty, "/var/lib/cni/results", "/var/lib/cni")
		const plugins = "/usr/libexec/kubernetes"
		ifEmpty = append(ifEmpty, plugins+"/kubelet-plugins/volume/exec", plugins+"/kubelet-plugins/volume", plugins+"/kubelet-plugins", plugins)
	}
	if _, err := os.Stat(u.Dir.Format()); err == nil {
		trees = append(trees, u.Dir.Server(), u.Dir.Agent(), u.Dir.Payload(), u.Dir.Logs())
		if _, err := os.Stat(u.Dir.Storage()); u.Volumes {
			trees = append(trees, u.Dir.Storage())
		} else if err == nil {
			u.say("keeping the volumes in %s; --volumes removes them", u.Dir.Storage())
		}
		trees, ifEmpty = append(trees, u.Dir.Format()), append(ifEmpty, string(u.Dir))
	}
	if r := u.Record; r.Binary != "" {
		for _, link := range r.Links {
			if target, _ := os.Readlink(link); target == "skerry" {
				trees = append(trees, link)
			}
		}
		trees, ifEmpty = append(trees, r.ServiceFile, openRCLog, r.dropIn(), r.previousBinary(), r.Binary), append(ifEmpty, filepath.Dir(r.dropIn()))
	}
	return append(trees, datadir.RunDir, etcDir), ifEmpty
}

// remove never follows a link or enters a mount.
func (u Uninstaller) remove(path string, mountPoints []string) error {
	if slices.Contains(mountPoints, path) {
		u.say("keeping %s, which is a mount", path)
		return nil
	}
	if !slices.ContainsFunc(mountPoints, func(point string) bool { return datadir.Within(path, point) }) {
		return os.RemoveAll(path)
	}
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		err = errors.Join(err, u.remove(filepath.Join(path, entry.Name()), mountPoints))
	}
	return err
}

func (u Uninstaller) say(format string, args ...any) { _, _ = fmt.Fprintf(u.Out, format+"\n", args...) }
