package runtime

import (
	"compress/bzip2"
	"compress/gzip"
	"context"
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

	"skerry/pkg/agent/payload"
	"skerry/pkg/datadir"
	"skerry/pkg/health"
	"skerry/pkg/lifecycle"
	"skerry/pkg/upstream"
)

const (
	scanInterval = 3 * time.Second
	// recheckInterval is how soon a failed import is tried again, and a deleted image comes back.
	recheckInterval = time.Minute
)

// source is where some images come from.
type source struct {
	version string
	write   func(io.Writer) error
}

// KeepImages holds the built-in images and those of the archives in agent/images in containerd,
// pinned, until ctx ends. It calls ready after its first pass.
func KeepImages(ctx context.Context, spec Spec, problems *health.Board, ready func()) error {
	store, err := upstream.OpenImageStore(SocketsOf(spec.Runtime).Runtime, spec.Runtime.Snapshotter)
	if err != nil {
		return err
	}
	defer func() { _ = store.Close() }()
	if err := os.MkdirAll(spec.Dir.Agent("images"), 0o755); err != nil {
		return err
	}
	var done map[string]source
	var doneAt time.Time
	sameVersion := func(a, b source) bool { return a.version == b.version }
	for ; ctx.Err() == nil; lifecycle.Sleep(ctx, scanInterval) {
		wanted := findSources(spec.Dir)
		if maps.EqualFunc(wanted, done, sameVersion) && time.Since(doneAt) < recheckInterval {
			continue
		}
		present, err := store.Sources(ctx)
		if err != nil {
			continue
		}
		if failures := syncImages(ctx, store, wanted, present); ctx.Err() == nil {
			problems.Set("images", failures...)
			done, doneAt = wanted, time.Now()
			ready()
		}
	}
	return nil
}

func syncImages(ctx context.Context, store *upstream.ImageStore, wanted map[string]source, present map[string]string) []health.Problem {
	var failures []health.Problem
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		if present[name] == wanted[name].version {
			continue
		}
		archive, producer := io.Pipe()
		go func() { _ = producer.CloseWithError(wanted[name].write(producer)) }()
		if err := store.Import(ctx, name, wanted[name].version, archive); err != nil {
			failures = append(failures, health.New("image-import", "cannot import %s: %v", name, err).
				Fix("check that it is a whole archive from `docker save` or `ctr image export`, and that the disk has room"))
		}
		_ = archive.Close()
	}
	for name := range present {
		if _, still := wanted[name]; !still {
			_ = store.Unpin(ctx, name, "") // The next pass tries again.
		}
	}
	return failures
}

func findSources(dir datadir.Dir) map[string]source {
	sources := map[string]source{}
	for _, image := range []payload.Image{payload.Pause, payload.CoreDNS} {
		sources[image.Name()] = source{version: image.Version(), write: func(w io.Writer) error { return image.WriteArchive(w, dir) }}
	}
	// The final slash follows a link to a directory elsewhere.
	_ = filepath.WalkDir(dir.Agent("images")+"/", func(path string, _ fs.DirEntry, _ error) error {
		decompress := decompressorFor(path)
		if info, err := os.Stat(path); decompress != nil && err == nil && info.Mode().IsRegular() {
			sources[path] = source{
				version: fmt.Sprintf("%d-%d", info.Size(), info.ModTime().UnixNano()),
				write:   func(w io.Writer) error { return copyArchive(w, path, decompress) },
			}
		}
		return nil
	})
	return sources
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
	defer func() { _ = file.Close() }()
	archive, err := decompress(file)
	if err != nil {
		return err
	}
	defer func() { _ = archive.Close() }()
	_, err = io.Copy(w, archive)
	return err
}
