package doctor

import (
	"fmt"
	"strings"
	"testing"

	"skerry/pkg/config"
	"skerry/pkg/memory"
)

func TestTooLittleMemoryIsFound(t *testing.T) {
	const pressure = "some avg10=90.00 avg60=80.00 avg300=9.00 total=1\nfull avg10=50.00 avg60=%s avg300=1.00 total=1\n"
	for _, c := range []struct {
		mib, free     memory.Bytes
		role          config.Role
		stalled, want string
	}{
		{256, 50, config.RoleServer, "0.00", "has 256 MiB"},
		{256, 50, config.RoleAgent, "3.10", "[]"},
		{128, 50, config.RoleAgent, "0.00", "has 128 MiB"},
		{2048, 100, config.RoleServer, "35.20", "short of memory"},
		{2048, 1500, config.RoleServer, "35.20", "[]"},
	} {
		machine := memory.Machine{Installed: c.mib * memory.MiB, Usable: c.mib * memory.MiB, Available: c.free * memory.MiB}
		if got := fmt.Sprint(judgeMemory(machine, c.role, fmt.Appendf(nil, pressure, c.stalled))); !strings.Contains(got, c.want) {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
