package doctor

import (
	"context"
	"math"
	"net/netip"
	"slices"
	"strings"

	"skerry/pkg/health"
	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/ruleset"
	"skerry/pkg/network/servicelb/dataplane"
)

// flow is a kind of the cluster's traffic at one hook.
type flow struct {
	what   string
	hook   ruleset.Hook
	packet ruleset.Packet
	// until is the priority at which the cluster's own translation decides the matter.
	until int
}

func (e exam) flows() (all []flow) {
	for _, packet := range e.podTraffic() {
		services, _ := ipfamily.Of(packet.Dst.Addr()).Prefix(e.Plan.Cluster.ServiceRanges)
		unrouted := ruleset.Packet{Src: packet.Src, Dst: packet.Dst, In: packet.In}
		toService := ruleset.Packet{Src: packet.Src, Dst: services, In: packet.In}
		sentOn := packet
		sentOn.Called = services
		all = append(all,
			flow{"between pods", ruleset.Prerouting, unrouted, math.MaxInt},
			flow{"between pods", ruleset.Postrouting, packet, math.MaxInt},
			flow{"from pods to Services", ruleset.Prerouting, toService, ruleset.DNATPriority},
			flow{"from pods to Services", ruleset.Postrouting, sentOn, math.MaxInt})
		if own, ok := ipfamily.Of(services.Addr()).Addr(e.Plan.Internal); ok {
			fromNode := ruleset.Packet{Src: ipfamily.Host(own), Dst: services, Out: e.Plan.Overlay.Interface, FromHost: true}
			all = append(all, flow{"from this node to Services", ruleset.Output, fromNode, ruleset.DNATPriority})
		}
	}
	for _, port := range e.publishedPorts() {
		packet := e.site().Arriving(port.Addr, port.Addr, strings.ToLower(string(port.Protocol)), port.Number)
		packet.Src = netip.PrefixFrom(port.Addr, 0).Masked()
		what := "to Service " + port.Service
		all = append(all, flow{what, ruleset.Prerouting, packet, dataplane.DNATPriority})
		if onward, served := port.balanced(packet); served {
			all = append(all, flow{what, ruleset.Postrouting, onward, dataplane.SNATPriority})
		}
	}
	return all
}

// strayTranslations finds the NAT rules of others that take the cluster's traffic, or a part of it.
func (e exam) strayTranslations(context.Context) (findings []health.Finding) {
	type stray struct {
		hit   ruleset.Hit
		takes []string
	}
	var strays []stray
	for _, f := range e.flows() {
		early := e.rules().Where(func(c *ruleset.Chain) bool { return !c.Own() && c.Priority <= f.until })
		for _, hit := range early.Translate(f.hook, &f.packet) {
			if hit.Match < ruleset.Sometimes || hit.Chain.Own() || hit.Stops() {
				continue
			}
			i := slices.IndexFunc(strays, func(s stray) bool { return s.hit.Chain == hit.Chain && s.hit.Text == hit.Text })
			if i < 0 {
				i, strays = len(strays), append(strays, stray{hit: hit})
			}
			strays[i].takes = addOnce(strays[i].takes, f.what)
		}
	}
	for _, s := range strays {
		problem := health.New(codeMasquerade, "a rule that is not the cluster's hides the client's address on connections %s", few(s.takes))
		if s.hit.Verdict == ruleset.DNAT {
			problem = health.New(codeDNAT, "a rule that is not the cluster's redirects connections %s", few(s.takes))
		}
		findings = append(findings, health.Finding{
			Problem:  problem.Fix("narrow the rule to the traffic that it is meant for, or delete it, also from whatever writes it"),
			Evidence: []string{s.hit.String()}, Commands: []string{s.hit.Chain.Deletion(s.hit.Rule)},
		})
	}
	return findings
}
