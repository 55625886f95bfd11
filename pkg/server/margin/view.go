// Package margin tells how the servers are doing as one of them sees it: who answers, how many more may fail,
// whose removal is pending, and who differs. It needs no quorum.
package margin

import (
	"fmt"
	"strings"

	"skerry/pkg/health"
)

// Health is how a server's API, or its member of embedded etcd, answers.
type Health string

// The kinds of health. Scripts may rely on them.
const (
	Healthy  Health = "healthy"
	NoAnswer Health = "no-answer"
	// NoDatastore is an API that is starting, or is cut off from the datastore.
	NoDatastore Health = "no-datastore"
	// Partial is a member that takes part, although some connections to or from it fail.
	Partial Health = "partial"
)

// The states of a pending removal.
const (
	// Waiting goes ahead as soon as the quorum allows.
	Waiting = "waiting"
	// Held is that of a server whose Node is back. Only a command ends it.
	Held = "held"
)

// Member describes a server. Its JSON form is the output of `member list`.
type Member struct {
	Name string `json:"name"`
	// API is its advertised address, and Peer that of its member of embedded etcd.
	API     string `json:"api,omitempty"`
	Peer    string `json:"peer,omitempty"`
	Learner bool   `json:"learner,omitempty"`

	Self bool `json:"self,omitempty"`
	// Leader is that of embedded etcd.
	Leader     bool   `json:"leader,omitempty"`
	APIHealth  Health `json:"apiHealth,omitempty"`
	PeerHealth Health `json:"peerHealth,omitempty"`
	// Trouble is what was seen of a server that is not healthy.
	Trouble     string       `json:"trouble,omitempty"`
	Removal     string       `json:"removal,omitempty"`
	Differences []Difference `json:"differences,omitempty"`
	// Margin is the cluster's, and so the same for all.
	Margin Margin `json:"margin"`

	remedy string
	// hearsay says that only other servers have seen the trouble.
	hearsay bool
}

func (m Member) votes() bool { return m.Peer != "" && !m.Learner }

// Margin counts the voters of embedded etcd, or else the servers.
type Margin struct {
	Answering int `json:"answering"`
	Total     int `json:"total"`
	// Spare is how many more may fail. It is negative if too few answer.
	Spare   int    `json:"spare"`
	Summary string `json:"summary"`
}

func quorum(voters int) int { return voters/2 + 1 }

func marginOf(members []Member, embedded bool) Margin {
	var m Margin
	partial := 0
	for _, member := range members {
		state := member.APIHealth
		if embedded {
			state = member.PeerHealth
		}
		if embedded && !member.votes() {
			continue
		}
		switch m.Total++; state {
		case Healthy:
			m.Answering++
		case Partial:
			partial++
		}
	}
	counted, needed := "servers", 1
	if embedded {
		counted, needed = "voters", quorum(m.Total)
	}
	var outlook string
	switch m.Spare = m.Answering - needed; {
	case m.Spare > 1:
		outlook = fmt.Sprintf("the cluster survives %d failures", m.Spare)
	case m.Spare == 1:
		outlook = "the cluster survives one failure"
	case partial > 0 && m.Spare+partial >= 0:
		outlook = "the next failure may stop the cluster"
	case m.Spare == 0:
		outlook = "the next failure stops the cluster"
	case embedded:
		outlook = fmt.Sprintf("this server has no quorum, which takes %d", needed)
	default:
		outlook = "as far as this server can see, the cluster has stopped"
	}
	m.Summary = fmt.Sprintf("%d of %d %s answer; %s", m.Answering, m.Total, counted, outlook)
	return m
}

// CheckRemoval rejects the removal of a voter without which the others that answer have no quorum. etcd itself
// takes some seconds to notice that a member has gone.
func CheckRemoval(members []Member, name string) error {
	var silent []string
	left, voter := 0, false
	for _, member := range members {
		switch {
		case !member.votes():
		case member.Name == name:
			voter = true
		case member.PeerHealth == NoAnswer:
			silent = append(silent, member.Name)
		default:
			left++
		}
	}
	if !voter || len(silent) == 0 || left >= quorum(left+len(silent)) {
		return nil
	}
	return health.New("removal-unsafe", "removing %s would cost the quorum, since there is no answer from %s",
		name, and(silent)).Fix("first bring back or remove what does not answer")
}

// and joins names as a sentence does.
func and(names []string) string {
	if last := len(names) - 1; last > 0 {
		return strings.Join(names[:last], ", ") + " and " + names[last]
	}
	return strings.Join(names, "")
}
