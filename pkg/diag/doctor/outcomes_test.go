package doctor

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"skerry/pkg/atomicfile"
	"skerry/pkg/datadir"
	"skerry/pkg/health"
	"skerry/pkg/network/host"
	"skerry/pkg/nodeapi"
)

func TestADiskIsJudgedByItsSize(t *testing.T) {
	const mib, gib = 1, 1 << 10
	for _, c := range []struct {
		size, free, inodes uint64
		flags              int64
		want               string
	}{
		{size: 32 * gib, free: 8 * gib, inodes: 5000},
		{size: 4000 * gib, free: 50 * gib, inodes: 5000},
		{size: 48 * mib, free: 14 * mib, inodes: 5000},
		{size: 32 * gib, free: gib, inodes: 5000, want: "full"},
		{size: 100 * mib, free: 10 * mib, inodes: 5000, want: "full"},
		{size: 32 * gib, free: 8 * gib, inodes: 10, want: "inodes"},
		{size: 32 * gib, free: 8 * gib, inodes: 5000, flags: unix.ST_RDONLY, want: "read-only"},
	} {
		finding, bad := judgeDisk("/d", unix.Statfs_t{Bsize: 1 << 20, Blocks: c.size, Bavail: c.free, Files: 1e6, Ffree: c.inodes, Flags: c.flags})
		if bad != (c.want != "") || !strings.Contains(finding.Cause, c.want) {
			t.Errorf("%+v gives %v", c, finding)
		}
	}
}

func TestOnlyAPodThatTheRuntimeFailsIsTheNodesFault(t *testing.T) {
	e := exam{Status: nodeapi.Status{DataDir: datadir.Dir(t.TempDir()), Unstarted: []nodeapi.UnstartedPod{
		{Name: "a/waits-for-a-secret"}, {Name: "a/stuck"}, {Name: "a/long"}, {Name: "a/new", Since: time.Now()},
	}}}
	log := `E0101 kuberuntime_sandbox.go:1] "Failed to create sandbox for pod" err="no \"bridge\" plugin" pod="a/stuck"
E0101 kuberuntime_sandbox.go:1] "Failed to create sandbox for pod" err=<
	two
	lines
 > pod="a/long"
E0101 kuberuntime_sandbox.go:1] "Failed to create sandbox for pod" err="once" pod="a/new"
`
	if err := atomicfile.Write(e.kubeletLog(), []byte(log), 0o600); err != nil {
		t.Fatal(err)
	}
	got := e.sandboxes(t.Context())
	if len(got) != 1 || !strings.HasSuffix(got[0].Cause, "start a/stuck, a/long") || got[0].Evidence[0] != `a/stuck: no "bridge" plugin` {
		t.Errorf("got %+v", got)
	}
}

func TestASlowCheckIsNeverTakenForAGoodOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		defer func(all []check) { checks = all }(checks)
		takes, found := 2*time.Second, []health.Finding{{Problem: health.New("lost", "lost")}}
		checks = []check{
			{"slow", func(exam, context.Context) []health.Finding {
				time.Sleep(takes)
				return found
			}},
			{"faulty", func(exam, context.Context) []health.Finding { panic("oops") }},
		}
		var d Doctor
		expect := func(wait time.Duration, findings, unchecked int) {
			t.Helper()
			began := time.Now()
			report := d.Examine(t.Context(), nodeapi.Status{}, host.Facts{}, wait)
			if len(report.Findings) != findings || len(report.Unchecked) != unchecked || time.Since(began) > wait {
				t.Errorf("after %s: %+v", time.Since(began), report)
			}
			time.Sleep(Thorough)
			synctest.Wait()
		}
		expect(time.Second, 0, 2)
		expect(time.Second, 1, 1)
		expect(Thorough, 1, 1)
		takes, found = 0, nil
		expect(time.Second, 0, 1)
	})
}

func TestARefusedCorefileCountsUntilOneIsTaken(t *testing.T) {
	now := time.Date(2026, 1, 1, 0, 1, 0, 0, time.UTC)
	const old, recent = "2026-01-01T00:00:00Z stdout F ", "2026-01-01T00:00:55Z stdout F "
	const failed = "[ERROR] plugin/reload: Corefile changed but reload failed: lgo\n"
	const unparsed, fatal = "[WARNING] plugin/reload: Corefile parse failed: lgo\n", "a:1 - Error during parsing: lgo\n"
	for log, refused := range map[string]bool{
		"": false, old + failed: true, old + failed + old + "[INFO] Reloading complete\n": false,
		old + unparsed: false, recent + unparsed: true, old + fatal: true,
	} {
		if got := lastRejection(log, now); strings.HasSuffix(got, "lgo") != refused {
			t.Errorf("%q gives %q", log, got)
		}
	}
}
