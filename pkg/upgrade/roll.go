package upgrade

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"skerry/pkg/health"
	"skerry/pkg/joinapi"
)

// Phase is how far an upgrade has come.
type Phase string

// The phases, in order.
const (
	// Checking has every node fetch and check the release, before any of them restarts.
	Checking Phase = "checking"
	Saving   Phase = "saving"
	Rolling  Phase = "rolling"
	Finished Phase = "finished"
	Stopped  Phase = "stopped"
)

// Step is how far one node has come.
type Step string

// The steps, in order.
const (
	Asked      Step = "asked"
	Fetching   Step = "fetching"
	Staged     Step = "checked"
	Draining   Step = "draining"
	Restarting Step = "restarting"
	Done       Step = "done"
	Failed     Step = "failed"
)

const maxFailure = 600

// Roll is the state of an upgrade. Its JSON form is a stored format, and the output of `upgrade status`.
type Roll struct {
	ID      string `json:"id,omitempty"`
	Version string `json:"version,omitempty"`
	URL     string `json:"url,omitempty"`
	DryRun  bool   `json:"dryRun,omitempty"`
	Pace    `json:",omitzero"`
	Phase   Phase `json:"phase,omitempty"`
	// Reason says why it has stopped, or what it waits for.
	Reason   string `json:"reason,omitempty"`
	Snapshot string `json:"snapshot,omitempty"`
	// Nodes are in the order of their turns.
	Nodes []Target `json:"nodes,omitempty"`
	// Cordoned are the nodes that an upgrade has cordoned, and so must uncordon.
	Cordoned []string `json:"cordoned,omitempty"`
	// Nudges counts the commands that have changed the ConfigMap, so that the leader reads it at once.
	Nudges int `json:"nudges,omitempty"`
}

// Target is one node of an upgrade.
type Target struct {
	Name    string `json:"name"`
	Server  bool   `json:"server,omitempty"`
	From    string `json:"from"`
	Step    Step   `json:"step"`
	Failure string `json:"failure,omitempty"`
}

// Active reports whether nodes have a part in it.
func (r Roll) Active() bool { return r.Phase == Checking || r.Phase == Saving || r.Phase == Rolling }

// At returns the names of the nodes that are at one of the steps.
func (r Roll) At(steps ...Step) (names []string) {
	for _, node := range r.Nodes {
		if slices.Contains(steps, node.Step) {
			names = append(names, node.Name)
		}
	}
	return names
}

// With returns the roll after a change of one node's entry.
func (r Roll) With(name string, change func(*Target)) Roll {
	r.Nodes = slices.Clone(r.Nodes)
	for i := range r.Nodes {
		if r.Nodes[i].Name == name {
			change(&r.Nodes[i])
		}
	}
	return r
}

// Fail notes why a node cannot go on. The text may be a node's own.
func (t *Target) Fail(why string) {
	t.Step, t.Failure = Failed, fmt.Sprintf("%.*s", maxFailure, strings.Map(func(r rune) rune {
		if r < ' ' || r >= 0x7f && r < 0xa0 {
			return ' '
		}
		return r
	}, why))
}

// Hear takes a node's report.
func (r Roll) Hear(report joinapi.UpgradeReport) Roll {
	return r.With(report.Node, func(node *Target) {
		switch own := report.Roll == r.ID; {
		case report.Version == r.Version:
			node.Step, node.Failure = Done, ""
		case node.Step == Done || node.Step == Failed:
		case own && report.Failure != "":
			node.Fail(report.Failure)
		case own && report.Staged && (node.Step == Asked || node.Step == Fetching):
			node.Step = Staged
		case node.Step == Asked:
			node.Step = Fetching
		}
	})
}

// Order returns what a node is to do.
func (r Roll) Order(name string) joinapi.UpgradeOrder {
	for _, node := range r.Nodes {
		if node.Name == name && r.Active() && node.Step != Done && node.Step != Failed {
			return joinapi.UpgradeOrder{Roll: r.ID, Version: r.Version, Switch: node.Step == Restarting, Limit: r.Timeout}
		}
	}
	return joinapi.UpgradeOrder{}
}

// Stop ends the roll for a reason.
func (r Roll) Stop(reason string) Roll {
	r.Phase, r.Reason = Stopped, reason
	return r
}

// Hindered notes why the leader could not take a step. The next step that it takes clears that.
func (r Roll) Hindered(err error) Roll {
	if r.Active() {
		r.Reason = fmt.Sprintf("an error to pass: %.*s", maxFailure, err)
	}
	return r
}

// Summary says in a line where the upgrade stands.
func (r Roll) Summary() string {
	done := fmt.Sprintf("%d of %d nodes run %s", len(r.At(Done)), len(r.Nodes), r.Version)
	switch {
	case r.Phase == "":
		return "No upgrade has been asked for."
	case r.Phase == Stopped:
		return "The upgrade has stopped: " + r.Reason
	case r.Phase == Finished && r.DryRun:
		return fmt.Sprintf("The upgrade to %s has passed every check, and nothing was changed.", r.Version)
	case r.Phase == Finished:
		return "The upgrade is finished: " + done + "."
	case r.Paused:
		return "The upgrade is paused: " + done + "."
	case r.Reason != "":
		return done + ". The upgrade waits for " + r.Reason + "."
	case r.Phase == Checking:
		return "The nodes fetch and check " + r.Version + "."
	case r.Phase == Saving:
		return "A snapshot is being taken."
	}
	return done + "."
}

// Problems returns the one of an upgrade that has stopped.
func (r Roll) Problems() []health.Problem {
	if r.Phase != Stopped || r.DryRun {
		return nil
	}
	return []health.Problem{health.New("upgrade-stopped", "the upgrade has stopped: %s", r.Reason).
		Fix("on a server, `skerry upgrade resume` tries again, and `skerry upgrade cancel` gives it up")}
}

// The times after which the leader gives a node up: one that has not answered at all, and beyond the roll's timeout,
// one that has come back with neither binary.
const answerLimit, returnLimit = time.Minute, 5 * time.Minute
