package preflight

import (
	"os"
	"path/filepath"
	"testing"

	"skerry/pkg/config"
)

func TestTheMemoryCgroupIsFoundInBothVersions(t *testing.T) {
	for _, c := range []struct {
		file, content string
		want          bool
	}{
		{"cgroup.controllers", "cpuset cpu io memory pids\n", true},
		{"cgroup.controllers", "cpuset cpu io pids\n", false}, // A Raspberry Pi as it is sold.
		{"memory/memory.limit_in_bytes", "0\n", true},
		{"cpu/cpu.shares", "1024\n", false},
	} {
		root := t.TempDir()
		path := filepath.Join(root, c.file)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(c.content), 0o600); err != nil {
			t.Fatal(err)
		}
		if hasMemoryCgroup(root) != c.want {
			t.Errorf("%s with %q: want %t", c.file, c.content, c.want)
		}
	}
}

func TestAHostThatEnforcesSELinuxIsToldThatPodsAreUnconfined(t *testing.T) {
	file := filepath.Join(t.TempDir(), "enforce")
	for _, c := range []struct {
		mode    string
		runtime config.Runtime
		want    int
	}{{"1", config.Runtime{}, 1}, {"0", config.Runtime{}, 0}, {"1", config.Runtime{Unconfined: true}, 0}, {"1", config.Runtime{Socket: "/s"}, 0}} {
		if err := os.WriteFile(file, []byte(c.mode), 0o600); err != nil {
			t.Fatal(err)
		}
		if got := Unconfined(c.runtime, file); len(got) != c.want {
			t.Errorf("%+v: %v", c, got)
		}
	}
}
