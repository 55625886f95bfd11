// Package containerdstore verifies and repairs the files of a containerd that is not running.
// containerd trusts them all: it crashes over a database that is cut, and goes on using a blob or a
// layer that is.
package containerdstore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"

	srvconfig "github.com/containerd/containerd/v2/cmd/containerd/server/config"
	"github.com/google/uuid"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// The labels of an image that skerry has imported.
const (
	SourceLabel  = "skerry.io/source"
	VersionLabel = "skerry.io/source-version"
)

const (
	overlayfs = "overlayfs"
	native    = "native"
)

// Store is containerd's root directory.
type Store struct {
	Root string
	// SnapshotRoots holds, by name, the directory of each snapshotter that is elsewhere.
	SnapshotRoots map[string]string
	Log           *slog.Logger
	// Running says that there are containers, which a store without records has then lost.
	Running bool
	// EndContainers is called before the records of containers are dropped. One that went on
	// running would soon have a twin, on the same volumes.
	EndContainers func() error
	// Builtin holds the images that can be verified in full, by the value of SourceLabel.
	Builtin map[string]Builtin
}

// Builtin is an image of one layer, whose content its owner knows.
type Builtin struct {
	Version     string
	Layer       func() (ocispec.Descriptor, error)
	RepairLayer func(dir string, log *slog.Logger) error
}

// Locate returns the store that a configuration file and its imports lead to.
func Locate(ctx context.Context, configFile string) (Store, error) {
	var config srvconfig.Config
	if err := srvconfig.LoadConfig(ctx, configFile, &config); err != nil {
		return Store{}, err
	}
	s := Store{Root: config.Root, SnapshotRoots: map[string]string{}}
	for _, name := range []string{overlayfs, native} {
		if settings, ok := config.Plugins[snapshotterID(name)].(map[string]any); ok {
			if root, ok := settings["root_path"].(string); ok {
				s.SnapshotRoots[name] = root
			}
		}
	}
	return s, nil
}

func snapshotterID(name string) string { return "io.containerd.snapshotter.v1." + name }

func (s Store) metaFile() string {
	return filepath.Join(s.Root, "io.containerd.metadata.v1.bolt", "meta.db")
}

func (s Store) contentDir() string { return filepath.Join(s.Root, "io.containerd.content.v1.content") }

func (s Store) blobFile(d digest.Digest) string {
	return filepath.Join(s.contentDir(), "blobs", d.Algorithm().String(), d.Encoded())
}

// Repair leaves a store that containerd can use, and gives up as little as that takes. Its steps are
// in an order in which the next call finishes one that was cut short.
func (s Store) Repair(ctx context.Context) error {
	if err := s.repairUUID(); err != nil {
		return err
	}
	meta, err := s.readMeta()
	if damaged, ok := errors.AsType[damage](err); ok {
		return s.dropEverything(damaged)
	} else if err != nil {
		return err
	}
	images, err := s.readImages(meta)
	if err != nil {
		return err
	}
	layers, err := s.readLayers(meta)
	if err == nil {
		err = s.repairLayers(ctx, images, layers)
	}
	damaged, unpackAgain := errors.AsType[damage](err)
	if unpackAgain {
		layers, err = nil, s.dropLayers(damaged)
	}
	if err != nil {
		return err
	}
	// Most images may still work, so this does not keep containerd down.
	if err := s.dropBlobs(images, s.damagedBlobs(meta, images, layers, unpackAgain)); err != nil {
		s.Log.Warn(fmt.Sprintf("cannot remove the damaged images from %s: %v", s.Root, err))
	}
	return nil
}

// damage is an error that lies in a file's content, so that trying again cannot help.
type damage struct {
	file  string
	cause error
}

func (d damage) Error() string { return fmt.Sprintf("%s is damaged (%v)", d.file, d.cause) }

var errAbsent = errors.New("it is missing or empty")

// repairUUID removes an ID over which containerd would report that it is not ready.
func (s Store) repairUUID() error {
	file := filepath.Join(s.Root, "io.containerd.grpc.v1.introspection", "uuid")
	if content, err := os.ReadFile(file); err == nil && len(content) > 0 {
		if cause := uuid.Validate(string(content)); cause != nil {
			s.Log.Warn(damage{file, cause}.Error() + ", and is made again")
			return os.Remove(file)
		}
	}
	return nil
}

func (s Store) dropEverything(damaged damage) error {
	s.Log.Warn(damaged.Error() + ", so containerd starts afresh: every container starts again, the built-in " +
		"images and those in agent/images are imported again, and all others must be pulled again; volumes are kept")
	if err := s.EndContainers(); err != nil {
		return err
	}
	if err := s.removeSnapshots(); err != nil {
		return err
	}
	// containerd would take a blob that it finds for the right one, unread.
	for _, name := range []string{"ingest", "blobs"} {
		if err := os.RemoveAll(filepath.Join(s.contentDir(), name)); err != nil {
			return err
		}
	}
	return setAside(s.metaFile())
}

// dropLayers keeps the images: containerd unpacks each again when a container needs it.
func (s Store) dropLayers(damaged damage) error {
	s.Log.Warn(damaged.Error() + ", so every image is unpacked again and every container starts again; volumes are kept")
	if err := s.EndContainers(); err != nil {
		return err
	}
	// The containers go first. Without them, what is left is only a cache.
	if err := s.forgetContainers(); err != nil {
		return err
	}
	if err := s.removeSnapshots(); err != nil {
		return err
	}
	return s.forgetSnapshots()
}

func (s Store) removeSnapshots() error {
	for _, snapshotter := range s.snapshotters() {
		if err := setAside(snapshotter.file()); err != nil {
			return err
		}
		if err := os.RemoveAll(snapshotter.snapshots()); err != nil {
			return err
		}
	}
	return nil
}

// setAside keeps one earlier copy of a file, for whoever wants to know what happened.
func setAside(file string) error {
	if err := os.Rename(file, file+".damaged"); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func hasEntries(dir string) bool {
	entries, err := os.ReadDir(dir)
	return err == nil && len(entries) > 0
}

func list(names []string) string {
	slices.Sort(names)
	return strings.Join(slices.Compact(names), ", ")
}
