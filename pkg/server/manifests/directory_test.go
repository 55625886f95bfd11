package manifests

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"syscall"
	"testing"

	"skerry/pkg/atomicfile"
	"skerry/pkg/config"
)

func TestTheDirectoryIsReadAsInK3s(t *testing.T) {
	dir, elsewhere := Directory(t.TempDir()), t.TempDir()
	err := errors.Join(
		atomicfile.Write(elsewhere+"/far.yml", nil, 0o600), os.Symlink(elsewhere, dir.path("linked")),
		os.Symlink(elsewhere, elsewhere+"/loop"),
		syscall.Mkfifo(dir.path("pipe.yaml"), 0o600))
	for _, file := range []string{
		"a.yaml", "a.b.JSON", "sub/a.yaml", "notes.txt", ".hidden.yaml", ".git/a.yaml", "sub/off.yaml", "off.yaml.skip",
	} {
		err = errors.Join(err, atomicfile.Write(dir.path(file), nil, 0o600))
	}
	found, listErr := dir.list()
	if err := errors.Join(err, listErr); err != nil {
		t.Fatal(err)
	}
	const want = "[a.b.JSON a.yaml linked/far.yml pipe.yaml sub/a.yaml sub/off.yaml]"
	if got := fmt.Sprint(slices.Sorted(maps.Keys(found.files))); got != want || !dir.Skips("off") || dir.Skips("a") {
		t.Errorf("the files are %s", got)
	}
	if _, _, err := dir.read("pipe.yaml"); err == nil {
		t.Error("a pipe reads as an empty file")
	}
	for file, want := range map[string]bool{
		"x.yaml": true, "sub/x.json": true, "x/a.yaml": true, "xy.yaml": false, "x.y.yaml": false, "xy/a.yaml": false,
	} {
		if disabled(file, []config.Component{"x"}) != want {
			t.Errorf("disable: x should cover %s: %t", file, want)
		}
	}
}
