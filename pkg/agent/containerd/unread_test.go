package containerd

import (
	"strings"
	"testing"

	"skerry/pkg/atomicfile"
	"skerry/pkg/datadir"
)

func write(t *testing.T, path, content string) {
	t.Helper()
	if err := atomicfile.Write(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestAnEditIsToldFromDamage(t *testing.T) {
	file, written := t.TempDir()+"/config.toml", string(withChecksum([]byte("version = 4\nroot = 'a'\n")))
	for content, want := range map[string]bool{
		written: false, written[:12]: false, "": false,
		written + "[debug]\n": true, strings.Replace(written, "'a'", "'b'", 1): true,
	} {
		if write(t, file, content); isEdited(file) != want {
			t.Errorf("%q is edited: want %t", content, want)
		}
	}
}

func TestArchivesAreNamedWhereNothingImportsThem(t *testing.T) {
	dir := datadir.Dir(t.TempDir())
	write(t, dir.Agent("images", "a.zip"), "")
	write(t, dir.Agent("images", "a.tar"), "")
	if got := UnimportedArchives(dir); len(got) != 1 || !strings.Contains(got[0].Cause, "a.tar: ") {
		t.Errorf("got %v", got)
	}
}
