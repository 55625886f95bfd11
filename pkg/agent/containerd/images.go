package containerd

import (
	"compress/bzip2"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"skerry/pkg/datadir"
	"skerry/pkg/health"
	"skerry/pkg/latest"
	"skerry/pkg/lifecycle"
	"skerry/pkg/payload"
	upstream "skerry/pkg/upstream/containerd"
)

const (
	scanInterval = 3 * time.Second
	// recheckInterval is how soon a failed import is tried again, and a deleted image comes back.
	recheckInterval = time.Minute
)

var builtinImages = []payload.Image{payload.Pause, payload.CoreDNS}

// source is where some images come from.
type source struct {
	version string
	// write gives the archive. It is nil for a list of images to pull.
	write func(io.Writer) error
}

// KeepImages holds the built-in images and those of the archives and lists in agent/images in containerd,
// pinned, until ctx ends. It calls ready after its first pass.
func KeepImages(ctx context.Context, spec Spec, problems *health.Tracker, ready func()) error {
	store, err := upstream.OpenImageStore(SocketsOf(spec.Runtime).Runtime, spec.Runtime.Snapshotter)
	if err != nil {
		return err
	}
	defer func() { _ = store.Close() }() // The node is stopping.
	if err := os.MkdirAll(spec.Dir.Agent(), 0o755); err != nil {
		return err
	}
	// What is there but is no directory, such as a link to an unmounted disk, is reported below.
	if err := os.Mkdir(spec.Dir.Agent("images"), 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	var lists latest.Value[map[string]string]
	go pullLists(ctx, SocketsOf(spec.Runtime).Runtime, store, &lists, problems)
	var done map[string]source
	var doneAt time.Time
	sameVersion := func(a, b source) bool { return a.version == b.version }
	for ; ctx.Err() == nil; lifecycle.Sleep(ctx, scanInterval) {
		wanted, unlisted := findSources(spec.Dir)
		if maps.EqualFunc(wanted, done, sameVersion) && time.Since(doneAt) < recheckInterval {
			continue
		}
		present, err := store.Sources(ctx)
		if err != nil {
			continue
		}
		failures := importImages(ctx, store, wanted, present)
		if unlisted == nil {
			failures = append(failures, unpinImages(ctx, store, wanted, present)...)
		} else {
			failures = append(failures, health.New("image-import", "cannot list the image archives: %v", unlisted).
				Fix("mount its disk, or correct or remove the path; until then every imported image stays"))
		}
		if ctx.Err() == nil {
			problems.Set("images", failures...)
			done, doneAt = wanted, time.Now()
			lists.Set(listsAmong(wanted))
			ready()
		}
	}
	return nil
}

func listsAmong(sources map[string]source) map[string]string {
	versions := map[string]string{}
	for path, found := range sources {
		if found.write == nil {
			versions[path] = found.version
		}
	}
	return versions
}

func importImages(
	ctx context.Context, store *upstream.ImageStore, wanted map[string]source, present map[string]string,
) (failures []health.Problem) {
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		if present[name] == wanted[name].version || wanted[name].write == nil {
			continue
		}
		archive, producer := io.Pipe()
		go func() { _ = producer.CloseWithError(wanted[name].write(producer)) }() // It always returns nil.
		if err := store.Import(ctx, name, wanted[name].version, archive); err != nil {
			failures = append(failures, health.New("image-import", "cannot import %s: %v", name, err).
				Fix("check that it is a whole archive from `docker save` or `ctr image export`, and that the disk has room"))
		}
		_ = archive.Close() // It always returns nil.
	}
	return failures
}

func unpinImages(
	ctx context.Context, store *upstream.ImageStore, wanted map[string]source, present map[string]string,
) (failures []health.Problem) {
	for _, name := range slices.Sorted(maps.Keys(present)) {
		if _, still := wanted[name]; still {
			continue
		}
		if err := store.Unpin(ctx, name, ""); err != nil {
			failures = append(failures, health.New("image-import", "cannot unpin the images of %s: %v", name, err).
				Fix("check that the disk has room; skerry goes on trying"))
		}
	}
	return failures
}

// findSources returns those that it could find, and an error if there may be more.
func findSources(dir datadir.Dir) (map[string]source, error) {
	sources := map[string]source{}
	for _, image := range builtinImages {
		sources[image.Name()] = source{version: image.Version(), write: func(w io.Writer) error { return image.WriteArchive(w, dir) }}
	}
	if _, err := os.Lstat(dir.Agent("images")); errors.Is(err, fs.ErrNotExist) {
		return sources, nil
	}
	var errs []error
	// The final slash follows a link to a directory elsewhere.
	err := filepath.WalkDir(dir.Agent("images")+"/", func(path string, _ fs.DirEntry, err error) error {
		if decompress := decompressorFor(path); err == nil && (decompress != nil || isList(path)) {
			var info fs.FileInfo
			if info, err = os.Stat(path); err == nil && info.Mode().IsRegular() {
				found := source{version: fmt.Sprintf("%d-%d", info.Size(), info.ModTime().UnixNano())}
				if decompress != nil {
					found.write = func(w io.Writer) error { return copyArchive(w, path, decompress) }
				}
				sources[path] = found
			}
		}
		errs = append(errs, err)
		return nil
	})
	return sources, errors.Join(append(errs, err)...)
}

type decompressor func(io.Reader) (io.ReadCloser, error)

// decompressorFor returns nil for a file that is not named like an image archive.
func decompressorFor(path string) decompressor {
	name := strings.ToLower(filepath.Base(path))
	named := func(suffixes ...string) bool {
		return !strings.HasPrefix(name, ".") && slices.ContainsFunc(suffixes, func(s string) bool { return strings.HasSuffix(name, s) })
	}
	switch {
	case named(".tar"):
		return func(r io.Reader) (io.ReadCloser, error) { return io.NopCloser(r), nil }
	case named(".tar.gz", ".tgz"):
		return func(r io.Reader) (io.ReadCloser, error) { return gzip.NewReader(r) }
	case named(".tar.bz2", ".tbz"):
		return func(r io.Reader) (io.ReadCloser, error) { return io.NopCloser(bzip2.NewReader(r)), nil }
	case named(".tar.lz4"):
		return func(r io.Reader) (io.ReadCloser, error) { return io.NopCloser(lz4.NewReader(r)), nil }
	case named(".tar.zst", ".tzst"):
		return func(r io.Reader) (io.ReadCloser, error) {
			decoder, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1))
			if err != nil {
				return nil, err
			}
			return decoder.IOReadCloser(), nil
		}
	}
	return nil
}

func copyArchive(w io.Writer, path string, decompress decompressor) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // It was only read.
	archive, err := decompress(file)
	if err != nil {
		return err
	}
	defer func() { _ = archive.Close() }() // It was only read.
	_, err = io.Copy(w, archive)
	return err
}
