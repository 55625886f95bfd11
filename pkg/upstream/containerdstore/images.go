package containerdstore

import (
	"encoding/json"
	"maps"
	"os"
	"slices"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/identity"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// maxManifest is containerd's own limit.
const maxManifest = 4 << 20

// image is what all the names of one target share.
type image struct {
	records []imageRecord
	// documents are its indexes, manifests and configurations, as far as they can be read.
	documents []digest.Digest
	layers    []imageLayer
	// unreadable says that a document is damaged, so that layers may lack some.
	unreadable bool
	builtin    *Builtin
}

type imageLayer struct {
	blob, chain digest.Digest
	// fetched says that meta.db knows the blob.
	fetched bool
}

func (s Store) readImages(m meta) ([]*image, error) {
	byTarget := map[digest.Digest]*image{}
	for _, record := range m.images {
		i := byTarget[record.target]
		if i == nil {
			i = &image{}
			byTarget[record.target] = i
			s.follow(i, record.target, m)
		}
		i.records = append(i.records, record)
		// An earlier version is about to be replaced.
		if builtin, ok := s.Builtin[record.source]; ok && builtin.Version == record.version {
			i.builtin = &builtin
		}
		if i.builtin != nil && len(i.layers) == 0 {
			layer, err := i.builtin.Layer()
			if err != nil {
				return nil, err
			}
			i.layers = []imageLayer{{blob: layer.Digest, chain: layer.Digest}}
		}
	}
	return slices.Collect(maps.Values(byTarget)), nil
}

// follow adds what an index or a manifest leads to.
func (s Store) follow(i *image, target digest.Digest, m meta) {
	var document struct {
		Manifests, Layers []ocispec.Descriptor
		Config            ocispec.Descriptor
	}
	if !s.readDocument(i, target, m, &document) {
		return
	}
	for _, manifest := range document.Manifests {
		s.follow(i, manifest.Digest, m)
	}
	var config struct{ RootFS ocispec.RootFS }
	if s.readDocument(i, document.Config.Digest, m, &config) && len(config.RootFS.DiffIDs) == len(document.Layers) {
		for n, chain := range identity.ChainIDs(config.RootFS.DiffIDs) {
			_, fetched := m.blobSizes[document.Layers[n].Digest]
			i.layers = append(i.layers, imageLayer{blob: document.Layers[n].Digest, chain: chain, fetched: fetched})
		}
	}
}

// readDocument passes over one that was never fetched, such as another platform's.
func (s Store) readDocument(i *image, d digest.Digest, m meta, into any) bool {
	size, fetched := m.blobSizes[d]
	if !fetched || size > maxManifest || slices.Contains(i.documents, d) {
		return false
	}
	i.documents = append(i.documents, d)
	if s.verifyBlob(d, size, true) != nil {
		i.unreadable = true
		return false
	}
	content, err := os.ReadFile(s.blobFile(d))
	return err == nil && json.Unmarshal(content, into) == nil
}
