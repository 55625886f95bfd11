package upgrade

import (
	"slices"
	"time"

	"skerry/pkg/health"
	"skerry/pkg/release"
)

// dnsDelay lets a new leader apply its CoreDNS, and dnsLimit is for one that never settles.
const dnsDelay, dnsLimit = 5 * time.Second, 2 * time.Minute

// Advance takes the steps that need only a decision. The caller takes the snapshot while the roll is Saving, and
// drains the nodes that are Draining.
func (r Roll) Advance(c Cluster) Roll {
	if !r.Active() {
		return r
	}
	r.Reason = ""
	r = r.giveUpSilent(c)
	for _, node := range r.Nodes {
		// The others of its batch end their own turns first.
		if node.Step == Failed && len(r.At(Restarting)) > 0 {
			return r
		} else if node.Step == Failed {
			return r.Stop(node.Name + ": " + node.Failure)
		}
	}
	switch left := len(r.Nodes) - len(r.At(Done)); {
	case r.Phase == Checking && len(r.At(Asked, Fetching)) > 0, r.Phase == Saving:
	case r.Phase == Checking && (r.DryRun || left == 0):
		r.Phase = Finished
	case r.Phase == Checking && slices.ContainsFunc(r.Nodes, func(node Target) bool { return node.Server && node.Step != Done }):
		r.Phase = Saving
	case r.Phase == Checking: // Agents do not touch the data, and another snapshot would push out the one from before.
		r.Phase = Rolling
	case len(r.At(Draining, Restarting)) == 0:
		return r.nextTurn(c)
	}
	return r
}

func (r Roll) giveUpSilent(c Cluster) Roll {
	for _, node := range r.Nodes {
		i := slices.IndexFunc(c.Machines, func(m Machine) bool { return m.Name == node.Name })
		switch lasted := c.Lasted(r.ID + "/" + node.Name + "/" + string(node.Step)); {
		case node.Step == Done || node.Step == Failed:
		case i < 0:
			r = r.With(node.Name, func(t *Target) { t.Fail("it has left the cluster") })
		case node.Step == Fetching && c.Machines[i].Down > answerLimit: // Writing the binary can stall a slow disk for a moment.
			r = r.With(node.Name, func(t *Target) { t.Fail("it is no longer Ready; look at that machine") })
		case node.Step == Asked && lasted > answerLimit:
			r = r.With(node.Name, func(t *Target) {
				t.Fail("it does not answer; see whether it is on, and if its release has no `skerry upgrade`, swap its binary by hand once")
			})
		case node.Step == Restarting && lasted > r.Timeout+returnLimit:
			r = r.With(node.Name, func(t *Target) { t.Fail("it has not come back; look at that machine") })
		}
	}
	return r
}

// nextTurn begins that of one server, or of a batch of agents.
func (r Roll) nextTurn(c Cluster) Roll {
	waiting := slices.DeleteFunc(slices.Clone(r.Nodes), func(node Target) bool { return node.Step == Done })
	to, _ := release.Parse(r.Version) // The roll began with it.
	var down []string
	allAtVersion := true
	for _, m := range c.Machines {
		if m.Server && !m.Healthy {
			down = append(down, m.Name)
		}
		runs, _ := release.Parse(m.Version) // One that is not known is old.
		allAtVersion = allAtVersion && (!m.Server || runs.Minor >= to.Minor)
	}
	serversDone := len(waiting) == 0 || !waiting[0].Server
	switch {
	case len(down) > 0:
		r.Reason = "the server " + health.List(down) + " to be healthy"
	case serversDone && c.Pinned && len(waiting) == 0:
		r.Phase = Finished
	case serversDone && allAtVersion && (c.Minor < to.Minor || !c.MinorSettled):
		r.Reason = "the servers to stop acting as the older Kubernetes"
	case len(waiting) == 0:
		r.Phase = Finished
	case r.Paused:
	case serversDone && r.awaitsDNS(c):
		// A node that is restarting does not hear that the old pod has gone.
		r.Reason = "CoreDNS to be rolled out"
	case serversDone:
		return r.beginTurn(waiting[:min(r.Batch, len(waiting))])
	default:
		return r.beginTurn(waiting[:1])
	}
	return r
}

func (r Roll) awaitsDNS(c Cluster) bool {
	lasted := c.Lasted(r.ID + "/dns")
	return lasted < dnsDelay || !c.DNSSettled && lasted < dnsLimit
}

func (r Roll) beginTurn(nodes []Target) Roll {
	for _, node := range nodes {
		r = r.With(node.Name, func(t *Target) {
			if t.Step = Restarting; r.Drain {
				t.Step = Draining
			}
		})
	}
	return r
}
