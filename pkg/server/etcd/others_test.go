package etcd

import (
	"errors"
	"reflect"
	"testing"
	"time"

	"skerry/pkg/datadir"
	"skerry/pkg/joinapi"
	"skerry/pkg/pki"
	"skerry/pkg/server/datastore"
)

var (
	noon      = time.Date(2026, time.June, 1, 12, 0, 0, 0, time.UTC)
	first     = joinapi.Generation{EtcdCA: "1", Founded: noon}
	second    = joinapi.Generation{EtcdCA: "2", Founded: noon.Add(time.Minute)}
	third     = joinapi.Generation{EtcdCA: "3", Founded: noon.Add(time.Hour)}
	b, c      = joinapi.Server{Name: "b"}, joinapi.Server{Name: "c"}
	onlyB     = []joinapi.Server{b}
	bothPeers = datastore.Peers{Generation: first, Servers: []joinapi.Server{b, c}}
)

func TestAServerFollowsTheNewestGenerationThatAnswers(t *testing.T) {
	next, found := successor(bothPeers, first, []answer{{generation: third}, {generation: second}, {generation: first}})
	if !found || next.Generation != third {
		t.Errorf("it follows %+v", next.Generation)
	}
	answers := []answer{{generation: first}, {generation: third, err: errors.ErrUnsupported}}
	if _, found := successor(bothPeers, second, answers); found {
		t.Error("it follows an older generation, or one that was not proved")
	}
}

func TestServersFromBeforeAResetAreLookedForButRemovedOnesAreNot(t *testing.T) {
	if removed := remember(bothPeers, first, onlyB, noon); len(removed.Former) > 0 {
		t.Errorf("it still looks for %v", removed.Former)
	}
	reset := remember(remember(bothPeers, second, nil, noon), second, onlyB, noon)
	want := datastore.Peers{Generation: second, Servers: onlyB, Former: []joinapi.Server{c}}
	if !reflect.DeepEqual(reset, want) {
		t.Errorf("it remembers %+v", reset)
	}
	if later := remember(reset, second, onlyB, noon.Add(2*formerTime)); len(later.Former) > 0 {
		t.Errorf("it looks for %v for ever", later.Former)
	}
}

func TestAnOutdatedServerIsReportedOnlyIfItStaysSo(t *testing.T) {
	rounds, answers := map[string]int{}, []answer{{address: "b", generation: first}, {address: "c", generation: second}}
	for round := range slowRounds + 1 {
		problems := process{}.strays(second, answers, rounds)
		if want := round / slowRounds; len(problems) != want {
			t.Fatalf("round %d gives %v", round, problems)
		}
	}
}

func TestAServersTokensGoOnlyToItsOwnCluster(t *testing.T) {
	dir := datadir.Dir(t.TempDir())
	retired := pki.Token{CAHash: pki.HashCA([]byte("own")), User: pki.ServerUser, Password: "retired"}
	current, other := retired, pki.Token{CAHash: pki.HashCA([]byte("other")), User: pki.ServerUser, Password: "other"}
	current.Password = "current"
	if err := errors.Join(datastore.SaveToken(dir, retired), datastore.SaveToken(dir, current)); err != nil {
		t.Fatal(err)
	}
	for name, test := range map[string]struct {
		configured pki.Token
		stay       bool
		want       []pki.Token
	}{
		"a bare password":         {pki.Token{Password: "retired"}, false, []pki.Token{retired, current}},
		"another's, with data":    {other, true, []pki.Token{current, retired}},
		"another's, with no data": {other, false, []pki.Token{other}},
	} {
		got := process{Spec: Spec{Dir: dir, Token: test.configured}}.tokens(test.stay)
		if !reflect.DeepEqual(got, test.want) {
			t.Errorf("%s gives %d tokens, or the wrong ones", name, len(got))
		}
	}
}
