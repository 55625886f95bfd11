package upgrade

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"skerry/pkg/health"
	"skerry/pkg/release"
)

// Machine is a node, or a server that has none.
type Machine struct {
	Name, Version string
	Labels        labels.Set
	Server        bool
	// Healthy says that its Node is Ready, and that a server's API answers. Down is for how long it has not been.
	Healthy bool
	Down    time.Duration
}

// Cluster is what the leader sees.
type Cluster struct {
	Machines []Machine
	Leader   string
	// Minor is the Kubernetes that the servers act as, and MinorSettled says that all of them do.
	Minor        uint
	MinorSettled bool
	// Pinned says that a server's own emulated-version keeps them there.
	Pinned bool
	// Rotating says that machines are restarting for new CAs.
	Rotating bool
	// DNSSettled says that no pod of CoreDNS is being replaced.
	DNSSettled bool
	// Lasted returns the time since the leader first asked about a key.
	Lasted func(key string) time.Duration
}

const codeRefused health.Code = "upgrade-refused"

// Begin checks what the leader can tell by itself, and returns the new roll. dropped are the APIs in use that the
// release no longer serves.
func Begin(id string, r Request, c Cluster, dropped []string) Roll {
	roll := Roll{ID: id, Version: r.Version.String(), URL: r.URL, DryRun: r.DryRun, Pace: r.Pace, Phase: Checking}
	// The leader is the last server, so that the controllers move once.
	turn := func(m Machine) int {
		switch {
		case m.Name == c.Leader:
			return 1
		case m.Server:
			return 0
		}
		return 2
	}
	machines := slices.SortedFunc(slices.Values(c.Machines), func(a, b Machine) int {
		return cmp.Or(cmp.Compare(turn(a), turn(b)), cmp.Compare(a.Name, b.Name))
	})
	for _, m := range machines {
		if r.chooses(m) {
			roll.Nodes = append(roll.Nodes, Target{Name: m.Name, Server: m.Server, From: m.Version, Step: Asked})
		}
	}
	if c.Rotating {
		return roll.Stop("the CAs are being replaced; let that stage end first")
	}
	if err := cmp.Or(r.checkChoice(machines), r.checkVersions(c), r.checkAPIs(dropped)); err != nil {
		return roll.Stop(err.Error())
	}
	return roll
}

func (r Request) chooses(m Machine) bool {
	return (r.Nodes == nil || slices.Contains(r.Nodes, m.Name)) && r.Selector.Matches(m.Labels)
}

func (r Request) checkChoice(machines []Machine) error {
	for _, name := range r.Nodes {
		if !slices.ContainsFunc(machines, func(m Machine) bool { return m.Name == name }) {
			return health.New(codeRefused, "there is no node %.64q", name).Fix("`skerry node list` shows the names")
		}
	}
	if !slices.ContainsFunc(machines, r.chooses) {
		return health.New(codeRefused, "no node is chosen").Fix("check the selector")
	}
	for _, m := range machines {
		switch {
		case m.Healthy:
		case m.Server:
			return health.New(codeRefused, "the server %s is not healthy", m.Name).Fix("mend it or remove it: `skerry member list` says more")
		case r.chooses(m):
			return health.New(codeRefused, "the node %s is not Ready", m.Name).Fix("mend it, or leave it out with --nodes or --selector")
		}
	}
	return nil
}

// checkVersions holds the cluster to Kubernetes's rules of skew, as it will be afterwards.
func (r Request) checkVersions(c Cluster) error {
	to, machines, minor := r.Version, c.Machines, c.Minor
	for _, m := range machines {
		runs, err := release.Parse(m.Version)
		switch chosen := r.chooses(m); {
		case chosen && m.Server && to.Minor < minor:
			return health.New(codeRefused, "the cluster runs Kubernetes 1.%d, and 1.%d cannot read its data", minor, to.Minor).
				Fix("to go back, restore a snapshot from that time")
		case chosen && m.Server && to.Minor > minor+1:
			return health.New(codeRefused, "the cluster runs Kubernetes 1.%d, and cannot skip a minor version to 1.%d", minor, to.Minor).
				Fix("upgrade to a v1.%d release first", minor+1)
		case chosen && !m.Server && to.Minor+release.MaxLag < minor:
			return health.New(codeRefused, "%s is too far behind the servers' Kubernetes 1.%d", to, minor).Fix("choose a newer release")
		case chosen && !m.Server && c.Pinned && to.Minor > minor:
			return health.New(codeRefused, "the agent %s would be ahead of the servers, whose emulated-version is 1.%d", m.Name, minor).
				Fix("take that argument out, or leave the agents out with --nodes or --selector")
		case chosen || err != nil:
		case m.Server && runs.Before(to) && slices.ContainsFunc(machines, func(m Machine) bool { return !m.Server && r.chooses(m) }):
			return health.New(codeRefused, "agents would be ahead of the server %s, which runs %s", m.Name, runs).Fix("upgrade the servers first")
		case !m.Server && to.Minor > minor && runs.Minor+release.MaxLag < to.Minor:
			return health.New(codeRefused, "the agent %s runs %s, too far behind %s", m.Name, runs, to).Fix("upgrade it to the servers' release first")
		}
	}
	return nil
}

func (r Request) checkAPIs(dropped []string) error {
	if len(dropped) == 0 || r.IgnoreAPIs {
		return nil
	}
	return health.New(codeRefused, "since the servers started, clients have used %s, which %s does not serve", health.Few(dropped, 10), r.Version).
		Fix("move those clients to newer APIs, and then add --%s", KeyIgnoreAPIs)
}
