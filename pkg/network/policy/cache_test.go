package policy

import (
	"path/filepath"
	"reflect"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"skerry/pkg/atomicfile"
)

func TestTheCacheOpensInBothFormats(t *testing.T) {
	file := filepath.Join(t.TempDir(), "cache.json")
	expect := func(err error, want knowledge) {
		t.Helper()
		want.saved = false
		if got, readErr := readCache(file); err != nil || readErr != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %v, want %v: %v, %v", got, want, err, readErr)
		}
	}
	split := knowledge{Policies: []Policy{{Name: "a"}}, Own: map[types.UID]Pod{"1": {Name: "one"}}, Vetted: []types.UID{"1"}}
	expect(split.writeCache(file), split)
	whole := knowledge{Policies: []Policy{{Name: "b"}}, Vetted: []types.UID{"2"}}
	expect(atomicfile.WriteJSON(file, whole), whole)
}
