// Package payload holds the small programs that run once per pod or inside one: runc, the shim,
// the CNI plugins, pause and CoreDNS. They are built apart, because every run of the big binary
// is slow and costs memory.
package payload

import (
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"

	"skerry/pkg/atomicfile"
	"skerry/pkg/datadir"
	"skerry/pkg/health"
)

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

// Unpack makes this binary's programs the current ones in dir, and removes older ones.
func Unpack(dir datadir.Dir) error {
	files, _ := fs.Glob(embedded, "embedded/*.zst")
	if len(files) == 0 {
		return health.New("no-payload", "this binary was built without its programs").Fix("build it with `make build`")
	}
	version := fmt.Sprintf("%.8x", sha256.Sum256([]byte(strings.Join(files, "\n"))))
	if _, err := os.Stat(dir.Payload(version)); err != nil {
		if err := unpackAll(files, dir.Payload(version)); err != nil {
			return health.New("payload-unwritable", "cannot unpack skerry's programs: %v", err).
				Fix("check that %s has 200 MB free", dir)
		}
	}
	err := atomicfile.Symlink(version, BinDir(dir))
	for _, plugin := range cniPlugins {
		err = errors.Join(err, atomicfile.Symlink(filepath.Join(BinDir(dir), plugin), filepath.Join(CNIDir(dir), plugin)))
	}
	if err != nil {
		return err
	}
	entries, err := os.ReadDir(dir.Payload())
	for _, entry := range entries {
		if entry.Name() != version && versionDir.MatchString(entry.Name()) {
			err = errors.Join(err, os.RemoveAll(dir.Payload(entry.Name())))
		}
	}
	return err
}

func unpackAll(files []string, target string) error {
	partial := target + ".partial"
	if err := os.MkdirAll(partial, 0o755); err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(2)
	for _, file := range files {
		program, _, _ := strings.Cut(path.Base(file), ".")
		group.Go(func() error { return unpackOne(file, filepath.Join(partial, program)) })
	}
	if err := errors.Join(group.Wait(), atomicfile.SyncDir(partial)); err != nil {
		return err
	}
	return os.Rename(partial, target)
}

func unpackOne(file, target string) error {
	compressed, err := embedded.Open(file)
	if err != nil {
		return err
	}
	defer func() { _ = compressed.Close() }()
	program, err := zstd.NewReader(compressed, zstd.WithDecoderConcurrency(1))
	if err != nil {
		return err
	}
	defer program.Close()
	out, err := os.OpenFile(target, os.O_CREATE|os.O_WRONLY|os.O_TRUNC, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, program)
	return errors.Join(err, out.Sync(), out.Close())
}
