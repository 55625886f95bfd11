package margin

import (
	"strings"
	"time"

	"skerry/pkg/health"
)

// How long trouble must last before it is a problem.
const (
	// silenceGrace outlasts a quick restart. With two intervals it stays under 30 s, as does hearsayGrace with
	// those of two servers.
	silenceGrace = 9 * time.Second
	hearsayGrace = 4 * time.Second
	// startGrace is for a server that may be starting or joining.
	startGrace = 19 * time.Second
	// copyGrace lets the user copy a file to each server, and each server notice.
	copyGrace = 19 * time.Second
)

// maxNamed bounds the differences in one problem.
const maxNamed = 5

// reporter turns successive views into problems.
type reporter struct{ graces map[string]health.Grace }

func (r *reporter) problems(now time.Time, members []Member) (problems []health.Problem) {
	graces := map[string]health.Grace{}
	report := func(about string, period time.Duration, problem health.Problem) {
		key := string(problem.Code) + "/" + about
		grace := r.graces[key]
		if grace.Period = period; grace.Over(now, true) {
			problems = append(problems, problem)
		}
		graces[key] = grace
	}
	var manifests []string
	for _, m := range members {
		// This server's own parts report on themselves, but only the others can tell that they do not reach it.
		if m.Trouble != "" && (!m.Self || m.PeerHealth == Partial) {
			problem := health.New("server-unhealthy", "the server %s is not healthy: %s; %s",
				m.Name, m.Trouble, m.Margin.Summary)
			report(m.Name, m.grace(), problem.Fix("%s", m.remedy))
		}
		if m.Removal != "" {
			problems = append(problems, m.RemovalProblem())
		}
		if settings := m.details(Setting); len(settings) > 0 && !m.Self {
			problems = append(problems, health.New("servers-disagree", "%s", some(settings)).
				Fix("the cluster keeps its values until every server has been restarted with the same new ones"))
		}
		manifests = append(manifests, m.details(Manifest)...)
	}
	if len(manifests) > 0 {
		report("", copyGrace, health.New("manifests-differ", "the servers' manifests differ: %s", some(manifests)).
			Fix("make server/manifests the same on every server, since only the one that leads applies its own"))
	}
	r.graces = graces
	return problems
}

func (m Member) grace() time.Duration {
	switch {
	case m.hearsay:
		return hearsayGrace
	case m.Learner, m.APIHealth == NoDatastore && (m.Peer == "" || m.PeerHealth == Healthy):
		return startGrace
	}
	return silenceGrace
}

// RemovalProblem describes the pending removal of a member that has one.
func (m Member) RemovalProblem() health.Problem {
	const code = "removal-pending"
	if m.Removal == Held {
		return health.New(code, "the removal of the server %s is on hold: its Node was deleted, "+
			"but came back before its member could leave etcd", m.Name).
			Fix("run `skerry member keep %s` to cancel it, or `skerry member remove %[1]s` to carry it out", m.Name)
	}
	return health.New(code, "the removal of the server %s is pending: its Node was deleted, "+
		"and its member leaves etcd as soon as the quorum allows", m.Name).
		Fix("bring back the servers that do not answer, or run `skerry member keep %s` to cancel it", m.Name)
}

func (m Member) details(kind string) (details []string) {
	for _, difference := range m.Differences {
		if difference.Kind == kind {
			details = append(details, difference.Detail)
		}
	}
	return details
}

func some(details []string) string {
	if len(details) > maxNamed {
		details = append(details[:maxNamed:maxNamed], "`skerry member list` shows more")
	}
	return strings.Join(details, "; ")
}
