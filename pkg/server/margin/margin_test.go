package margin

import (
	"net/netip"
	"regexp"
	"strings"
	"testing"
	"time"

	"skerry/pkg/config"
	"skerry/pkg/joinapi"
	"skerry/pkg/server/datastore"
	"skerry/pkg/upstream/storage"
)

var (
	up      = sighting{api: Healthy}
	off     = sighting{api: NoAnswer, peer: peerSilent}
	stopped = sighting{api: NoAnswer, peer: peerRefused}
	cutOff  = sighting{api: NoDatastore, peer: peerBlocked}
	closed  = datastore.Failure{PortClosed: true}
)

// seenBy returns a survey of voters named a, b and so on, which a leads.
func seenBy(self string, sightings ...sighting) survey {
	s := survey{self: self, leader: 1, seen: map[string]sighting{}}
	for i, sight := range sightings {
		name, addr := string(rune('a'+i)), netip.AddrFrom4([4]byte{192, 168, 1, byte(10 + i)})
		server := joinapi.Server{Name: name, Addrs: []netip.AddrPort{netip.AddrPortFrom(addr, 6443)}}
		s.Servers = append(s.Servers, datastore.Server{Server: server, NodeUID: "first"})
		s.peers = append(s.peers, storage.Peer{ID: uint64(i + 1), Name: name, Addr: netip.AddrPortFrom(addr, 2380)})
		s.seen[name] = sight
	}
	return s
}

func (s survey) leaderless() survey { s.leader = 0; return s }
func (s survey) external() survey   { s.peers, s.leader = nil, 0; return s }

func (s survey) told(records map[string]datastore.Unreached) survey { s.Unreached = records; return s }

// lasting returns the problems of a survey that has not changed for some time.
func lasting(s survey, d time.Duration) string {
	var r reporter
	start, text := time.Now(), ""
	r.problems(start, s.members())
	for _, problem := range r.problems(start.Add(d), s.members()) {
		text += string(problem.Code) + ": " + problem.Error() + "\n"
	}
	return text
}

func mustMatch(t *testing.T, text, pattern string) {
	t.Helper()
	if !regexp.MustCompile("^" + pattern + "\n?$").MatchString(text) {
		t.Errorf("got %q, want %q", text, pattern)
	}
}

func TestMarginAndProblems(t *testing.T) {
	const last, maybe = "2 of 3 voters answer; the next failure stops", "2 of 3 voters answer; the next failure may stop"
	inbound := map[string]datastore.Unreached{"a": {"b": closed}, "c": {"b": closed}}
	outbound := map[string]datastore.Unreached{"b": {"a": closed, "c": closed}}
	oneWay := sighting{api: Healthy, peer: peerBlocked}
	learning := seenBy("a", up, up, off)
	learning.peers[2].Learner = true
	for name, c := range map[string]struct {
		survey
		margin, problems string
		port             bool
	}{
		"two": {seenBy("a", up, up), "2 of 2 voters answer; the next failure stops", "", false},
		"three": {
			seenBy("a", up, up, up), "3 of 3 voters answer; the cluster survives one", "", false,
		},
		"five": {
			seenBy("a", up, up, up, up, up), "5 of 5 voters answer; the cluster survives 2", "", false,
		},
		"a learner does not count": {learning, "2 of 2", ".*server c .*", false},
		"off": {
			seenBy("a", up, off, up), last, ".*server b .*cannot tell.*member remove b`", false,
		},
		"stopped": {seenBy("a", up, stopped, up), last, ".*server b .*start skerry there.*", false},
		"hung": {
			seenBy("a", up, sighting{NoDatastore, peerHung}, up), last, ".*takes connections.*", false,
		},
		"private link down": {
			seenBy("a", up, sighting{NoDatastore, peerSilent}, up), last, ".*another address.*", false,
		},
		"blocked": {seenBy("a", up, cutOff, up), last, ".*server b .*is closed.*", true},
		"API down": {
			seenBy("a", up, sighting{api: NoAnswer}, up), "3 of 3", ".*its API does not.*", false,
		},
		"own API down": {seenBy("a", sighting{api: NoAnswer}, up, up), "3 of 3", "", false},
		"no quorum": {
			seenBy("a", up, off, off).leaderless(), "1 of 3 voters answer; this server has no quorum",
			".*server b .*cluster-reset`\n.*server c .*", false,
		},
		"inbound": {
			seenBy("a", up, oneWay, up).told(inbound), maybe, ".*server b .*a and c cannot.*", true,
		},
		"inbound, on itself":  {seenBy("b", up, up, up).told(inbound), maybe, ".*server b .*a and c cannot.*", true},
		"outbound":            {seenBy("a", up, up, up).told(outbound), maybe, ".*server b .*etcd on a and c.*", true},
		"outbound, on itself": {seenBy("b", oneWay, up, oneWay), maybe, ".*server b .*etcd on a and c.*", true},
		"one link, no evidence": {
			seenBy("c", up, up, up).told(map[string]datastore.Unreached{"a": {"b": {}}}), maybe, ".*server b .*", false,
		},
		"the record of one that is off": {
			seenBy("a", up, off, up).told(outbound), last, ".*server b .*cannot tell.*", false,
		},
		"external": {
			seenBy("a", up, up).external(), "2 of 2 servers answer; the cluster survives one", "", false,
		},
		"external, one down": {
			seenBy("a", up, sighting{api: NoAnswer}).external(), "1 of 2 servers answer; the next failure stops",
			".*server b .*does not answer.*", false,
		},
	} {
		t.Run(name, func(t *testing.T) {
			summary, problems := c.members()[0].Margin.Summary, lasting(c.survey, 20*time.Second)
			mustMatch(t, summary, c.margin+".*")
			mustMatch(t, problems, c.problems)
			if problems != "" && !strings.Contains(problems, summary) || strings.Contains(problems, "2380") != c.port {
				t.Errorf("it must tell the margin, and name the port: %t, but is %s", c.port, problems)
			}
			mustMatch(t, lasting(c.survey, time.Second), "")
		})
	}
}

func TestAStartingServerHasLongerThanASilentOne(t *testing.T) {
	mustMatch(t, lasting(seenBy("a", up, sighting{api: NoDatastore}), 10*time.Second), "")
	mustMatch(t, lasting(seenBy("a", up, off), 10*time.Second), "server-unhealthy: .*")
}

func TestRemovals(t *testing.T) {
	s := seenBy("a", up, off, up)
	for name, safe := range map[string]bool{"b": true, "c": false, "unknown": true} {
		if err := CheckRemoval(s.members(), name); (err == nil) != safe {
			t.Errorf("removing %s: %v", name, err)
		}
	}
	s = seenBy("a", up, up, up)
	for removal, want := range map[datastore.Removal]string{
		{NodeUID: "first"}:             "removal-pending: .* c is pending.*member keep c.*",
		{NodeUID: "first", Held: true}: "removal-pending: .* c is on hold.*member keep c.*member remove c.*",
		{NodeUID: "earlier"}:           "",
	} {
		s.Removals = datastore.Removals{"c": removal}
		mustMatch(t, lasting(s, 0), want)
	}
}

func TestDifferences(t *testing.T) {
	s := seenBy("a", up, up, up, up)
	s.Settings = config.Cluster{Domain: "old"}
	s.Configured = map[string]config.Cluster{"a": s.Settings, "b": {Domain: "new"}}
	usual := map[string]string{"shop.yaml": "1"}
	// d has recorded nothing yet.
	s.Fingerprints = map[string]datastore.Fingerprints{
		"a": {Manifests: map[string]string{"shop.yaml": "2", "own.yaml": "1", "two.yaml": "1"}},
		"b": {Manifests: map[string]string{"shop.yaml": "1", "two.yaml": "1"}},
		"c": {Manifests: usual, Keys: map[string]string{"etcd-arg": "1"}},
	}
	const setting = `servers-disagree: cluster-domain is "new" on b and "old" in the cluster; .*`
	mustMatch(t, lasting(s, time.Second), setting)
	mustMatch(t, lasting(s, time.Minute), setting+"\nmanifests-differ: the servers' manifests differ: "+
		"own.yaml is on a, but not on b and c; shop.yaml on a is not the same as on b and c; "+
		"c lacks two.yaml, which is on a and b; make .*")
	if got := s.members()[2].Differences[0]; got.Kind != Key || got.Name != "etcd-arg" {
		t.Errorf("c differs in %v", got)
	}
}
