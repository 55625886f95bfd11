package lab

import (
	"encoding/json"
	"net/http"
	"runtime"
	"sync"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// LayeredImage is an image that a test puts together.
type LayeredImage struct {
	Config ocispec.ImageConfig
	Layers []Layer
}

// Shelf is a registry that anyone may pull from. Every tag of a repository has the same files, in an
// image with an ID of its own.
type Shelf struct {
	images map[string]LayeredImage
	mu     sync.Mutex
	blobs  map[string][]byte
}

// NewShelf takes images by the name of their repository.
func NewShelf(images map[string]LayeredImage) *Shelf {
	return &Shelf{images: images, blobs: map[string][]byte{}}
}

func (s *Shelf) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	parts := registryPath.FindStringSubmatch(req.URL.Path)
	if parts == nil {
		http.NotFound(w, req)
		return
	}
	repository, kind, reference := parts[1], parts[2], parts[3]
	s.mu.Lock()
	content := s.blobs[reference]
	if image, known := s.images[repository]; known && content == nil && kind == "manifests" {
		content = s.manifest(image, reference)
	}
	s.mu.Unlock()
	switch {
	case content == nil:
		http.NotFound(w, req)
	case kind == "manifests":
		serveContent(w, ocispec.MediaTypeImageManifest, content)
	default:
		_, _ = w.Write(content) // The client sees a failure.
	}
}

func (s *Shelf) manifest(image LayeredImage, tag string) []byte {
	keep := func(mediaType string, blob Layer) ocispec.Descriptor {
		s.blobs[blob.digest] = blob.archive
		return ocispec.Descriptor{MediaType: mediaType, Digest: digest.Digest(blob.digest), Size: int64(len(blob.archive))}
	}
	config := ocispec.Image{
		Platform: ocispec.Platform{OS: "linux", Architecture: runtime.GOARCH}, Author: tag, Config: image.Config, RootFS: ocispec.RootFS{Type: "layers"},
	}
	manifest := ocispec.Manifest{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: ocispec.MediaTypeImageManifest}
	for _, layer := range image.Layers {
		manifest.Layers = append(manifest.Layers, keep(ocispec.MediaTypeImageLayer, layer))
		config.RootFS.DiffIDs = append(config.RootFS.DiffIDs, digest.Digest(layer.digest))
	}
	encoded, _ := json.Marshal(config) // These types always encode.
	manifest.Config = keep(ocispec.MediaTypeImageConfig, NewLayer(encoded))
	encoded, _ = json.Marshal(manifest) // These types always encode.
	keep(ocispec.MediaTypeImageManifest, NewLayer(encoded))
	return encoded
}
