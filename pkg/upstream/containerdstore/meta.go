package containerdstore

import (
	"encoding/binary"
	"errors"
	"path/filepath"

	"github.com/opencontainers/go-digest"
	bolt "go.etcd.io/bbolt"
)

// The layout of meta.db is described in containerd's core/metadata/buckets.go. Its library cannot
// drop a record whose file is gone.
const (
	containersBucket = "containers"
	sandboxesBucket  = "sandboxes"
	snapshotsBucket  = "snapshots"
	imagesBucket     = "images"
)

var rootBucket = []byte("v1")

func blobsOf(namespace *bolt.Bucket) *bolt.Bucket { return at(namespace, "content", "blob") }

// meta is what meta.db says of the other files.
type meta struct {
	images    []imageRecord
	blobSizes map[digest.Digest]int64
	layers    []layerRecord
}

// imageRecord is one name of an image.
type imageRecord struct {
	namespace, name string
	target          digest.Digest
	// source and version are empty unless skerry imported it under this name.
	source, version string
}

// layerRecord is an unpacked layer, with the name under which its snapshotter knows it.
type layerRecord struct {
	snapshotter, name string
	chain             digest.Digest
}

func (s Store) readMeta() (meta, error) {
	m := meta{blobSizes: map[digest.Digest]int64{}}
	err := view(s.metaFile(), func(root *bolt.Bucket) error {
		for name, namespace := range children(root) {
			m.add(name, namespace)
		}
		return nil
	})
	if !errors.Is(err, errAbsent) {
		return m, err
	}
	used := s.Running || hasEntries(filepath.Join(s.contentDir(), "blobs", digest.Canonical.String()))
	for _, snapshotter := range s.snapshotters() {
		used = used || hasEntries(snapshotter.snapshots())
	}
	if used {
		return m, damage{s.metaFile(), errAbsent}
	}
	return m, nil
}

func (m *meta) add(name string, namespace *bolt.Bucket) {
	for imageName, image := range children(at(namespace, imagesBucket)) {
		labels := at(image, "labels")
		m.images = append(m.images, imageRecord{
			namespace: name, name: imageName, target: digest.Digest(value(at(image, "target"), "digest")),
			source: string(value(labels, SourceLabel)), version: string(value(labels, VersionLabel)),
		})
	}
	for key, blob := range children(blobsOf(namespace)) {
		if d := digest.Digest(key); d.Validate() == nil {
			m.blobSizes[d], _ = binary.Varint(value(blob, "size"))
		}
	}
	for snapshotter, snapshots := range children(at(namespace, snapshotsBucket)) {
		for key, snapshot := range children(snapshots) {
			// The others are containers', or unfinished, and a crash may leave the databases at odds over those.
			if chain := digest.Digest(key); chain.Validate() == nil {
				m.layers = append(m.layers, layerRecord{snapshotter, string(value(snapshot, "name")), chain})
			}
		}
	}
}

// inEachNamespace changes meta.db in one transaction.
func (s Store) inEachNamespace(change func(name string, namespace *bolt.Bucket) error) error {
	return update(s.metaFile(), func(root *bolt.Bucket) (err error) {
		for name, namespace := range children(root) {
			err = errors.Join(err, change(name, namespace))
		}
		return err
	})
}

func (s Store) forgetContainers() error {
	return s.inEachNamespace(func(_ string, namespace *bolt.Bucket) error {
		return errors.Join(deleteBucket(namespace, containersBucket), deleteBucket(namespace, sandboxesBucket))
	})
}

func (s Store) forgetSnapshots() error {
	return s.inEachNamespace(func(_ string, namespace *bolt.Bucket) error {
		snapshots := at(namespace, snapshotsBucket)
		return errors.Join(deleteBucket(snapshots, overlayfs), deleteBucket(snapshots, native))
	})
}
