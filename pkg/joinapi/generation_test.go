package joinapi

import (
	"testing"
	"time"
)

func TestOfTwoGenerationsOnlyTheLaterReplacesTheOther(t *testing.T) {
	const restored = 1_800_000_000_000_000
	noon := time.Date(2026, time.June, 1, 12, 0, 0, 0, time.UTC)
	before, after := noon.Add(-time.Hour), noon.Add(time.Minute)
	for name, pair := range map[string][2]Generation{
		"a restore":                       {{"old", noon, 5}, {"new", after, restored}},
		"a restore with the clock behind": {{"old", noon, 5}, {"new", before, restored}},
		"two restores within a minute":    {{"old", noon, restored}, {"new", after, restored + 60_000_000}},
		"a reset that kept the revisions": {{"old", noon, 900}, {"new", after, 5}},
		"a server that tells no revision": {{"old", noon, restored}, {"new", after, 0}},
		"a restore into SQLite":           {{"old", noon, 5}, {Revision: restored}},
		"a move from SQLite to etcd":      {{Revision: 5}, {"new", before, restored}},
	} {
		if old, next := pair[0], pair[1]; !next.Replaces(old) || old.Replaces(next) {
			t.Errorf("%s is put in the wrong order", name)
		}
	}
	if (Generation{"same", noon, restored}).Replaces(Generation{"same", noon, 5}) {
		t.Error("a generation replaces itself")
	}
}
