package servicelb

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/sets"

	"skerry/pkg/atomicfile"
	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/latest"
	"skerry/pkg/lifecycle"
	"skerry/pkg/network/announce"
	"skerry/pkg/network/plan"
	"skerry/pkg/network/servicelb/dataplane"
	"skerry/pkg/network/servicelb/listener"
	"skerry/pkg/network/servicelb/model"
	"skerry/pkg/network/servicelb/returnpath"
	"skerry/pkg/network/sysctl"
	"skerry/pkg/nodemeta"
	"skerry/pkg/reconcile"
)

const (
	// checkInterval is how often held ports are looked at, and the rules for damage.
	checkInterval = time.Second
	// A pass looks at every Service, so after passBurst in a row, changes are gathered for passSpacing.
	passBurst, passSpacing = 5, 150 * time.Millisecond
	// pathInterval is how often the return path is compared with the kernel's.
	pathInterval = 3 * time.Second
	// bootGrace is how long after a reboot a port waits for the program that had it.
	bootGrace = 3 * time.Minute
	// warningDelay hides the moment in which a new peer has not reported its return path yet.
	warningDelay = 5 * time.Second
	// factsLag is longer than the host's facts take to show a floating address that the node has taken.
	factsLag = 3 * time.Second
)

// node is the loop that keeps one node's kernel, sockets and report in step with the cluster.
type node struct {
	Options
	list     listServices
	reader   model.Reader
	sweeper  *dataplane.Sweeper
	floating latest.Value[[]announce.Address]
	clashes  latest.Value[[]announce.Clash]
	// backends are those that this node probes.
	backends, refusing latest.Value[[]netip.AddrPort]

	// programmed is the kernel's state, and stopped what the host's rules do to it.
	programmed latest.Value[*model.State]
	stopped    latest.Value[model.Stopped]

	// decision is nil until the API has been heard.
	decision *model.Decision
	reserved []model.Reservation
	held     map[model.Socket]model.Holder
	holds    []listener.Hold
	// dropped has the floating addresses that have just lost their Services, and when.
	dropped map[netip.Addr]time.Time

	// swept is the state that the conntrack table has been told of.
	swept             model.State
	tableErr, pathErr error
	exitErr           error
	// exitless says that the kernel is known to hold no exit's routes.
	exitless              bool
	pathChecked           time.Time
	probed                time.Time
	prober                returnpath.Prober
	silent, unreachable   []string
	warnings, exitTrouble health.Grace
	removed               bool
}

// listServices returns what the API has said, and whether that is all.
type listServices func() ([]*corev1.Service, []*discoveryv1.EndpointSlice, bool)

func newNode(opts Options, list listServices) *node {
	if opts.Advertised == nil {
		opts.Advertised = new(latest.Value[[]model.Advertised])
	}
	return &node{
		Options: opts, list: list, sweeper: dataplane.NewSweeper(), dropped: map[netip.Addr]time.Time{},
		warnings: health.Grace{Period: warningDelay}, exitTrouble: health.Grace{Period: warningDelay},
	}
}

func (n *node) holdersFile() string { return filepath.Join(n.StateDir, "holders.json") }

// run takes the inputs that list reads.
func (n *node) run(ctx context.Context, listed ...reconcile.Input) {
	if lifecycle.Poll(ctx, checkInterval, n.start) != nil {
		return
	}
	defer n.Held.Release()
	defer n.prober.Close()
	go n.sweeper.Run(ctx, n.Log)
	go n.probeBackends(ctx)
	go n.judgeHostRules(ctx)

	passes := rate.NewLimiter(rate.Every(passSpacing), passBurst-1)
	loop := reconcile.Loop{Inputs: append([]reconcile.Input{n.Plan, n.Nodes, n.Facts, n.Pods, &n.refusing, &n.stopped, &n.clashes}, listed...), Resync: checkInterval}
	loop.Run(ctx, reconcile.NewBudget().Paced(func(ctx context.Context, changed bool) reconcile.Next {
		if p := n.Plan.Get(); p.RunsBalancer() {
			n.sync(changed)
		} else if !n.removed {
			n.remove(p)
		}
		if changed {
			_ = passes.Wait(ctx) // It fails only when ctx ends.
		}
		return reconcile.Done
	}))
}

// start reports false while another skerry holds the ports.
func (n *node) start() bool {
	if err := n.Held.take(); err != nil {
		n.Problems.Set("servicelb", health.New("servicelb-locked", "the load balancer cannot lock %s: %v", n.Held.runDir, err).
			Fix("stop the other skerry on this host"))
		return false
	}
	if holds, err := atomicfile.ReadJSON[[]listener.Hold](n.holdersFile()); err == nil {
		n.holds = holds
	} else if !errors.Is(err, os.ErrNotExist) {
		n.Log.Warn("the load balancer has forgotten which ports other programs had: " + err.Error())
	}
	wait := max(listener.Grace, time.Until(n.Held.record.Since.Add(bootGrace)))
	n.Held.sockets.Expect(n.holds, time.Now().Add(min(wait, bootGrace)))
	n.silent = n.Held.record.State.Silent
	n.prober.Suspect(n.silent)
	n.swept = n.Held.record.State
	n.programmed.Set(new(n.swept))
	return true
}

// sync does as little as it can unless an input has changed.
func (n *node) sync(changed bool) {
	n.removed = false
	lingering := len(n.dropped)
	maps.DeleteFunc(n.dropped, func(_ netip.Addr, since time.Time) bool { return time.Since(since) > factsLag })
	if changed = changed || len(n.dropped) < lingering; changed {
		n.decide()
	}
	if n.decision == nil && !n.Held.known() {
		return
	}
	if changed || len(n.held) > 0 || len(n.holds) > 0 {
		changed = n.bind() || changed
	}
	damaged := !changed && !n.Held.record.State.Userspace && !n.Held.table.Intact()
	if damaged {
		// Flows that began without the rules have gone to the wrong place.
		n.swept = model.State{}
	}
	if changed || damaged {
		n.apply(damaged)
	}
	if time.Since(n.pathChecked) >= pathInterval && n.checkPath() {
		n.sync(true)
		return
	}
	n.publish(changed)
}

// decide leaves the decision as it is unless all that it rests on has been heard.
func (n *node) decide() {
	p, nodes, pods := n.Plan.Get(), n.Nodes.Get(), n.Pods.Get()
	services, endpoints, synced := n.list()
	if !synced || pods == nil || !slices.ContainsFunc(nodes, func(node plan.Node) bool { return node.Name == p.NodeName }) {
		return
	}
	selector, _ := model.ParseSelector(n.Listen)
	var last model.Decision
	if n.decision != nil {
		last = *n.decision
	}
	var balanced, narrowed []*model.Service
	if p.Cluster.Enabled(config.ServiceLB) {
		balanced, narrowed = n.reader.Services(services, endpoints), model.Narrowed(services)
	}
	n.backends.Set(model.ToProbe(balanced, p))
	decision := model.Decide(model.Inputs{
		Plan: p, Facts: n.Facts.Get(), Listen: selector, Nodes: nodes, Services: balanced,
		Narrowed: narrowed, Previous: n.Held.record.State.Path, PathDown: n.pathErr != nil, Silent: n.silent,
		Spread: model.Spread(services, endpoints, p, nodes), Unreachable: n.unreachable, Ephemeral: ephemeralPorts(),
		Lately: slices.AppendSeq(slices.Clone(last.Served), maps.Keys(n.dropped)), Leases: last.Leases, Now: time.Now(),
	})
	n.Limits.Set(decision.Limits)
	n.Unserved.Set(slices.ContainsFunc(services, func(s *corev1.Service) bool {
		return meta.IsStatusConditionFalse(s.Status.Conditions, model.ServedCondition)
	}))
	n.Published.Set(decision.State.Published(services))
	for addr := range sets.New(last.Served...).Delete(decision.Served...) {
		n.dropped[addr] = time.Now()
	}
	n.decision, n.reserved = &decision, model.Reservations(p, services, pods)
}

func ephemeralPorts() (ports config.PortRange) {
	_, _ = fmt.Sscan(sysctl.Get("net/ipv4/ip_local_port_range"), &ports.First, &ports.Last) // None stands for the usual ones.
	return ports
}

func (n *node) wanted() model.State {
	if n.decision == nil {
		return n.Held.record.State
	}
	return n.decision.State
}

// bind reports whether other ports are held than before.
func (n *node) bind() bool {
	before := n.held
	n.Held.proxy.Use(n.wanted())
	n.held = n.Held.sockets.Sync(n.wanted().Sockets(), n.reserved, time.Now())
	holds := n.Held.sockets.Holds()
	if !slices.EqualFunc(holds, n.holds, func(a, b listener.Hold) bool { return a.Socket == b.Socket && a.Holder == b.Holder }) {
		if err := atomicfile.WriteJSON(n.holdersFile(), holds); err != nil {
			n.Log.Debug("the holders of ports are not remembered", "error", err)
		}
	}
	n.holds = holds
	return !maps.Equal(before, n.held)
}

// apply writes the rules before the return path, since they guard its port.
func (n *node) apply(damaged bool) {
	before, state := n.Held.record.State, n.wanted().Without(n.held)
	if n.decision != nil {
		state, _ = n.decision.ResolveConflicts(n.held)
	}
	if !damaged && n.tableErr == nil && before.Equal(state) {
		return
	}
	n.Held.record.State = state
	n.programmed.Set(&state)
	// The record comes first: after a kill, one that lagged would take the kernel back to an older state.
	if err := atomicfile.WriteJSON(recordFile(n.Held.runDir), n.Held.record); err != nil {
		n.Log.Debug("the load balancer's state is not recorded", "error", err)
	}
	if n.tableErr = nil; !state.Userspace {
		n.tableErr = n.changeRules(state, func() error { return n.Held.program(0) })
	}
	if !reflect.DeepEqual(before.Path, state.Path) {
		n.pathChecked = time.Time{}
	}
}

func (n *node) changeRules(to model.State, program func() error) error {
	err := n.sweeper.Change(n.swept, to, program)
	if err == nil {
		n.swept = to
	}
	return err
}

// checkPath repairs and probes the return path, and reports whether it now reaches other peers.
func (n *node) checkPath() bool {
	wasDown, wasSilent := n.pathErr != nil, n.silent
	n.pathChecked = time.Now()
	if n.pathErr = n.tableErr; n.pathErr == nil {
		n.pathErr = returnpath.Apply(n.Held.record.State.Path)
	}
	if exits := n.Held.record.State.Path.Exits; len(exits) > 0 || !n.exitless {
		n.exitErr = returnpath.ApplyExits(exits)
		n.exitless = len(exits) == 0 && n.exitErr == nil
	}
	if n.decision != nil && time.Since(n.probed) >= pathInterval {
		n.probed = n.pathChecked
		n.silent = n.prober.Round(n.Held.record.State.Path.Node, n.decision.Probed)
	}
	wasUnreachable := n.unreachable
	n.unreachable = slices.DeleteFunc(slices.Clone(n.silent), func(peer string) bool { return !n.Unreachable(peer) })
	return wasDown != (n.pathErr != nil) || !slices.Equal(wasSilent, n.silent) || !slices.Equal(wasUnreachable, n.unreachable)
}

// publish tells the cluster, the floating addresses and the admin the current state.
func (n *node) publish(changed bool) {
	var problems []health.Problem
	if n.tableErr != nil {
		problems = append(problems, health.New("servicelb-rules", "the load balancer's rules cannot be written, so client addresses may be lost: %v", n.tableErr).
			Fix("use Linux 5.8 or later, with the modules nft_nat, nft_ct, nft_numgen, nft_fib_inet and nft_reject_inet"))
	} else if n.pathErr != nil {
		problems = append(problems, health.New("servicelb-return-path", "the load balancer's return path is not set up: %.300v", n.pathErr).
			Fix("load the vxlan module, and leave UDP port %d free", plan.ReturnPathPort))
	}
	if n.exitTrouble.Over(time.Now(), n.exitErr != nil) {
		problems = append(problems, health.New("servicelb-reply-route",
			"replies from floating addresses may leave by another link than they came in by: %.300v", n.exitErr).
			Fix("check the pool's interface, subnets and gateways in servicelb-pools"))
	}
	if n.decision == nil {
		n.Problems.Set("servicelb", problems...)
		return
	}
	if n.warnings.Over(time.Now(), len(n.decision.Problems) > 0) || n.decision.State.Userspace {
		problems = append(problems, n.decision.Problems...)
	}
	n.Problems.Set("servicelb", problems...)
	if !changed {
		return
	}
	_, report := n.decision.ResolveConflicts(n.held)
	for _, clash := range n.clashes.Get() {
		report.Taken = append(report.Taken, model.Taken(clash))
	}
	n.Annotate(nodemeta.Encode(nodemeta.ServiceLB, report.With(n.refusing.Get(), n.stopped.Get())))
	addresses := []announce.Address{}
	for _, a := range n.decision.Announced {
		addresses = append(addresses, announce.Address{Addr: a.Addr, Nodes: a.Nodes, Link: a.Link})
	}
	n.floating.Set(addresses)
	if n.tableErr != nil && len(n.swept.Frontends) == 0 { // It would only send the packets back to the router.
		n.Advertised.Set([]model.Advertised{})
	} else {
		n.Advertised.Set(n.decision.Advertised)
	}
}

func (n *node) remove(p plan.Plan) {
	n.Held.sockets.Close()
	n.prober.Close()
	n.Annotate(nil)
	n.backends.Set(nil)
	n.programmed.Set(&model.State{})
	n.Limits.Set([]model.Limit{})
	n.floating.Set([]announce.Address{})
	n.Advertised.Set([]model.Advertised{})
	n.Held.record.State, n.decision = model.State{}, nil
	err := errors.Join(returnpath.Remove(), os.RemoveAll(recordFile(n.Held.runDir)), os.RemoveAll(n.holdersFile()))
	if p.Firewall.NFTables {
		err = errors.Join(err, n.changeRules(model.State{}, n.Held.table.Remove))
	}
	if n.removed = err == nil; n.removed {
		n.Problems.Set("servicelb")
		return
	}
	n.Problems.Set("servicelb", health.New("servicelb-rules", "servicelb is disabled, but not all of it is removed: %.300v", err).
		Fix("run `nft delete table inet %s` and `ip link delete %s`", dataplane.TableName, plan.ReturnPathDevice))
}
