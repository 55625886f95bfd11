package margin

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"skerry/pkg/network/plan"
	"skerry/pkg/server/datastore"
	"skerry/pkg/upstream/storage"
)

// survey is all that one look at the servers has found.
type survey struct {
	datastore.Overview
	self string
	// peers is empty without embedded etcd, and leader is 0 while this server's member has none.
	peers  []storage.Peer
	leader uint64
	seen   map[string]sighting
}

// members returns the servers, and any other member of embedded etcd.
func (s survey) members() []Member {
	var members []Member
	for _, server := range s.Servers {
		member := Member{Name: server.Name, APIHealth: s.seen[server.Name].api}
		if len(server.Addrs) > 0 {
			member.API = server.Addrs[len(server.Addrs)-1].String()
		}
		if removal, pending := s.Removals.Of(server); pending && removal.Held {
			member.Removal = Held
		} else if pending {
			member.Removal = Waiting
		}
		members = append(members, member)
	}
	for _, peer := range s.peers {
		i := slices.IndexFunc(members, func(m Member) bool { return m.Name == peer.Name })
		if i < 0 {
			i, members = len(members), append(members, Member{Name: peer.Name})
		}
		member := &members[i]
		member.Peer, member.Learner, member.Leader = peer.Addr.String(), peer.Learner, peer.ID == s.leader
		if member.PeerHealth = Healthy; s.seen[peer.Name].peer != peerAnswers {
			member.PeerHealth = NoAnswer
		}
	}
	s.blameLinks(members)
	margin, differences := marginOf(members, len(s.peers) > 0), differencesIn(s.Overview)
	for i := range members {
		member := &members[i]
		member.Self, member.Margin, member.Differences = member.Name == s.self, margin, differences[member.Name]
		if member.Trouble == "" && (member.PeerHealth == NoAnswer || member.APIHealth != Healthy) {
			member.Trouble, member.remedy = s.trouble(*member)
		}
	}
	return members
}

// trouble says what this server has seen of one. It names a port only if the host answers and the port does not.
func (s survey) trouble(m Member) (seen, remedy string) {
	look := fmt.Sprintf("`skerry status` on %s says why", m.Name)
	gone := fmt.Sprintf("if it is gone for good, run `skerry member remove %s`", m.Name)
	if len(s.peers) > 0 && m.Margin.Spare < 0 {
		gone = "if most servers are gone for good, stop skerry here and run `skerry server --cluster-reset`"
	}
	peer, _ := netip.ParseAddrPort(m.Peer) // Without one, nothing was seen of it.
	switch sight := s.seen[m.Name]; {
	case sight.closed():
		return fmt.Sprintf("its host answers at %s, but TCP port %d there is closed to this server",
				peer.Addr(), peer.Port()),
			fmt.Sprintf("let the port through the firewalls of %s, of this server, and between them", m.Name)
	case sight.peer == peerHung:
		return "its member of etcd takes connections, and then hangs or fails the handshake", look
	case sight.peer == peerRefused && sight.api == NoDatastore:
		return fmt.Sprintf("its API has no datastore, and %s refuses connections", peer),
			fmt.Sprintf("`skerry status` on %s says whether its etcd runs; if it does, a firewall rejects the port",
				m.Name)
	case sight.peer == peerRefused:
		return "its host refuses connections, as when skerry does not run there", "start skerry there; " + gone
	case sight.peer == peerSilent && m.APIHealth != "" && m.APIHealth != NoAnswer:
		return fmt.Sprintf("nothing answers at %s, although its API does at another address", peer.Addr()),
			"check the network between the servers' node-ip addresses"
	case sight.peer == peerSilent, m.Peer == "" && m.APIHealth == NoAnswer:
		return "it does not answer", "this server cannot tell whether it is down or cut off; " + gone
	case m.APIHealth == NoAnswer:
		return "its member of etcd answers, but its API does not", look
	case m.APIHealth == NoDatastore:
		return "its API is starting, or has no datastore", look
	}
	return "", ""
}

// unreached returns the voters that this server cannot reach.
func (s survey) unreached() datastore.Unreached {
	unreached := datastore.Unreached{}
	for _, peer := range s.peers {
		if sight := s.seen[peer.Name]; !peer.Learner && sight.peer != peerAnswers {
			unreached[peer.Name] = datastore.Failure{PortClosed: sight.closed()}
		}
	}
	return unreached
}

// link is the way from one voter to another, which is broken.
type link struct {
	from, to string
	datastore.Failure
}

// brokenLinks returns those between voters that take part in the cluster. Raft needs connections to open in only one
// direction, so a firewall that stops the other shows only to the caller, who tells the rest.
func (s survey) brokenLinks(members []Member) (links []link) {
	if s.leader == 0 {
		return nil // What the others have recorded may be old.
	}
	running := slices.DeleteFunc(slices.Clone(members), func(m Member) bool {
		return !m.votes() || m.PeerHealth != Healthy && m.APIHealth != Healthy
	})
	for _, from := range running {
		unreached := s.Unreached[from.Name]
		if from.Name == s.self {
			unreached = s.unreached()
		} else if from.APIHealth != Healthy {
			continue // It may be unable to record what it sees.
		}
		for _, to := range running {
			if failure, broken := unreached[to.Name]; broken {
				links = append(links, link{from.Name, to.Name, failure})
			}
		}
	}
	return links
}

// blameLinks puts the broken links down to the fewest voters, so that all servers name the same ones.
func (s survey) blameLinks(members []Member) {
	links := s.brokenLinks(members)
	weight := func(name string) (weight int) {
		for _, l := range links {
			// Of the two ends of one link, the one that was called.
			weight += map[string]int{l.from: 2, l.to: 3}[name]
		}
		return weight
	}
	for i := range members {
		if slices.ContainsFunc(links, func(l link) bool { return l.to == members[i].Name }) {
			members[i].PeerHealth = Healthy
		}
	}
	for len(links) > 0 {
		worst := &members[0]
		for i := range members {
			if weight(members[i].Name) > weight(worst.Name) {
				worst = &members[i]
			}
		}
		apart := func(l link) bool { return l.from != worst.Name && l.to != worst.Name }
		s.blame(worst, slices.DeleteFunc(slices.Clone(links), apart))
		links = slices.DeleteFunc(links, func(l link) bool { return !apart(l) })
	}
}

func (s survey) blame(m *Member, links []link) {
	var callers, called, parts []string
	for _, l := range links {
		if l.to == m.Name {
			callers = append(callers, l.from)
		} else {
			called = append(called, l.to)
		}
	}
	if len(callers) > 0 {
		parts = append(parts, and(callers)+" cannot connect to its member of etcd")
	}
	if len(called) > 0 {
		parts = append(parts, "it cannot connect to etcd on "+and(called))
	}
	m.PeerHealth, m.Trouble = Partial, strings.Join(parts, ", and ")
	m.hearsay = !slices.ContainsFunc(links, func(l link) bool { return l.from == s.self })
	m.remedy = "check the network between these servers; `skerry member list` on each shows what it sees"
	if slices.ContainsFunc(links, func(l link) bool { return l.PortClosed }) {
		m.Trouble += fmt.Sprintf(": the hosts answer, but TCP port %d is closed", plan.EtcdPeerPort)
		m.remedy = "let the port through in both directions, in the firewalls of these servers and between them"
	}
}
