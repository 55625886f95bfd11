// Package doctor finds what is wrong with a node. It joins the problems that the node reports with
// what it sees in the kernel itself, so it also works before an install and while skerry is down.
// It changes nothing on the host.
package doctor

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"skerry/pkg/health"
	"skerry/pkg/network/host"
	"skerry/pkg/network/ruleset"
	"skerry/pkg/nodeapi"
)

// timeout bounds the checks, which run side by side.
const timeout = 3 * time.Second

// exam is what the checks look at.
type exam struct {
	nodeapi.Status
	facts host.Facts
	rules func() ruleset.Ruleset
}

type check func(exam, context.Context) []health.Finding

var checks = []check{
	exam.kernelFeatures, exam.cgroups, exam.leftovers, exam.takenPorts, exam.clock, exam.certificates, exam.bothModes, exam.forwarding,
	exam.reversePaths, exam.closedPorts, exam.closedForwarding, exam.strayTranslations, exam.bypassedFirewall,
	exam.services, exam.resolverLoop, exam.tailnet, exam.peers, exam.tunnels,
	exam.lostServer, exam.returnPaths,
}

// Examine runs every check on this machine, which node and facts describe.
func Examine(ctx context.Context, node nodeapi.Status, facts host.Facts) nodeapi.Report {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	e := exam{Status: node, facts: facts, rules: sync.OnceValue(func() ruleset.Ruleset { return ruleset.Read(ctx, facts.Firewall) })}
	results := make([][]health.Finding, len(checks))
	faults := make([]string, len(checks))
	var all sync.WaitGroup
	for i, run := range checks {
		all.Go(func() {
			// The checks run inside the node's supervisor, which must outlive a fault in one.
			defer func() {
				if fault := recover(); fault != nil {
					faults[i] = fmt.Sprintf("a part of this node, because of a fault in skerry: %v", fault)
				}
			}()
			results[i] = run(e, ctx)
		})
	}
	all.Wait()
	findings := slices.Concat(results...)
	for _, problem := range node.Active() {
		if !e.outdated(problem, findings) {
			findings = append(findings, health.Finding{Problem: problem})
		}
	}
	unchecked := append(e.unchecked(), slices.DeleteFunc(faults, func(fault string) bool { return fault == "" })...)
	return nodeapi.Report{Node: node.Plan.NodeName, Running: node.Running(), Findings: fold(findings), Unchecked: unchecked}
}

// outdated reports whether a check has just looked at what the node noticed some time ago.
func (e exam) outdated(active health.Problem, fresh []health.Finding) bool {
	switch active.Code {
	case codePeer, codeTailnet:
		return true
	case codePortsClosed, codeForwardingClosed, codeMasquerade:
		return len(e.rules().Unread) == 0
	}
	return slices.ContainsFunc(fresh, func(f health.Finding) bool { return f.Problem == active })
}

func (e exam) unchecked() []string {
	notes := []string{}
	for _, table := range e.rules().Unread {
		notes = append(notes, "the rules of "+table)
	}
	switch {
	case e.Agentless:
	case !e.Running():
		notes = append(notes, "Services, because skerry is not running")
	case e.API == nil:
		notes = append(notes, "Services, because the API did not answer in time")
	}
	return notes
}

// networked reports whether the node has, or would have, a network for pods.
func (e exam) networked() bool { return !e.Agentless && len(e.Plan.Internal) > 0 }

// changedHost reports whether skerry has set the host up since it booted.
func (e exam) changedHost() bool {
	return e.Running() || e.Joined && slices.ContainsFunc(e.facts.Interfaces, host.Interface.Own)
}
