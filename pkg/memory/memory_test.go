package memory

import (
	"testing"
	"testing/fstest"
)

func TestAContainersLimitCounts(t *testing.T) {
	for _, c := range []struct {
		file, text string
		want       Machine
	}{
		{"sys/fs/cgroup/memory.max", "max\n", Machine{1024 * MiB, 1024 * MiB, 0}},
		{"sys/fs/cgroup/memory.max", "536870912\n", Machine{1024 * MiB, 512 * MiB, 0}},
		{"sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n", Machine{1024 * MiB, 1024 * MiB, 0}},
		{"sys/fs/cgroup/memory/memory.limit_in_bytes", "268435456\n", Machine{1024 * MiB, 256 * MiB, 0}},
		{"proc/meminfo", "MemTotal:         524288 kB\nMemAvailable: 1024 kB\n", Machine{512 * MiB, 512 * MiB, MiB}},
	} {
		if got := read(1024*MiB, fstest.MapFS{c.file: {Data: []byte(c.text)}}); got != c.want {
			t.Errorf("with %q in %s: %+v", c.text, c.file, got)
		}
	}
}
