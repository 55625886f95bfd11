package snapshot

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"

	"skerry/pkg/server/datastore"
	"skerry/pkg/upstream/storage"
)

// fixed is a datastore that can only be copied.
type fixed struct {
	storage.Store
	entries []storage.Entry
}

func (f fixed) Each(_ context.Context, _ string, visit func(storage.Entry) error) (int64, error) {
	for _, entry := range f.entries {
		if err := visit(entry); err != nil {
			return 0, err
		}
	}
	return 42, nil
}

func (f fixed) Get(_ context.Context, key string) ([]byte, int64, error) {
	return f.entries[slices.IndexFunc(f.entries, func(e storage.Entry) bool { return e.Key == key })].Value, 1, nil
}

var (
	testKey = []byte("the client CA's key")
	cluster = fixed{entries: []storage.Entry{
		{Key: "/a", Value: []byte{0, '\n', 255}}, {Key: "/b", Value: []byte("text"), TTL: 60},
		{Key: datastore.CABundleKey, Value: []byte("bundle")},
	}}
)

// bare returns the content of a snapshot, which is all of one in format 1.
func bare(t *testing.T, encrypted, key []byte) []byte {
	s, err := openStored(bytes.NewReader(encrypted))
	must(t, err)
	content, err := s.content(key)
	must(t, err)
	plain, err := io.ReadAll(content)
	must(t, err)
	return plain
}

func TestNoDamageGoesUnnoticed(t *testing.T) {
	var file bytes.Buffer
	must(t, write(t.Context(), &file, envelope{header{Version: "v1.37.3"}, []byte("bundle")}, testKey, cluster))
	load := func(content, key []byte) (got []storage.Entry, revision int64, err error) {
		c, err := read(bytes.NewReader(content), key, func(entry storage.Entry) error {
			got = append(got, entry)
			return nil
		})
		return got, c.revision, err
	}
	if _, _, err := load(file.Bytes(), []byte("another key")); err == nil {
		t.Error("another key opens it")
	}
	for format, whole := range map[int][]byte{1: bare(t, file.Bytes(), testKey), 2: file.Bytes()} {
		if got, revision, err := load(whole, testKey); err != nil || revision != 42 || !reflect.DeepEqual(got, cluster.entries) {
			t.Fatalf("format %d holds %v at %d: %v", format, got, revision, err)
		}
		for i := range whole {
			if _, _, err := load(whole[:i], testKey); err == nil {
				t.Errorf("the first %d bytes of format %d pass for all", i, format)
			}
			flipped := slices.Clone(whole)
			flipped[i] ^= 1 << (i % 8)
			// gzip does not check its header.
			got, revision, err := load(flipped, testKey)
			if err == nil && (format == 2 || revision != 42 || !reflect.DeepEqual(got, cluster.entries)) {
				t.Errorf("with byte %d changed, format %d holds %v", i, format, got)
			}
		}
	}
}

func TestAHeaderCannotBeChangedEvenWithItsChecksum(t *testing.T) {
	var file bytes.Buffer
	must(t, write(t.Context(), &file, envelope{header{Server: "one"}, []byte("bundle")}, testKey, cluster))
	parts := bytes.SplitN(file.Bytes(), []byte("\n"), 3)
	line := bytes.Replace(parts[0], []byte("one"), []byte("two"), 1)
	forged := fmt.Appendf(nil, "%s\n%x\n%s", line, sha256.Sum256(line), parts[2])
	if _, err := read(bytes.NewReader(forged), testKey, ignore); err == nil || !strings.Contains(err.Error(), "not as its cluster wrote it") {
		t.Errorf("got %v", err)
	}
}
