package payload

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"skerry/pkg/datadir"
)

// Image is a program of the payload that each node turns into a container image.
type Image string

// The built-in images.
const (
	Pause   Image = "pause"
	CoreDNS Image = "coredns"
)

// Name returns the image's name. It is the same in every version, so that a pod can start on a
// node of any.
func (i Image) Name() string { return "skerry.local/" + string(i) + ":builtin" }

// Version changes when the program does.
func (i Image) Version() string {
	if p, ok := i.program(); ok {
		return p.id
	}
	return ""
}

// RepairLayer verifies the program in dir, where a runtime has unpacked the image's only layer, and
// writes it again if it is damaged.
func (i Image) RepairLayer(dir string, log *slog.Logger) error {
	p, ok := i.program()
	if !ok {
		return fmt.Errorf("this binary was built without %s", i)
	}
	return p.repair(filepath.Join(dir, p.name()), log)
}

func (i Image) program() (program, bool) {
	for _, p := range programsIn(embedded) {
		if p.name() == string(i) {
			return p, true
		}
	}
	return program{}, false
}

// dockerManifest is an entry of manifest.json in the format of `docker save`.
type dockerManifest struct {
	Config   string
	RepoTags []string
	Layers   []string
}

// WriteArchive writes the image as an archive, from the programs unpacked in dir.
func (i Image) WriteArchive(w io.Writer, dir datadir.Dir) error {
	// The layer is written twice, first to measure it, so that it is never held in memory.
	layer, err := i.Layer(dir)
	if err != nil {
		return err
	}
	config, configErr := json.Marshal(ocispec.Image{
		Platform: ocispec.Platform{OS: "linux", Architecture: runtime.GOARCH},
		Config:   ocispec.ImageConfig{User: "65535:65535", Entrypoint: []string{"/" + string(i)}},
		RootFS:   ocispec.RootFS{Type: "layers", DiffIDs: []digest.Digest{layer.Digest}},
	})
	manifest, manifestErr := json.Marshal([]dockerManifest{{Config: "config.json", RepoTags: []string{i.Name()}, Layers: []string{"layer.tar"}}})
	archive := tar.NewWriter(w)
	return errors.Join(configErr, manifestErr,
		addFile(archive, "manifest.json", int64(len(manifest)), bytes.NewReader(manifest)),
		addFile(archive, "config.json", int64(len(config)), bytes.NewReader(config)),
		archive.WriteHeader(&tar.Header{Name: "layer.tar", Mode: 0o644, Size: layer.Size}),
		i.writeLayer(archive, dir),
		archive.Close(),
	)
}

// Layer returns the digest and size of the image's only layer, from the programs unpacked in dir.
func (i Image) Layer(dir datadir.Dir) (ocispec.Descriptor, error) {
	sum, size := sha256.New(), new(counter)
	err := i.writeLayer(io.MultiWriter(sum, size), dir)
	return ocispec.Descriptor{Digest: digest.NewDigest(digest.SHA256, sum), Size: int64(*size)}, err
}

func (i Image) writeLayer(w io.Writer, dir datadir.Dir) error {
	program, err := os.Open(filepath.Join(BinDir(dir), string(i)))
	if err != nil {
		return err
	}
	defer func() { _ = program.Close() }() // It was only read.
	info, err := program.Stat()
	if err != nil {
		return err
	}
	layer := tar.NewWriter(w)
	return errors.Join(addFile(layer, string(i), info.Size(), program), layer.Close())
}

func addFile(archive *tar.Writer, name string, size int64, content io.Reader) error {
	if err := archive.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: size}); err != nil {
		return err
	}
	_, err := io.Copy(archive, content)
	return err
}

type counter int64

func (c *counter) Write(p []byte) (int, error) {
	*c += counter(len(p))
	return len(p), nil
}
