package datastore

import (
	"os"
	"testing"

	"skerry/pkg/config"
	"skerry/pkg/datadir"
)

func TestAServerStaysWithEtcdWhenItsMembersFilesAreGone(t *testing.T) {
	cfg := config.Config{DataDir: t.TempDir()}
	if kind := KindOf(cfg); kind != config.SQLite {
		t.Fatalf("a new server has %s", kind)
	}
	if err := (Peers{}).Save(datadir.Dir(cfg.DataDir)); err != nil {
		t.Fatal(err)
	}
	if kind := KindOf(cfg); kind != config.EmbeddedEtcd {
		t.Errorf("it has %s", kind)
	}
}

// SQLite would apply a log or a journal that stayed to the database that comes next.
func TestNoFileOfADatabaseStaysWhenItIsSetAside(t *testing.T) {
	dir := datadir.Dir(t.TempDir())
	if err := os.MkdirAll(dir.Server("db"), 0o700); err != nil {
		t.Fatal(err)
	}
	files := []string{"state.db", "state.db-wal", "state.db-journal", "state.db-shm", "state.db-revision"}
	for _, name := range files {
		if err := os.WriteFile(dir.Server("db", name), []byte(name), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	kept, err := SetAside(dir, SQLiteName)
	if err != nil {
		t.Fatal(err)
	}
	if moved, err := os.ReadDir(kept); err != nil || len(moved) != len(files) {
		t.Errorf("of %v, it moved %v: %v", files, moved, err)
	}
}
