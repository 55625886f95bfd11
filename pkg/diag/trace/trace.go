// Package trace says what happens to a connection's first packet on this node, and which address
// its receiver sees. Predict works that out from the node's state, the kernel's routes and the
// host's rules; Follow watches real packets.
package trace

import (
	"fmt"
	"math"
	"net"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/network/host"
	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/plan"
	"skerry/pkg/network/ruleset"
	"skerry/pkg/network/servicelb/model"
	"skerry/pkg/network/sysctl"
	"skerry/pkg/nodeapi"
)

// Query is the packet to trace.
type Query struct {
	From     netip.Addr      `json:"from"`
	To       netip.AddrPort  `json:"to"`
	Protocol corev1.Protocol `json:"protocol"`
	// In is the interface on which it arrives. If it is empty, that is the one that leads to From.
	In string `json:"in,omitempty"`
}

// ParseQuery checks what a person typed.
func ParseQuery(from, to, in string, udp bool) (Query, error) {
	q := Query{Protocol: corev1.ProtocolTCP, In: in}
	if udp {
		q.Protocol = corev1.ProtocolUDP
	}
	source, sourceErr := netip.ParseAddr(from)
	target, targetErr := netip.ParseAddrPort(to)
	q.From, q.To = source.Unmap(), netip.AddrPortFrom(target.Addr().Unmap(), target.Port())
	plain := func(addr netip.Addr) bool { return addr.Zone() == "" && !addr.IsUnspecified() && !addr.IsMulticast() }
	const code = "trace-input"
	switch {
	case sourceErr != nil || !plain(q.From):
		return q, health.New(code, "--from %.60q is not one machine's IP address", from).Fix("write it like 192.168.1.20 or 2001:db8::20")
	case targetErr != nil || !plain(q.To.Addr()) || q.To.Port() == 0:
		return q, health.New(code, "--to %.60q is not one machine's IP address with a port", to).Fix("write it like 192.168.1.10:80 or [2001:db8::10]:80")
	case q.From.Is4() != q.To.Addr().Is4():
		return q, health.New(code, "--from is %s and --to is %s", ipfamily.Of(q.From), ipfamily.Of(q.To.Addr())).Fix("give two addresses of one family")
	}
	if _, err := net.InterfaceByName(in); in != "" && err != nil {
		return q, health.New(code, "--in %.20q is no interface of this host", in).Fix("name one that `ip link` shows, or leave it out")
	}
	return q, nil
}

// Fate is how a packet's way through this node ends.
type Fate string

// The fates.
const (
	Delivered Fate = "delivered" // to a pod or a program on this node
	Forwarded Fate = "forwarded" // to another machine
	Dropped   Fate = "dropped"
	Refused   Fate = "refused"
	Unknown   Fate = "unknown"
)

// Step is one thing that happens to the packet.
type Step struct {
	Stage string `json:"stage"`
	Text  string `json:"text"`
	// Unsure marks something that may change the outcome, and cannot be worked out.
	Unsure bool `json:"unsure,omitempty"`
}

// Outcome is the rest of the packet's way, after any choice of an endpoint.
type Outcome struct {
	Steps []Step         `json:"steps"`
	Fate  Fate           `json:"fate"`
	To    netip.AddrPort `json:"to,omitzero"`
	// Sees is the source address at the receiver. It is invalid if there is none, or it is not known.
	Sees netip.Addr `json:"sees,omitzero"`
	// Sure is false if any step on this way is unsure.
	Sure bool `json:"sure"`
}

// Prediction is a packet's way: the common steps, and then one Outcome for each endpoint.
type Prediction struct {
	Query
	Node     string    `json:"node"`
	Steps    []Step    `json:"steps"`
	Outcomes []Outcome `json:"outcomes"`
}

// maxOutcomes bounds the endpoints that are followed.
const maxOutcomes = 16

// walk is a packet on its way.
type walk struct {
	node  nodeapi.Node
	facts host.Facts
	rules ruleset.Ruleset
	Query

	packet ruleset.Packet
	steps  []Step
}

func (w *walk) say(stage, format string, args ...any) {
	w.steps = append(w.steps, Step{Stage: stage, Text: fmt.Sprintf(format, args...)})
}

func (w *walk) doubt(stage, format string, args ...any) {
	w.steps = append(w.steps, Step{Stage: stage, Text: fmt.Sprintf(format, args...), Unsure: true})
}

// Predict traces a packet through this machine, which node, facts and rules describe.
func Predict(q Query, node nodeapi.Node, facts host.Facts, rules ruleset.Ruleset) Prediction {
	w := &walk{node: node, facts: facts, rules: rules, Query: q}
	for _, table := range rules.Unread {
		w.doubt("rules", "cannot read the %s", table)
	}
	var choices []choice
	fate := w.arrive()
	if fate == "" {
		choices, fate = w.choose()
	}
	if len(choices) > maxOutcomes {
		w.say("endpoints", "only the first %d of %d are followed", maxOutcomes, len(choices))
		choices = choices[:maxOutcomes]
	}
	sure := func(steps []Step) bool { return !slices.ContainsFunc(steps, func(s Step) bool { return s.Unsure }) }
	prediction := Prediction{Query: q, Node: node.Plan.NodeName, Steps: w.steps}
	if fate != "" {
		prediction.Outcomes = []Outcome{{Steps: []Step{}, Fate: fate, Sure: sure(w.steps) && fate != Unknown}}
	}
	for _, c := range choices {
		branch := *w
		branch.steps = []Step{}
		outcome := branch.follow(c)
		outcome.Steps, outcome.Sure = branch.steps, sure(w.steps) && sure(branch.steps) && outcome.Fate != Unknown
		prediction.Outcomes = append(prediction.Outcomes, outcome)
	}
	return prediction
}

func onHost(addr netip.Addr) bool {
	way, err := host.WayTo(addr, netip.Addr{})
	return err == nil && way.Local
}

// entrance is the first hook that the packet meets.
func (w *walk) entrance() ruleset.Hook {
	if w.packet.FromHost {
		return ruleset.Output
	}
	return ruleset.Prerouting
}

// arrive takes the packet up to the translation of its destination. Like every stage, it returns
// an empty Fate if the packet goes on.
func (w *walk) arrive() Fate {
	w.packet = ruleset.Packet{Src: ruleset.Host(w.From), Protocol: strings.ToLower(string(w.Protocol)), Port: w.To.Port(), In: w.In}
	back, err := host.WayTo(w.From, netip.Addr{})
	switch {
	case back.Local && w.In == "":
		way, _ := host.WayTo(w.To.Addr(), w.From) // With no route the interface stays unknown.
		w.packet.FromHost, w.packet.Out = true, way.Interface
		w.say("interface", "it starts on this node")
	case back.Local:
		w.say("interface", "it arrives on %s with one of this node's own addresses as its source, which the kernel does not accept", w.In)
		return Dropped
	case w.In != "":
		w.say("interface", "it arrives on %s", w.In)
	case err != nil:
		w.doubt("interface", "this node has no route to %s (%v); say with --in where the packet arrives", w.From, err)
		return Unknown
	default:
		w.packet.In = back.Interface
		w.say("interface", "it arrives on %s, which leads to %s", back.Interface, w.From)
	}
	internal, _ := ipfamily.Of(w.From).Addr(w.node.Plan.Internal)
	if addr := w.To.Addr(); slices.Contains(w.node.Plan.External, addr) && !onHost(addr) && !w.inside() && internal.IsValid() {
		w.To = netip.AddrPortFrom(internal, w.To.Port())
		w.say("interface", "%s is node-external-ip, which a router has by then translated to %s", addr, internal)
	}
	w.packet.Dst, w.packet.ToHost = ruleset.Host(w.To.Addr()), onHost(w.To.Addr())
	if w.In != "" && w.From.Is4() && sysctl.StrictReversePath(w.In) {
		if w.packet.ToHost {
			back, _ = host.WayTo(w.From, w.To.Addr()) // With no way back the kernel drops it too.
		}
		if back.Interface != w.In {
			w.say("interface", "rp_filter is strict there, and %s is not routed that way", w.From)
			return Dropped
		}
	}
	return w.filter(w.rules.Between(math.MinInt, ruleset.DNATPriority), w.entrance())
}

// inside reports whether the packet comes from this node or its pods.
func (w *walk) inside() bool {
	if w.node.Plan.Cluster.Backend == config.BackendNone {
		return w.packet.FromHost || nodeapi.Within(w.node.Plan.Cluster.PodRanges, w.From)
	}
	return w.packet.FromHost || w.packet.In == plan.PodBridge
}

func (w *walk) socket() model.Socket {
	return model.Socket{Addr: w.To.Addr(), Port: model.Port{Protocol: w.Protocol, Number: w.To.Port()}}
}

// meet tells of the rules that the packet meets, and returns the one that surely takes it.
func (w *walk) meet(hook ruleset.Hook, hits []ruleset.Hit) (ruleset.Hit, bool) {
	for _, hit := range hits {
		whose := "the host's"
		if hit.Chain.Own() {
			whose = "the cluster's"
		}
		if hit.Match == ruleset.Always {
			w.say(string(hook), "it meets %s rule in %s", whose, hit)
		} else {
			w.doubt(string(hook), "cannot tell whether it meets, or what comes of, %s rule in %s", whose, hit)
		}
	}
	return ruleset.Certain(hits)
}

func fateBy(hit ruleset.Hit) Fate {
	if hit.Verdict == ruleset.Reject {
		return Refused
	}
	return Dropped
}

func (w *walk) filter(rules ruleset.Ruleset, hook ruleset.Hook) Fate {
	if hit, stopped := w.meet(hook, rules.Filter(hook, &w.packet)); stopped {
		return fateBy(hit)
	}
	return ""
}

// translate runs the NAT chains from one priority to another.
func (w *walk) translate(hook ruleset.Hook, first, last int) (ruleset.Hit, bool) {
	return w.meet(hook, w.rules.Between(first, last).Translate(hook, &w.packet))
}
