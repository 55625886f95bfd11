package manifests

import (
	"fmt"
	"maps"
	"testing"

	"skerry/pkg/atomicfile"
	"skerry/pkg/config"
)

func TestDigestsFollowWhatWouldBeApplied(t *testing.T) {
	const object = "{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}}\n"
	d := Digester{Directory: Directory(t.TempDir())}
	write := func(name, content string) map[string]string {
		if err := atomicfile.Write(d.Directory.path(name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		return d.Digests([]config.Component{"off"})
	}
	first := write("a.yaml", fmt.Sprintf(object, "one"))
	write("off.yaml", fmt.Sprintf(object, "off"))
	if got := write("a.yaml", "# note\n"+fmt.Sprintf(object, "one")); len(got) != 1 || !maps.Equal(got, first) {
		t.Errorf("a comment and a disabled file turn %v into %v", first, got)
	}
	if got := write("a.yaml", fmt.Sprintf(object, "two")); maps.Equal(got, first) {
		t.Error("an edit makes no difference")
	}
	if got := write("a.yaml.skip", ""); got["a.yaml"] != "" || got["a.yaml.skip"] == "" {
		t.Errorf("with a .skip file they are %v", got)
	}
}
