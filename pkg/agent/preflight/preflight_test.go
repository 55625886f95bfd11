package preflight

import (
	"os"
	"path/filepath"
	"testing"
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
