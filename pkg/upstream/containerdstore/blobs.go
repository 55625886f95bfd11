package containerdstore

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	bolt "go.etcd.io/bbolt"
)

// smallBlob is the size up to which every blob is read at each start.
const smallBlob = 256 << 10

// damagedBlobs checks the size of every blob, and the content of small and built-in ones. Where one
// is damaged others are likely to be, so then it reads them all, as it does before all are unpacked.
func (s Store) damagedBlobs(m meta, images []*image, layers layers, unpackingAgain bool) map[digest.Digest]error {
	builtin := map[digest.Digest]bool{}
	for _, i := range images {
		for _, layer := range i.layers {
			builtin[layer.blob] = builtin[layer.blob] || i.builtin != nil
		}
	}
	damaged := map[digest.Digest]error{}
	check := func(read func(digest.Digest, int64) bool) {
		for d, size := range m.blobSizes {
			if err := s.verifyBlob(d, size, read(d, size)); err != nil {
				damaged[d] = err
			}
		}
		spare(images, layers, damaged)
	}
	check(func(d digest.Digest, size int64) bool { return size <= smallBlob || builtin[d] })
	if len(damaged) > 0 || unpackingAgain {
		check(func(digest.Digest, int64) bool { return true })
	}
	return damaged
}

func (s Store) verifyBlob(d digest.Digest, size int64, read bool) error {
	info, err := os.Stat(s.blobFile(d))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return errors.New("it is missing")
	case err != nil:
		return err
	case info.Size() != size:
		return fmt.Errorf("it has %d of its %d bytes", info.Size(), size)
	case read:
		return s.verifyDigest(d)
	}
	return nil
}

func (s Store) verifyDigest(d digest.Digest) error {
	file, err := os.Open(s.blobFile(d))
	if err != nil {
		return err
	}
	verifier := d.Verifier()
	_, err = io.Copy(verifier, file)
	if err = errors.Join(err, file.Close()); err == nil && !verifier.Verified() {
		return errors.New("it has the wrong checksum")
	}
	return err
}

// dropBlobs removes damaged blobs and the images that need them, so that a pull or an import
// fetches them again. Containers go on running, since they use only what is unpacked.
func (s Store) dropBlobs(images []*image, damaged map[digest.Digest]error) error {
	if len(damaged) == 0 {
		return nil
	}
	var broken []imageRecord
	for _, i := range images {
		if i.isBroken(damaged) {
			broken = append(broken, i.records...)
		}
	}
	var errs []error
	for _, d := range slices.Sorted(maps.Keys(damaged)) {
		s.Log.Warn(damage{s.blobFile(d), damaged[d]}.Error() + ", and is removed")
		errs = append(errs, os.RemoveAll(s.blobFile(d)))
	}
	s.reportLost(broken)
	if err := errors.Join(errs...); err != nil {
		return err
	}
	return s.inEachNamespace(func(name string, namespace *bolt.Bucket) (err error) {
		for d := range damaged {
			err = errors.Join(err, deleteBucket(blobsOf(namespace), d.String()))
		}
		for _, record := range broken {
			if record.namespace == name {
				err = errors.Join(err, forgetImage(at(namespace, imagesBucket), record))
			}
		}
		return err
	})
}

func (i *image) isBroken(damaged map[digest.Digest]error) bool {
	return slices.ContainsFunc(i.documents, func(d digest.Digest) bool { return damaged[d] != nil }) ||
		slices.ContainsFunc(i.layers, func(layer imageLayer) bool { return damaged[layer.blob] != nil })
}

// spare takes out of damaged the layers that only pulled images use and that are unpacked. Those
// images work, and there may be no registry to pull them from.
func spare(images []*image, layers layers, damaged map[digest.Digest]error) {
	spared := map[digest.Digest]bool{}
	for _, i := range images {
		imported := slices.ContainsFunc(i.records, func(record imageRecord) bool { return record.source != "" })
		for _, layer := range i.layers {
			sofar, seen := spared[layer.blob]
			spared[layer.blob] = (sofar || !seen) && !imported && len(layers[layer.chain]) > 0
		}
	}
	maps.DeleteFunc(damaged, func(d digest.Digest, _ error) bool { return spared[d] })
}

// forgetImage also marks the other images of its archive as outdated, or that would count as imported.
func forgetImage(images *bolt.Bucket, record imageRecord) error {
	err := deleteBucket(images, record.name)
	for _, other := range children(images) {
		if labels := at(other, "labels"); record.source != "" && string(value(labels, SourceLabel)) == record.source {
			err = errors.Join(err, labels.Delete([]byte(VersionLabel)))
		}
	}
	return err
}

func (s Store) reportLost(records []imageRecord) {
	var imported, pulled []string
	for _, record := range records {
		if record.source != "" {
			imported = append(imported, record.name)
		} else if !strings.HasPrefix(record.name, "sha256:") {
			pulled = append(pulled, record.name)
		}
	}
	if len(imported) > 0 {
		s.Log.Warn("these images were damaged, and are imported again: " + list(imported))
	}
	if len(pulled) > 0 {
		s.Log.Warn("these images were damaged, and must be pulled again: " + list(pulled))
	}
}
