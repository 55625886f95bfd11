// Package payload holds the small programs that run once per pod or inside one: runc, the shim,
// the CNI plugins, pause and CoreDNS. They are built apart, because every run of the big binary
// is slow and costs memory.
package payload

import (
	"context"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"skerry/pkg/atomicfile"
	"skerry/pkg/datadir"
	"skerry/pkg/health"
	"skerry/pkg/lifecycle"
)

const checkInterval = 5 * time.Second

//go:embed embedded
var embedded embed.FS

var (
	cniPlugins = []string{"bandwidth", "bridge", "host-local", "loopback", "portmap", "skerry-gate"}
	// versionDir matches a version's directory, and one whose unpacking was cut short.
	versionDir = regexp.MustCompile(`^[0-9a-f]{16}(\.partial)?$`)
)

// BinDir is where the current programs are. The path is the same in every version, because shims
// that outlive an upgrade go on looking there for runc.
func BinDir(dir datadir.Dir) string { return dir.Payload("current") }

// CNIDir holds links to the CNI plugins, and keeps those that a user adds.
func CNIDir(dir datadir.Dir) string { return dir.Payload("cni") }

// Keep unpacks this binary's programs in dir, calls ready, and repairs any that changes until ctx ends.
func Keep(ctx context.Context, dir datadir.Dir, log *slog.Logger, problems *health.Tracker, ready func()) error {
	programs := slices.DeleteFunc(programsIn(embedded), func(p program) bool { return p.name() == string(BGP) })
	if err := unpack(programs, dir, log); err != nil {
		return err
	}
	verified := stampsOf(programs, dir)
	ready()
	for lifecycle.Sleep(ctx, checkInterval) {
		// Taken first, so that a change during the repair is not mistaken for part of it.
		stamps := stampsOf(programs, dir)
		if slices.Equal(stamps, verified) {
			continue
		}
		problem, failed := health.As(unpack(programs, dir, log))
		if problems.SetIf("programs", failed, problem); !failed {
			verified = stamps
		}
	}
	return nil
}

// stamp changes when a file does. That of a missing file is zero.
type stamp struct {
	size, modified int64
	mode           fs.FileMode
}

func stampsOf(programs []program, dir datadir.Dir) []stamp {
	stamps := make([]stamp, len(programs))
	for i, p := range programs {
		path := filepath.Join(BinDir(dir), p.name())
		if slices.Contains(cniPlugins, p.name()) {
			path = filepath.Join(CNIDir(dir), p.name())
		}
		if info, err := os.Stat(path); err == nil {
			stamps[i] = stamp{info.Size(), info.ModTime().UnixNano(), info.Mode()}
		}
	}
	return stamps
}

// unpack makes the programs the current ones in dir, and removes older ones. It verifies those that
// are there already, and logs each that it has to write again.
func unpack(programs []program, dir datadir.Dir, log *slog.Logger) error {
	if len(programs) == 0 {
		return health.New("no-payload", "this binary was built without its programs").Fix("build it with `make build`")
	}
	version := versionOf(programs)
	var err error
	if info, statErr := os.Stat(dir.Payload(version)); statErr == nil && info.IsDir() {
		err = forEach(programs, func(p program) error { return p.repair(dir.Payload(version, p.name()), log) })
	} else {
		err = unpackAll(programs, dir.Payload(version))
	}
	if err == nil {
		err = linkAll(version, dir)
	}
	if err != nil {
		return health.New("payload-unwritable", "cannot unpack skerry's programs: %v", err).
			Fix("check that %s has 200 MB free", dir)
	}
	if err := unix.Access(filepath.Join(BinDir(dir), programs[0].name()), unix.X_OK); err != nil {
		return health.New("payload-noexec", "cannot run the programs in %s: %v", dir.Payload(), err).
			Fix("mount its file system without noexec, or choose another --data-dir")
	}
	entries, err := os.ReadDir(dir.Payload())
	for _, entry := range entries {
		if entry.Name() != version && isVersion(dir.Payload(entry.Name())) {
			err = errors.Join(err, os.RemoveAll(dir.Payload(entry.Name())))
		}
	}
	return err
}

// isVersion goes by more than the name: the data directory may be a disk with a data/ of the user's.
func isVersion(path string) bool {
	return versionDir.MatchString(filepath.Base(path)) &&
		(atomicfile.Occupied(filepath.Join(path, "skerry-gate")) || strings.HasSuffix(path, ".partial"))
}

func versionOf(programs []program) string {
	var files []string
	for _, p := range programs {
		files = append(files, p.id)
	}
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(strings.Join(files, "\n"))))
}

// unpackAll gives the directory its name last, so that a power cut leaves all of it or none.
func unpackAll(programs []program, target string) error {
	partial := target + ".partial"
	if err := errors.Join(os.RemoveAll(target), os.RemoveAll(partial), os.MkdirAll(partial, 0o755)); err != nil {
		return err
	}
	bundles := map[string][]program{}
	for _, p := range programs {
		bundles[p.bundle] = append(bundles[p.bundle], p)
	}
	err := forEach(slices.Collect(maps.Values(bundles)), func(bundle []program) error {
		return writeAll(bundle, func(p program) string { return filepath.Join(partial, p.name()) })
	})
	if err := errors.Join(err, atomicfile.SyncDir(partial)); err != nil {
		return err
	}
	return os.Rename(partial, target)
}

func forEach[T any](items []T, do func(T) error) error {
	var group errgroup.Group
	group.SetLimit(2)
	for _, item := range items {
		group.Go(func() error { return do(item) })
	}
	return group.Wait()
}

func linkAll(version string, dir datadir.Dir) error {
	// A copy of the data directory that followed links has a directory here.
	if info, err := os.Lstat(BinDir(dir)); err == nil && info.IsDir() {
		if err := os.RemoveAll(BinDir(dir)); err != nil {
			return err
		}
	}
	err := atomicfile.Symlink(version, BinDir(dir))
	for _, plugin := range cniPlugins {
		err = errors.Join(err, atomicfile.Symlink(filepath.Join(BinDir(dir), plugin), filepath.Join(CNIDir(dir), plugin)))
	}
	return errors.Join(err, atomicfile.SyncDir(dir.Payload()))
}
