package autodeploy

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"skerry/pkg/atomicfile"
	"skerry/pkg/config"
)

const (
	good     = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n"
	goodJSON = `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}`
)

func TestObjectsAndErrorsHaveTheirLines(t *testing.T) {
	for _, c := range []struct{ file, content, want string }{
		{"a.yaml", "", ""},
		{"a.yaml", "# nothing\n---\n---\n", ""},
		{"a.yaml", "\ufeff# one\n\n" + good + "--- # two\n" + good, "a@3 a@7"},
		{"a.yaml", strings.ReplaceAll(good+"---\n"+good, "\n", "\r\n"), "a@1 a@5"},
		{"a.yaml", good + "data:\n  text: |\n    ---\n    more\n", "a@1"},
		{"a.yaml", "kind: List\nitems: [" + goodJSON + ", " + goodJSON + "]", "a@1 a@1"},
		{"a.json", "\n" + goodJSON + "\n\t" + goodJSON, "a@2 a@3"},
		{"a.yaml", good + "---\n" + good + "data: a: b\n", "line 8: mapping values"},
		{"a.yaml", good + "---\n\tkind: x\n", "line 5: found character"},
		{"a.yaml", good + "---\ndata: *missing\n", "line 5: unknown anchor"},
		{"a.yaml", good + "---\n# c\nkind: ConfigMap\n", "line 6: an object needs"},
		{"a.yaml", "just words", "line 1: this is not"},
		{"a.yaml", "apiVersion: v1\nkind: Pod\nmetadata: {name: a, labels: {v: 1}}", "line 1: the labels of a"},
		{"a.json", goodJSON + "\n{\n\"a\": 1,\n}", "line 4: invalid character"},
		{"a.json", "{\n\"a\": 1", "line 2: unexpected EOF"},
	} {
		objects, err := parse(c.file, []byte(c.content))
		var found []string
		for _, o := range objects {
			found = append(found, fmt.Sprint(o.GetName(), "@", o.line))
		}
		failsAsWanted := err != nil && objects == nil && strings.HasPrefix(c.want, "line") && strings.HasPrefix(err.Error(), c.want)
		if !failsAsWanted && (err != nil || strings.Join(found, " ") != c.want) {
			t.Errorf("%q gives %v, %v; want %q", c.content, found, err, c.want)
		}
	}
}

func TestTheFolderIsReadAsInK3s(t *testing.T) {
	folder, elsewhere := Folder(t.TempDir()), t.TempDir()
	err := errors.Join(
		atomicfile.Write(elsewhere+"/far.yml", nil, 0o600), os.Symlink(elsewhere, folder.path("linked")), os.Symlink(elsewhere, elsewhere+"/loop"),
		syscall.Mkfifo(folder.path("pipe.yaml"), 0o600))
	for _, file := range []string{"a.yaml", "a.b.JSON", "sub/a.yaml", "notes.txt", ".hidden.yaml", ".git/a.yaml", "sub/off.yaml", "off.yaml.skip"} {
		err = errors.Join(err, atomicfile.Write(folder.path(file), nil, 0o600))
	}
	found, listErr := folder.list()
	if err := errors.Join(err, listErr); err != nil {
		t.Fatal(err)
	}
	if got := fmt.Sprint(slices.Sorted(maps.Keys(found.files))); got != "[a.b.JSON a.yaml linked/far.yml pipe.yaml sub/a.yaml]" || !folder.Skips("off") || folder.Skips("a") {
		t.Errorf("the files are %s", got)
	}
	if _, err := folder.read("pipe.yaml"); err == nil {
		t.Error("a pipe reads as an empty file")
	}
	for file, want := range map[string]bool{"x.yaml": true, "sub/x.json": true, "x/a.yaml": true, "xy.yaml": false, "x.y.yaml": false, "xy/a.yaml": false} {
		if disabled(file, []config.Component{"x"}) != want {
			t.Errorf("disable: x should cover %s: %t", file, want)
		}
	}
}

func TestAFileIsTakenOnlyOnceItHoldsStill(t *testing.T) {
	files := map[string]*progress{}
	var taken []int
	for _, size := range []int64{1, 2, 2, 2, 3, 3} {
		due := Deployer{}.due(files, listing{files: map[string]stamp{"a.yaml": {size: size}}})
		taken, files["a.yaml"].applied = append(taken, len(due)), files["a.yaml"].applied || len(due) > 0
	}
	if got := fmt.Sprint(taken); got != "[0 0 1 0 0 1]" {
		t.Error(got)
	}
}
