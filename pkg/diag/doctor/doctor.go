// Package doctor finds what is wrong with a node. It joins the problems that the node reports with
// what it sees in the kernel itself, so it also works before an install and while skerry is down.
// It changes nothing on the host.
package doctor

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"skerry/pkg/health"
	"skerry/pkg/network/host"
	"skerry/pkg/network/ruleset"
	"skerry/pkg/nodeapi"
)

// timeout bounds the checks, which run side by side.
const timeout = 3 * time.Second

// Thorough is a wait that every check ends within.
const Thorough = timeout + 500*time.Millisecond

// exam is what the checks look at.
type exam struct {
	nodeapi.Status
	facts  host.Facts
	rules  func() ruleset.Ruleset
	doctor *Doctor
	// skip notes something that the check could not look at, and why.
	skip func(format string, args ...any)
}

// check looks at one subject.
type check struct {
	subject string
	run     func(exam, context.Context) []health.Finding
}

// vitalChecks need neither the host's facts nor its rules, and cost next to nothing.
var vitalChecks = []check{
	{"the disks", exam.disks}, {"the Node", exam.nodeConditions}, {"the pods", exam.sandboxes}, {"the cluster's DNS", exam.insideNames},
	{"CoreDNS's configuration", exam.corefile}, {"the memory", exam.memory},
}

const rulesSubject = "the host's rules"

var checks = append([]check{
	{"the kernel", exam.kernelFeatures}, {"cgroups", exam.cgroups}, {"leftovers", exam.leftovers}, {"free ports", exam.takenPorts},
	{"the clock", exam.clock}, {"certificates", exam.certificates}, {"forwarding", exam.forwarding}, {"rp_filter", exam.reversePaths},
	{rulesSubject, exam.hostRules}, {"Services", exam.services}, {"the resolvers", exam.resolverLoop},
	{"outside names", exam.outsideNames}, {"the tailnet", exam.tailnet}, {"the peers", exam.peers}, {"the tunnels", exam.tunnels},
	{"the path to the servers", exam.lostServer}, {"the return paths", exam.returnPaths},
	{"this server's address", exam.movedServer},
}, vitalChecks...)

// result is what one run of a check has given.
type result struct {
	started   time.Time
	findings  []health.Finding
	unchecked []string
}

// Doctor examines this machine, and remembers what each check last gave. Its zero value is ready to use.
type Doctor struct {
	mu   sync.Mutex
	last map[string]result
	// resolved says that the host's resolvers have answered before, so that they are not absent on purpose.
	resolved atomic.Bool
	// services is the last look at them for which the API answered. A server takes one often while any is in trouble.
	services atomic.Pointer[result]
}

// Examine runs every check on this machine, which node and facts describe. A check that takes longer than wait goes
// on, and what it last gave stands in for it.
func (d *Doctor) Examine(ctx context.Context, node nodeapi.Status, facts host.Facts, wait time.Duration) nodeapi.Report {
	started := time.Now()
	d.run(ctx, checks, exam{Status: node, facts: facts}, wait)

	d.mu.Lock()
	defer d.mu.Unlock()
	var findings []health.Finding
	unchecked := []string{}
	for _, c := range checks {
		last, known := d.last[c.subject]
		findings, unchecked = append(findings, last.findings...), append(unchecked, last.unchecked...)
		if !known || last.started.Before(started) && len(last.findings)+len(last.unchecked) == 0 {
			unchecked = append(unchecked, c.subject+", since that takes longer than usual; `skerry doctor` waits for it")
		}
	}
	fresh := func(subject string) bool { return !d.last[subject].started.Before(started) }
	for _, problem := range node.Active() {
		var outdated bool
		switch problem.Code { // A check may just have looked at what the node noticed some time ago.
		case codePeer:
			outdated = fresh("the peers") ||
				slices.ContainsFunc(d.last["the peers"].findings, func(f health.Finding) bool { return f.Code == codePeer })
		case codeTailnet:
			outdated = fresh("the tailnet")
		case codePortsClosed, codeForwardingClosed, codeMasquerade:
			outdated = fresh(rulesSubject) && len(d.last[rulesSubject].unchecked) == 0
		}
		if !outdated && !slices.ContainsFunc(findings, func(f health.Finding) bool { return f.Problem == problem }) {
			findings = append(findings, health.Finding{Problem: problem})
		}
	}
	return nodeapi.Report{Node: node.Plan.NodeName, Running: node.Running(), Findings: fold(findings), Unchecked: unchecked}
}

// Glance runs only the checks that cost next to nothing, and reports whether one has found something.
func (d *Doctor) Glance(ctx context.Context, node nodeapi.Status) bool {
	d.run(ctx, vitalChecks, exam{Status: node}, Thorough)
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.ContainsFunc(vitalChecks, func(c check) bool { return len(d.last[c.subject].findings) > 0 })
}

// run returns when the checks have ended, or after wait.
func (d *Doctor) run(ctx context.Context, checks []check, e exam, wait time.Duration) {
	limited, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeout)
	e.doctor, e.rules = d, sync.OnceValue(func() ruleset.Ruleset { return ruleset.Read(limited, e.facts.Firewall) })
	var all sync.WaitGroup
	for _, c := range checks {
		all.Go(func() { d.note(c.subject, c.take(limited, e)) })
	}
	waiting, done := context.WithTimeout(ctx, wait)
	go func() {
		all.Wait()
		cancel()
		done()
	}()
	<-waiting.Done()
}

func (c check) take(ctx context.Context, e exam) (r result) {
	r.started = time.Now()
	e.skip = func(format string, args ...any) { r.unchecked = append(r.unchecked, fmt.Sprintf(format, args...)) }
	// The checks run inside the node's supervisor, which must outlive a fault in one.
	defer func() {
		if fault := recover(); fault != nil {
			e.skip("%s, because of a fault in skerry: %v", c.subject, fault)
		}
	}()
	r.findings = c.run(e, ctx)
	return r
}

func (d *Doctor) note(subject string, r result) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.last == nil {
		d.last = map[string]result{}
	}
	if r.started.After(d.last[subject].started) {
		d.last[subject] = r
	}
}

func (e exam) hostRules(ctx context.Context) []health.Finding {
	for _, table := range e.rules().Unread {
		e.skip("the rules of %s", table)
	}
	return slices.Concat(e.bothModes(ctx), e.closedPorts(ctx), e.forwardingAndBackends(ctx),
		e.strayTranslations(ctx), e.bypassedFirewall(ctx), e.blockedSessions(ctx))
}

// networked reports whether the node has, or would have, a network for pods.
func (e exam) networked() bool { return !e.Agentless && len(e.Plan.Internal) > 0 }

// changedHost reports whether skerry has set the host up since it booted.
func (e exam) changedHost() bool {
	return e.Running() || e.Joined && slices.ContainsFunc(e.facts.Interfaces, host.Interface.Own)
}
