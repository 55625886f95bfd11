package snapshot

import (
	"bytes"
	"context"
	"reflect"
	"slices"
	"testing"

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

var cluster = fixed{entries: []storage.Entry{{Key: "/a", Value: []byte{0, '\n', 255}}, {Key: "/b", Value: []byte("text"), TTL: 60}}}

func TestNoDamageGoesUnnoticed(t *testing.T) {
	var file bytes.Buffer
	if err := write(t.Context(), &file, header{Version: "v1.37.3"}, cluster); err != nil {
		t.Fatal(err)
	}
	load := func(content []byte) (got []storage.Entry, revision int64, err error) {
		_, revision, err = read(bytes.NewReader(content), func(entry storage.Entry) error {
			got = append(got, entry)
			return nil
		})
		return got, revision, err
	}
	whole := file.Bytes()
	if got, revision, err := load(whole); err != nil || revision != 42 || !reflect.DeepEqual(got, cluster.entries) {
		t.Fatalf("it holds %v at %d: %v", got, revision, err)
	}
	for i := range whole {
		if _, _, err := load(whole[:i]); err == nil {
			t.Errorf("its first %d bytes pass for all", i)
		}
		for bit := range 8 {
			flipped := slices.Clone(whole)
			flipped[i] ^= 1 << bit
			if got, revision, err := load(flipped); err == nil && (revision != 42 || !reflect.DeepEqual(got, cluster.entries)) {
				t.Errorf("with bit %d of byte %d flipped it holds %v", bit, i, got)
			}
		}
	}
}
