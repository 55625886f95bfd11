package upgrade

import (
	"os"
	"testing"

	"skerry/pkg/atomicfile"
	"skerry/pkg/datadir"
	"skerry/pkg/health"
)

func served(t *testing.T, version string) datadir.Dir {
	dir := datadir.Dir(t.TempDir())
	write(t, dir, "state.db", "original")
	if err := (Data{Dir: dir, Version: version}).Served(); err != nil {
		t.Fatal(err)
	}
	return dir
}

func write(t *testing.T, dir datadir.Dir, name, content string) {
	if err := atomicfile.Write(dir.Server("db", name), []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestOnlyTheSameOrTheNextMinorOpensTheData(t *testing.T) {
	dir := served(t, "v1.37.3+skerry.2 abc")
	for version, want := range map[string]health.Code{
		"v1.37.0+skerry.1 x": "", "v1.38.0+skerry.1 x": "", "v1.39.0+skerry.1 x": "version-skipped", "v1.36.9+skerry.1 x": "version-too-old",
	} {
		err := Data{Dir: dir, Version: version}.Check()
		if problem, _ := health.As(err); problem.Code != want || (err == nil) != (want == "") {
			t.Errorf("%s: %v", version, err)
		}
	}
}

func TestOnlyAVersionThatNeverServedIsUndone(t *testing.T) {
	for _, serves := range []bool{false, true} {
		next := Data{Dir: served(t, "v1.37.0 a"), Version: "v1.37.1 b"}
		for attempt := range 2 { // A crash loop must not replace the snapshot.
			if took, err := next.Begin(); err != nil || took != (attempt == 0) {
				t.Fatalf("attempt %d took a snapshot: %v, %v", attempt, took, err)
			}
			write(t, next.Dir, "state.db", "touched")
			write(t, next.Dir, "state.db-wal", "touched")
		}
		want := "original"
		if serves {
			want = "touched"
			if err := next.Served(); err != nil {
				t.Fatal(err)
			}
		}
		undone, err := next.Undo()
		database, _ := os.ReadFile(next.Dir.Server("db", "state.db"))
		_, noLog := os.Stat(next.Dir.Server("db", "state.db-wal"))
		if err != nil || undone == serves || string(database) != want || (noLog == nil) != serves {
			t.Errorf("served %v: undone %v, %v, leaving %q", serves, undone, err, database)
		}
	}
}
