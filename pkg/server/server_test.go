package server

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"skerry/pkg/atomicfile"
	"skerry/pkg/config"
	"skerry/pkg/datadir"
	"skerry/pkg/health"
	"skerry/pkg/network/plan"
	"skerry/pkg/server/datastore"
	"skerry/pkg/server/snapshot"
)

func write(t *testing.T, path, content string) {
	t.Helper()
	if err := atomicfile.Write(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

// usedDir returns the directory of a server that has had a cluster.
func usedDir(t *testing.T) datadir.Dir {
	t.Helper()
	dir := datadir.Dir(t.TempDir())
	write(t, dir.Server("tls", "server-ca.crt"), "a certificate")
	return dir
}

func TestAClusterThatIsOutOfReachIsNotReplaced(t *testing.T) {
	used, wiped, unmounted := usedDir(t), datadir.Dir(t.TempDir()), t.TempDir()
	for name, c := range map[string]struct {
		last location
		now  datadir.Dir
		want string
	}{
		"the same directory":      {location{used, "/"}, used, ""},
		"another that is named":   {location{used, unmounted}, wiped, ""},
		"a wiped one is given up": {location{wiped, "/"}, config.DefaultDataDir, ""},
		"data-dir has been lost":  {location{used, "/"}, config.DefaultDataDir, "set data-dir: " + string(used)},
		"its disk is missing":     {location{wiped, unmounted}, wiped, "mount that disk; for a new, empty cluster"},
		"a copy is under it":      {location{used, unmounted}, used, "mount that disk; to go on with the copy"},
	} {
		err := c.last.checkUnused(c.now)
		if problem, _ := health.As(err); (err == nil) != (c.want == "") || !strings.Contains(problem.Remedy, c.want) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestAServerThatHasLostItsDatabaseDoesNotStart(t *testing.T) {
	dir := usedDir(t)
	cfg := config.Config{DataDir: string(dir)}
	for _, state := range []string{"missing", "empty"} {
		if problem, _ := health.As(checkDatastore(cfg)); problem.Code != snapshot.DatastoreLost {
			t.Errorf("%s: %v", state, problem)
		}
		write(t, dir.Server("db", datastore.SQLiteName), "")
	}
	cfg.Control.Datastore.Endpoint = "postgres://db.example/skerry"
	if err := checkDatastore(cfg); err != nil {
		t.Errorf("with an external database: %v", err)
	}
}

func TestAResetIsCarriedOutOnce(t *testing.T) {
	cfg := config.Config{DataDir: t.TempDir()}
	cfg.Control.Datastore.RestorePath = filepath.Join(cfg.DataDir, "first")
	write(t, resetMarker(cfg), cfg.Control.Datastore.RestorePath+"\n")
	_, err := Reset(t.Context(), cfg, nil)
	if problem, _ := health.As(err); problem.Code != "reset-done" {
		t.Errorf("the same again: %v", err)
	}
	// Another snapshot is a new request, and one that fails may be repeated.
	cfg.Control.Datastore.RestorePath = filepath.Join(cfg.DataDir, "missing")
	for range 2 {
		_, err := Reset(t.Context(), cfg, nil)
		if problem, _ := health.As(err); err == nil || problem.Code == "reset-done" {
			t.Errorf("another: %v", err)
		}
	}
}

func TestTheStepsAfterARestoreFitTheDatastore(t *testing.T) {
	var cfg config.Config
	if got := nextSteps(cfg, config.SQLite); got != "Start the server." {
		t.Errorf("on SQLite: %s", got)
	}
	cfg.Control.Datastore.Reset = true
	got := nextSteps(cfg, config.EmbeddedEtcd)
	if !strings.Contains(got, "without cluster-reset. Then start the other") {
		t.Errorf("after a reset of etcd: %s", got)
	}
}

func TestOnlyAMemberOfEmbeddedEtcdListensForPeers(t *testing.T) {
	joins := config.Join{ServerURL: "https://server.example:6443"}
	for name, c := range map[string]struct {
		cfg  config.Config
		want bool
	}{
		"a lone server":       {config.Config{Role: config.RoleServer}, false},
		"a server that joins": {config.Config{Role: config.RoleServer, Join: joins}, true},
		"an agent":            {config.Config{Role: config.RoleAgent, Join: joins}, false},
	} {
		c.cfg.DataDir = t.TempDir()
		if got := Listeners(c.cfg).Etcd; (got == plan.EtcdPeerPort) != c.want {
			t.Errorf("%s: port %d", name, got)
		}
	}
}

func TestAServerWithoutAnAgentNeedsTheTunnelToPods(t *testing.T) {
	for mode, want := range map[config.EgressMode]int{
		config.EgressDisabled: 1, config.EgressAgent: 1, config.EgressPod: 0, config.EgressCluster: 0,
	} {
		if got := agentlessProblems(config.Cluster{Egress: mode}); len(got) != want {
			t.Errorf("%s: %v", mode, got)
		}
	}
}

func TestNoLastSnapshotIsTakenWhereThereWasNoCluster(t *testing.T) {
	dir := t.TempDir()
	path, err := KeepLastSnapshot(t.Context(), config.Config{DataDir: dir})
	if _, statErr := os.Stat(datadir.Dir(dir).Server("db")); path != "" || err != nil || statErr == nil {
		t.Errorf("saved %q (%v), or made a database", path, err)
	}
}
