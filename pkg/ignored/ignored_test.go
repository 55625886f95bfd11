package ignored

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestAKeyWithoutMeaningIsNamedWithTheOneThatWasMeant(t *testing.T) {
	keys := Keys{Annotations: []string{"skerry.io/lb-source"}, Labels: []string{"skerry.io/lbpool"}}
	for key, want := range map[string]string{
		"skerry.io/lb-source": "",
		"example.com/lbpool":  "",
		"notskerry.io/lbpool": "",
		"skerry.io/lb-sorce":  "did you mean skerry.io/lb-source?",
		"skerry.io/source":    "did you mean skerry.io/lb-source?",
		"skerry.io/lbpool":    "move it there",
		"lb.skerry.io/colour": "remove it",
	} {
		var remedies []string
		for _, note := range keys.Unknown(&metav1.ObjectMeta{Annotations: map[string]string{key: "x"}}) {
			remedies = append(remedies, note.Remedy)
		}
		if got := strings.Join(remedies, "; "); got != want {
			t.Errorf("the annotation %s gets %q, want %q", key, got, want)
		}
	}
}

func write(t *testing.T, path, content string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestBackupsAndNotesAreNotListed(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"a.yaml", "a.yaml~", ".a.yaml.swp", "a.yaml.dpkg-old", "a.yaml.disabled", "README"} {
		write(t, filepath.Join(dir, name), "")
	}
	if got := Walk(dir); !slices.Equal(got, []string{filepath.Join(dir, "a.yaml")}) {
		t.Errorf("got %v", got)
	}
}

func TestAddedChangedAndRemovedFilesNeedARestart(t *testing.T) {
	dir := t.TempDir()
	at := func(name string) string { return filepath.Join(dir, name) }
	paths := []string{at("added"), write(t, at("edited"), "1"), write(t, at("gone"), ""), write(t, at("same"), "1")}
	before := ReadVersions(paths)
	write(t, at("same"), "1")
	if problems := before.Changes(ReadVersions(paths)); len(problems) != 0 {
		t.Fatalf("saving the same content gives %v", problems)
	}
	write(t, at("added"), "")
	write(t, at("edited"), "2")
	problems := before.Changes(ReadVersions(slices.Delete(slices.Clone(paths), 2, 3)))
	if len(problems) != 1 || !strings.Contains(problems[0].Error(), strings.Join(paths[:3], ", ")+" is not in effect") {
		t.Errorf("got %v", problems)
	}
}
