package lab

import (
	"archive/tar"
	"bytes"
)

// Entry is a file, directory or link in an archive.
type Entry struct {
	tar.Header
	content []byte
}

// File is an executable file.
func File(name string, content []byte) Entry {
	return Entry{tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o755, Size: int64(len(content))}, content}
}

// Directory is a directory.
func Directory(name string, mode int64) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeDir, Name: name + "/", Mode: mode}}
}

// Link is a symbolic link.
func Link(name, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}}
}

// Layer is a tar archive that is part of an image.
type Layer struct {
	archive []byte
	digest  string
}

// NewLayer makes a layer of an archive.
func NewLayer(archive []byte) Layer { return Layer{archive, digestOf(archive)} }

// Pack makes a layer of entries.
func Pack(t T, entries ...Entry) Layer {
	t.Helper()
	archive, err := pack(entries)
	must(t, err)
	return NewLayer(archive)
}

func pack(entries []Entry) ([]byte, error) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, e := range entries {
		if err := w.WriteHeader(&e.Header); err != nil {
			return nil, err
		}
		if _, err := w.Write(e.content); err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return archive.Bytes(), err
}
