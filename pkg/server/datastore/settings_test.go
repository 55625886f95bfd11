package datastore

import (
	"cmp"
	"encoding/json"
	"net/netip"
	"strings"
	"testing"

	"skerry/pkg/config"
	"skerry/pkg/datadir"
	"skerry/pkg/health"
	"skerry/pkg/joinapi"
	"skerry/pkg/pki"
)

type servers struct {
	t     *testing.T
	store memory
	dirs  map[string]datadir.Dir
	last  *Records
	// backend is what the next server's file says.
	backend config.Backend
}

// start starts a server whose file has this cluster-domain.
func (s *servers) start(name, domain string) (err error) {
	if s.dirs[name] == "" {
		s.dirs[name] = serverFiles(s.t, nil)
	}
	records, err := Enter(s.t.Context(), s.store, Arrival{
		Dir: s.dirs[name], Self: joinapi.Server{Name: name}, Token: pki.Token{Password: "t"},
		Settings: config.Cluster{
			Domain: domain, ServiceRanges: []netip.Prefix{netip.MustParsePrefix("10.43.0.0/16")},
			Backend: cmp.Or(s.backend, config.BackendVXLAN), BackendUnset: s.backend == "",
		},
	})
	if err == nil {
		s.last = records
	}
	return err
}

func (s *servers) mustHave(domain string) {
	s.t.Helper()
	must(s.t, s.last.Refresh(s.t.Context()))
	if got := s.last.Current.Get().Settings.Domain; got != domain {
		s.t.Fatalf("the cluster has %s, want %s", got, domain)
	}
}

func TestSettingsChangeOnlyWhenEveryServerAgrees(t *testing.T) {
	s := &servers{t: t, store: memory{}, dirs: map[string]datadir.Dir{}}
	must(t, s.start("a", "first"))
	must(t, s.start("a", "old"))
	s.mustHave("old") // Alone, its file decides.
	must(t, s.start("b", "old"))
	must(t, s.start("c", "old"))
	if problem, _ := health.As(s.start("d", "new")); problem.Code != "servers-disagree" {
		t.Errorf("a new server with other settings gets %v", problem)
	}
	for _, name := range []string{"b", "a", "c"} {
		s.mustHave("old")
		must(t, s.start(name, "new"))
	}
	s.mustHave("new")
	must(t, s.start("b", "old"))
	s.mustHave("new")

	must(t, s.start("a", "old"))
	s.mustHave("new")
	must(t, s.last.ChangeServers(t.Context(), func(r ServerList) ServerList { return r.Without("c") }))
	s.mustHave("old") // The one that objected has left.
}

func TestAServerOfAnotherBuildKeepsItsSay(t *testing.T) {
	s := &servers{t: t, store: memory{}, dirs: map[string]datadir.Dir{}}
	must(t, s.start("a", "old"))
	// The first release is on the list, and proposes nothing.
	must(t, s.last.ChangeServers(t.Context(), func(r ServerList) ServerList { return r.With(Server{Server: joinapi.Server{Name: "b"}}) }))
	must(t, update(t.Context(), s.store, ProposalsKey, func(all proposals) proposals {
		all["later"] = json.RawMessage(`{"future-key":1}`)
		return all
	}))
	must(t, s.start("a", "new"))
	s.mustHave("old")
	if !strings.Contains(string(s.store[ProposalsKey].value), "future-key") {
		t.Error("a later build's key was erased")
	}
}

func TestAClusterLeavesWireGuardOnlyWhenAnotherBackendIsWritten(t *testing.T) {
	s := &servers{t: t, store: memory{}, dirs: map[string]datadir.Dir{}}
	restart := func(name string, written, want config.Backend) {
		t.Helper()
		s.backend = written
		must(t, s.start(name, "local"))
		if got := s.last.Current.Get().Settings; got.Backend != want {
			t.Fatalf("after %s started with %q the cluster has %+v", name, written, got)
		}
	}
	restart("a", "", config.BackendVXLAN)
	restart("b", config.BackendVXLAN, config.BackendVXLAN)
	must(t, s.last.ChooseWireGuard(t.Context(), "not against a server's word"))
	restart("b", "", config.BackendVXLAN)

	must(t, s.last.ChooseWireGuard(t.Context(), "a node is far"))
	restart("a", "", config.BackendWireGuard)
	restart("c", "", config.BackendWireGuard)
	if reason := s.last.Current.Get().Settings.BackendReason; reason != "a node is far" {
		t.Errorf("the reason is %q", reason)
	}
	restart("a", config.BackendVXLAN, config.BackendWireGuard)
	restart("b", config.BackendVXLAN, config.BackendWireGuard)
	restart("c", config.BackendVXLAN, config.BackendVXLAN)

	for _, name := range []string{"a", "b"} {
		restart(name, config.BackendWireGuard, config.BackendVXLAN)
	}
	restart("c", config.BackendWireGuard, config.BackendWireGuard)
	for _, name := range []string{"a", "b", "c"} {
		restart(name, "", config.BackendWireGuard)
	}
}
