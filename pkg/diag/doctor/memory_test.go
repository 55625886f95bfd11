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
		mib           memory.Bytes
		role          config.Role
		stalled, want string
	}{
		{256, config.RoleServer, "0.00", "has 256 MiB"},
		{256, config.RoleAgent, "3.10", "[]"},
		{128, config.RoleAgent, "0.00", "has 128 MiB"},
		{2048, config.RoleServer, "35.20", "short of memory"},
	} {
		if got := fmt.Sprint(judgeMemory(c.mib*memory.MiB, c.role, fmt.Appendf(nil, pressure, c.stalled))); !strings.Contains(got, c.want) {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
