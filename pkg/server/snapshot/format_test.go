package snapshot

import (
	"bytes"
	"compress/gzip"
	"errors"
	"strings"
	"testing"

	"skerry/pkg/upstream/storage"
	"skerry/tests/mutate"
)

func FuzzASnapshotsLines(f *testing.F) {
	const first = `{"skerrySnapshot": 1}` + "\n"
	mutate.Add(f,
		first+`{"key": "/a", "value": "YQ=="}`+"\n"+`{"end": {"keys": 1, "revision": 7}}`,
		first+`{"end": {"keys": 0}}`+"\nnull",
		first+`{"key": "a"}`,
	)
	f.Fuzz(func(t *testing.T, text string) {
		var packed bytes.Buffer
		packer := gzip.NewWriter(&packed)
		_, err := packer.Write([]byte(text))
		must(t, errors.Join(err, packer.Close()))
		for _, cut := range []int{0, 1} {
			_, lines, err := readHeader(bytes.NewReader(packed.Bytes()[:packed.Len()-cut]))
			if err == nil {
				_, err = readEntries(lines, func(entry storage.Entry) error {
					if !strings.HasPrefix(entry.Key, "/") {
						t.Errorf("the key %q is taken", entry.Key)
					}
					return nil
				})
			}
			if err == nil && cut > 0 {
				t.Error("a file that breaks off passes for whole")
			}
		}
	})
}
