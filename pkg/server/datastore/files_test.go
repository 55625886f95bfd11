package datastore

import (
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
