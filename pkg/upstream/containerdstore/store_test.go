package containerdstore

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/core/metadata"
	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/containerd/containerd/v2/pkg/archive"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/containerd/v2/plugins/content/local"
	"github.com/containerd/containerd/v2/plugins/snapshots/overlay"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	bolt "go.etcd.io/bbolt"
	"google.golang.org/protobuf/types/known/anypb"

	"skerry/pkg/logging"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// rig is a store that containerd's own code wrote, with a container and four images: "builtin",
// "first" and "second" from one archive, and "pulled".
type rig struct {
	Store
	// files holds paths by names such as "meta.db", "pulled config" and "pulled program".
	files map[string]string
	log   bytes.Buffer
	ended bool
}

func programOf(image string) []byte { return bytes.Repeat([]byte(image), smallBlob/4) }

func (r *rig) open(t *testing.T, use func(context.Context, *metadata.DB)) {
	t.Helper()
	ctx := namespaces.WithNamespace(t.Context(), "k8s.io")
	blobs, err := local.NewStore(r.contentDir())
	must(t, errors.Join(err, os.MkdirAll(filepath.Dir(r.metaFile()), 0o700)))
	snapshotter, err := overlay.NewSnapshotter(r.snapshotters()[0].root)
	must(t, err)
	file, err := bolt.Open(r.metaFile(), 0o600, &bolt.Options{NoFreelistSync: true, NoSync: true, Timeout: lockTimeout})
	must(t, err)
	db := metadata.NewDB(file, blobs, map[string]snapshots.Snapshotter{overlayfs: snapshotter})
	must(t, db.Init(ctx))
	use(ctx, db)
	must(t, errors.Join(snapshotter.Close(), file.Close()))
}

func newRig(t *testing.T) *rig {
	r := &rig{Store: Store{Root: t.TempDir(), Builtin: map[string]Builtin{}}}
	r.Log = logging.New(&r.log, false)
	r.EndContainers = func() error { r.ended = true; return nil }
	r.files = map[string]string{"meta.db": r.metaFile(), "metadata.db": r.snapshotters()[0].file()}
	r.open(t, func(ctx context.Context, db *metadata.DB) {
		layer := r.addImage(ctx, t, db, "builtin", "builtin")
		r.Builtin["builtin"] = Builtin{
			Version: "1", Layer: func() (ocispec.Descriptor, error) { return layer, nil },
			RepairLayer: func(dir string, _ *slog.Logger) error {
				return os.WriteFile(filepath.Join(dir, "program"), programOf("builtin"), 0o755)
			},
		}
		r.addImage(ctx, t, db, "first", "archive.tar")
		r.addImage(ctx, t, db, "second", "archive.tar")
		r.addImage(ctx, t, db, "pulled", "")
		_, err := metadata.NewContainerStore(db).Create(ctx, containers.Container{
			ID: "container", Runtime: containers.RuntimeInfo{Name: "runc"}, Spec: &anypb.Any{TypeUrl: "spec"},
		})
		must(t, err)
	})
	return r
}

func (r *rig) addImage(ctx context.Context, t *testing.T, db *metadata.DB, name, source string) ocispec.Descriptor {
	add := func(role, mediaType string, blob []byte) ocispec.Descriptor {
		d := ocispec.Descriptor{MediaType: mediaType, Digest: digest.FromBytes(blob), Size: int64(len(blob))}
		must(t, content.WriteBlob(ctx, db.ContentStore(), name+role, bytes.NewReader(blob), d))
		r.files[name+" "+role] = r.blobFile(d.Digest)
		return d
	}
	var packed bytes.Buffer
	entries, program := tar.NewWriter(&packed), programOf(name)
	must(t, entries.WriteHeader(&tar.Header{
		Name: "program", Mode: 0o755, Size: int64(len(program)), Uid: os.Getuid(), Gid: os.Getgid(),
	}))
	_, err := entries.Write(program)
	must(t, errors.Join(err, entries.Close()))
	layer := add("layer", ocispec.MediaTypeImageLayer, packed.Bytes())
	config, err := json.Marshal(ocispec.Image{RootFS: ocispec.RootFS{DiffIDs: []digest.Digest{layer.Digest}}})
	must(t, err)
	manifest, err := json.Marshal(ocispec.Manifest{
		Config: add("config", ocispec.MediaTypeImageConfig, config), Layers: []ocispec.Descriptor{layer},
	})
	must(t, err)
	_, err = metadata.NewImageStore(db).Create(ctx, images.Image{
		Name: name, Target: add("manifest", ocispec.MediaTypeImageManifest, manifest),
		Labels: map[string]string{SourceLabel: source, VersionLabel: "1"},
	})
	must(t, err)
	mounts, err := db.Snapshotter(overlayfs).Prepare(ctx, name, "")
	must(t, err)
	_, err = archive.Apply(ctx, mounts[0].Source, &packed)
	must(t, errors.Join(err, db.Snapshotter(overlayfs).Commit(ctx, layer.Digest.String(), name)))
	r.files[name+" program"] = filepath.Join(mounts[0].Source, "program")
	return layer
}

// left lists what containerd finds. An image that is to be imported again has a question mark.
func (r *rig) left(t *testing.T) string {
	var found []string
	r.open(t, func(ctx context.Context, db *metadata.DB) {
		all, err := metadata.NewImageStore(db).List(ctx)
		must(t, err)
		for _, image := range all {
			found = append(found, image.Name+map[string]string{"": "?"}[image.Labels[VersionLabel]])
		}
		if _, err := metadata.NewContainerStore(db).Get(ctx, "container"); err == nil {
			found = append(found, "container")
		}
		must(t, db.Snapshotter(overlayfs).Walk(ctx, func(context.Context, snapshots.Info) error {
			found = append(found, "layers")
			return nil
		}))
		_, err = db.Snapshotter(overlayfs).Prepare(ctx, "new", "")
		must(t, err)
	})
	return strings.Join(slices.Compact(found), " ")
}

var harms = map[string]func(path string, content []byte) error{
	"empty":   func(path string, _ []byte) error { return os.Truncate(path, 0) },
	"cut":     func(path string, content []byte) error { return os.Truncate(path, int64(min(len(content)/2, 9000))) },
	"zeroed":  func(path string, content []byte) error { return os.WriteFile(path, make([]byte, len(content)), 0) },
	"missing": func(path string, _ []byte) error { return os.Remove(path) },
	"zeroed after its header": func(path string, content []byte) error {
		clear(content[2*os.Getpagesize():])
		return os.WriteFile(path, content, 0)
	},
}

func TestRepairGivesUpNoMoreThanItMust(t *testing.T) {
	const (
		shorter = "empty,cut,missing"
		every   = shorter + ",zeroed"
		all     = "builtin first pulled second container layers"
	)
	for _, test := range []struct{ files, harms, left, says string }{
		{"meta.db", every + ",zeroed after its header", "", "meta.db is damaged"},
		{"metadata.db", every + ",zeroed after its header", "builtin first pulled second", "metadata.db is damaged"},
		{"builtin program", every, all, ""},
		{"builtin layer", every, "first pulled second container layers", "imported again: builtin"},
		{"builtin config,builtin layer,builtin program", "zeroed", "first pulled second container layers", "builtin"},
		{"first layer", shorter, "builtin pulled second? container layers", "imported again: first"},
		{"pulled manifest", every, "builtin first second container layers", "pulled again: pulled"},
		{"pulled layer", shorter, all, ""},
		{"pulled program", shorter, all, "program is damaged"},
		{"pulled program,pulled layer", "cut", "builtin first second", "pulled again: pulled"},
		{"pulled program,pulled config", "cut", "builtin first second", "pulled again: pulled"},
		{"metadata.db,pulled layer", "zeroed", "builtin first second", "pulled again: pulled"},
	} {
		for harm := range strings.SplitSeq(test.harms, ",") {
			t.Run(test.files+" "+harm, func(t *testing.T) {
				t.Parallel()
				r := newRig(t)
				for name := range strings.SplitSeq(test.files, ",") {
					content, err := os.ReadFile(r.files[name])
					must(t, errors.Join(err, os.Chmod(r.files[name], 0o700), harms[harm](r.files[name], content)))
				}
				must(t, r.Repair(t.Context()))
				said := r.log.String()
				must(t, r.Repair(t.Context()))
				if !strings.Contains(said, test.says) || r.log.String() != said {
					t.Errorf("it logs %q, and after a second start %q", said, r.log.String())
				}
				if left := r.left(t); left != test.left || r.ended == strings.Contains(left, "container") {
					t.Errorf("left: %q, want %q; containers were ended: %v", left, test.left, r.ended)
				}
				for _, image := range []string{"builtin", "pulled"} {
					content, err := os.ReadFile(r.files[image+" program"])
					if !r.ended && !bytes.Equal(content, programOf(image)) {
						t.Errorf("the program of %s has %d bytes: %v", image, len(content), err)
					}
				}
			})
		}
	}
}

func TestASoundOrNewStoreIsLeftAlone(t *testing.T) {
	r := newRig(t)
	r.Running = true
	before, err := os.ReadFile(r.metaFile())
	must(t, errors.Join(err, r.Repair(t.Context())))
	after, err := os.ReadFile(r.metaFile())
	must(t, err)
	r.Root, r.Running = t.TempDir(), false
	must(t, r.Repair(t.Context()))
	if r.ended || r.log.Len() > 0 || !bytes.Equal(before, after) {
		t.Errorf("something was changed: %q", r.log.String())
	}
}

func TestNothingIsDroppedWhileContainersRun(t *testing.T) {
	r := newRig(t)
	stuck := errors.New("a container does not end")
	r.EndContainers = func() error { return stuck }
	must(t, os.Truncate(r.metaFile(), 0))
	err := r.Repair(t.Context())
	if _, statErr := os.Stat(r.files["pulled program"]); !errors.Is(err, stuck) || statErr != nil {
		t.Errorf("got %v and %v", err, statErr)
	}
	r.Root, r.Running = t.TempDir(), true
	if err := r.Repair(t.Context()); !errors.Is(err, stuck) {
		t.Errorf("with the whole store gone: %v", err)
	}
}

func TestADropInMayMoveTheStore(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(dir+"/config.toml", []byte("version = 4\nroot = '/a'\nimports = ['own.toml']"), 0o600))
	must(t, os.WriteFile(dir+"/own.toml",
		[]byte("root = '/b'\n[plugins.'io.containerd.snapshotter.v1.overlayfs']\nroot_path = '/c'"), 0o600))
	s, err := Locate(t.Context(), dir+"/config.toml")
	if err != nil || s.Root != "/b" || s.snapshotters()[0].file() != "/c/metadata.db" {
		t.Errorf("got %+v, %v", s, err)
	}
}
