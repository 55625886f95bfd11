package guard

import (
	"errors"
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
		for attempt := range 2 { // A crash loop must not replace the copy.
			if took := begin(t, next); took != (attempt == 0) {
				t.Fatalf("attempt %d took a snapshot: %v", attempt, took)
			}
			write(t, next.Dir, "state.db", "touched")
			write(t, next.Dir, "state.db-wal", "touched")
			write(t, next.Dir, "state.db-journal", "touched")
		}
		want := "original"
		if serves {
			want = "touched"
			if err := next.Served(); err != nil {
				t.Fatal(err)
			}
		}
		undone, err := next.Undo()
		database, readErr := os.ReadFile(next.Dir.Server("db", "state.db"))
		_, noLog := os.Stat(next.Dir.Server("db", "state.db-wal"))
		_, noJournal := os.Stat(next.Dir.Server("db", "state.db-journal"))
		if err != nil || readErr != nil || undone == serves || string(database) != want || (noLog == nil) != serves || (noJournal == nil) != serves {
			t.Errorf("served %v: undone %v, %v, leaving %q", serves, undone, err, database)
		}
	}
}

// begin reports whether a snapshot was asked for.
func begin(t *testing.T, next Data) (took bool) {
	t.Helper()
	last := next.LastServed()
	if err := next.Begin(func(served string) error {
		took = served == last
		return nil
	}); err != nil {
		t.Fatal(err)
	}
	return took
}

func TestAnUpgradeOfEtcdBeginsWithOneSnapshotAndIsNotUndone(t *testing.T) {
	next := Data{Dir: served(t, "v1.37.0 a"), Version: "v1.37.1 b"}
	if err := os.Remove(next.Dir.Server("db", "state.db")); err != nil {
		t.Fatal(err)
	}
	full := errors.New("no room")
	if err := next.Begin(func(string) error { return full }); !errors.Is(err, full) {
		t.Errorf("without a snapshot it goes on: %v", err)
	}
	if !begin(t, next) || begin(t, next) {
		t.Error("there is not exactly one snapshot")
	}
	if undone, err := next.Undo(); undone || err != nil {
		t.Errorf("undone: %v, %v", undone, err)
	}
}

func TestADamagedHistoryStopsNoStart(t *testing.T) {
	for _, content := range []string{"", `{"serv`, `{"served":"v"}`} {
		data := Data{Dir: served(t, "v1.37.0 a"), Version: "v1.37.0 a"}
		if err := errors.Join(os.WriteFile(data.file(), []byte(content), 0o600), data.Check()); err != nil || begin(t, data) {
			t.Errorf("%q: %v", content, err)
		}
	}
}

func TestDataThatIsServedInEmulationStaysOpenToTheOlderBinary(t *testing.T) {
	older := Data{Dir: served(t, "v1.36.9+skerry.1 a"), Version: "v1.36.9+skerry.1 a"}
	newer := Data{Dir: older.Dir, Version: "v1.37.0+skerry.1 b"}
	newer.Minor = newer.ActingMinor()
	if !begin(t, newer) || newer.Served() != nil || begin(t, newer) || newer.ActingMinor() != 36 {
		t.Errorf("it acts as 1.%d, or takes another snapshot than the first", newer.ActingMinor())
	}
	if err := older.Check(); err != nil {
		t.Error(err)
	}
	if err := newer.ActAs(37); err != nil || older.Check() == nil || newer.ActingMinor() != 37 {
		t.Errorf("the older binary still opens it (%v)", err)
	}
}
