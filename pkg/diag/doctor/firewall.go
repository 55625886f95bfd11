package doctor

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/network/firewall"
	"skerry/pkg/network/host"
	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/iptables"
	"skerry/pkg/network/ruleset"
	"skerry/pkg/nodeapi"
)

// addOnce appends the items that list lacks.
func addOnce(list []string, items ...string) []string {
	for _, item := range items {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}

func (e exam) bothModes(context.Context) []Finding {
	tools := e.facts.Firewall
	if tools.NFT.HostRules == 0 || tools.Legacy.HostRules == 0 {
		return nil
	}
	keep, leave := config.IPTablesNFT, config.IPTablesLegacy
	if e.Plan.Firewall.IPTables == leave {
		keep, leave = leave, keep
	}
	var finding Finding
	quoted := map[bool]int{}
	for _, table := range e.rules().Tables {
		note := func(text, command string) {
			if quoted[table.Legacy()]++; quoted[table.Legacy()] <= 3 {
				finding.Evidence = append(finding.Evidence, text)
			}
			if table.Legacy() == (leave == config.IPTablesLegacy) {
				finding.Commands = append(finding.Commands, command)
			}
		}
		for _, chain := range table.Chains {
			if table.Native() || chain.Own() {
				continue
			}
			if chain.Drops {
				note(ruleset.Hit{Chain: chain, Policy: true}.String(), health.Shell(table.Command, "-t", table.Name, "-P", chain.Name, "ACCEPT"))
			}
			for _, rule := range chain.Rules {
				if !iptables.ClusterChain(rule.Target) {
					note(ruleset.Hit{Chain: chain, Rule: rule}.String(), chain.Deletion(rule))
				}
			}
		}
	}
	then := "then delete its old rules"
	if len(finding.Commands) > 10 {
		then, finding.Commands = "then reboot, to be rid of its old rules", nil
	}
	finding.Problem = health.New(codeBothModes, "the host has rules in both modes of iptables (nft: %d, legacy: %d); the kernel applies both, and each command shows only its own",
		tools.NFT.HostRules, tools.Legacy.HostRules).
		Fix("have what writes to iptables-%s use iptables-%s, as the cluster does; %s", leave, keep, then)
	return []Finding{finding}
}

// peerSources returns the addresses that other nodes send from, each with the address of this
// node that it calls. A node that is alone takes a neighbour for its first peer.
func (e exam) peerSources(serversOnly bool) (pairs [][2]netip.Addr) {
	for _, node := range e.Nodes {
		for _, family := range []ipfamily.Family{ipfamily.IPv4, ipfamily.IPv6} {
			own, weHave := family.Addr(e.Plan.Internal)
			theirs, theyHave := family.Addr(node.Internal)
			if !weHave || !theyHave || node.Name == e.Plan.NodeName || serversOnly && !node.Server {
				continue
			}
			if external, ok := family.Addr(node.External); ok && !e.onLink(own, theirs) {
				theirs = external
			}
			pairs = append(pairs, [2]netip.Addr{theirs, own})
			break
		}
	}
	if other, ok := e.neighbour(e.Plan.Internal[0]); ok && len(pairs) == 0 && (!serversOnly || len(e.Nodes) <= 1) {
		pairs = append(pairs, [2]netip.Addr{other, e.Plan.Internal[0]})
	}
	return pairs
}

func (e exam) onLink(own, other netip.Addr) bool {
	device, _ := e.facts.InterfaceWith(own)
	return slices.ContainsFunc(device.Addrs, func(a host.Addr) bool { return a.Prefix.Contains(other) })
}

func (e exam) closedPorts(context.Context) []Finding {
	if !e.networked() {
		return nil
	}
	var finding Finding
	var closed []string
	for _, port := range firewall.PeerPorts(e.Plan) {
		for _, pair := range e.peerSources(port.ServersOnly) {
			if hit, stopped := e.stopped(e.arriving(pair[0], pair[1], port.Protocol, port.Number), ruleset.Prerouting, ruleset.Input); stopped {
				closed = addOnce(closed, fmt.Sprintf("%s (%s) from %s", port, port.Purpose, pair[0]))
				finding.Evidence = addOnce(finding.Evidence, hit.String())
				finding.Commands = addOnce(finding.Commands, opening(hit.Base, port.Protocol, port.Number))
				break
			}
		}
	}
	if len(closed) == 0 {
		return nil
	}
	finding.Problem = health.New(codePortsClosed, "the host's firewall stops what other nodes send: %s", strings.Join(closed, ", ")).
		Fix("open these ports, best to the nodes' addresses alone, and keep that in the firewall's own configuration")
	return []Finding{finding}
}

// opening returns the command that lets a port through a chain, in the words of whoever manages that.
func opening(chain *ruleset.Chain, protocol string, port uint16) string {
	table, number := chain.Table, strconv.Itoa(int(port))
	switch {
	case slices.ContainsFunc(chain.Rules, func(r ruleset.Rule) bool { return strings.HasPrefix(r.Target, "ufw") }):
		return "ufw allow " + number + "/" + protocol
	case table.Name == "firewalld":
		return fmt.Sprintf("firewall-cmd --add-port=%s/%s && firewall-cmd --runtime-to-permanent", number, protocol)
	case table.Native():
		return health.Shell("nft", "insert", "rule", table.Family, table.Name, chain.Name, protocol, "dport", number, "accept")
	}
	return health.Shell(table.Command, "-t", table.Name, "-I", chain.Name, "-p", protocol, "--dport", number, "-j", "ACCEPT")
}

func (e exam) closedForwarding(context.Context) []Finding {
	var finding Finding
	for _, out := range e.podTraffic() {
		back := ruleset.Packet{Src: out.Dst, Dst: out.Src, In: out.Out, Out: out.In}
		for _, packet := range []ruleset.Packet{out, back} {
			// A start lifts what iptables denies by default.
			if hit, stopped := e.stopped(packet, ruleset.Prerouting, ruleset.Forward); stopped && (e.Running() || hit.Base.Table.Native()) {
				pods, _ := ipfamily.Of(packet.Dst.Addr()).Prefix(e.Plan.Cluster.PodRanges)
				finding.Evidence = addOnce(finding.Evidence, hit.String())
				finding.Commands = addOnce(finding.Commands, admitting(hit.Base, pods)...)
			}
		}
	}
	if len(finding.Evidence) == 0 {
		return nil
	}
	finding.Problem = health.New(codeForwardingClosed, "the host's firewall stops packets between pods").
		Fix("accept the pod ranges, and keep that in the firewall's own configuration")
	return []Finding{finding}
}

func admitting(chain *ruleset.Chain, pods netip.Prefix) (commands []string) {
	table, header := chain.Table, "ip"
	if table.Name == "firewalld" {
		return []string{fmt.Sprintf("firewall-cmd --zone=trusted --add-source=%s && firewall-cmd --runtime-to-permanent", pods)}
	}
	if pods.Addr().Is6() {
		header = "ip6"
	}
	for _, end := range []string{"s", "d"} {
		if table.Native() {
			commands = append(commands, health.Shell("nft", "insert", "rule", table.Family, table.Name, chain.Name, header, end+"addr", pods.String(), "accept"))
		} else {
			commands = append(commands, health.Shell(table.Command, "-t", table.Name, "-I", chain.Name, "-"+end, pods.String(), "-j", "ACCEPT"))
		}
	}
	return commands
}

// bypassedFirewall finds the ports that look closed to the admin and are not. A Service's packets
// are forwarded, so they never meet the rules for the host's own ports.
func (e exam) bypassedFirewall(context.Context) []Finding {
	var finding Finding
	var open []string
	for _, port := range e.publishedPorts() {
		protocol, client := strings.ToLower(string(port.Protocol)), stranger(port.Addr)
		packet := e.arriving(client, port.Addr, protocol, port.Number)
		if device, _ := e.facts.Interface(packet.In); device.Tunnel() || device.ForGuests() || !port.Sources.Admit(client) {
			continue
		}
		onward, served := port.balanced(packet)
		if hit, denied := e.stopped(packet, ruleset.Input); denied && served && e.passes(packet, onward) {
			open = addOnce(open, fmt.Sprintf("%d/%s (Service %s)", port.Number, protocol, port.Service))
			finding.Evidence = addOnce(finding.Evidence, hit.String())
			finding.Commands = addOnce(finding.Commands, opening(hit.Base, protocol, port.Number))
		}
	}
	for _, port := range e.nodePorts() {
		for _, own := range e.Plan.Internal {
			protocol := strings.ToLower(string(port.Protocol))
			packet := e.arriving(stranger(own), own, protocol, uint16(port.NodePort))
			pods, served := ipfamily.Of(own).Prefix(e.Plan.Cluster.PodRanges)
			onward := packet.Redirected(pods, 0, false)
			if hit, denied := e.stopped(packet, ruleset.Input); denied && served && e.passes(packet, onward) {
				open = addOnce(open, fmt.Sprintf("%d/%s (NodePort of Service %s)", port.NodePort, protocol, port.Name))
				finding.Evidence = addOnce(finding.Evidence, hit.String())
				finding.Commands = addOnce(finding.Commands, opening(hit.Base, protocol, packet.Port))
			}
		}
	}
	if len(open) == 0 {
		return nil
	}
	finding.Problem = health.New(codeBypassed, "the host's firewall denies ports that Services open to anyone all the same: %s", few(open)).
		Fix("if they are not for everyone, make them LoadBalancer Services with loadBalancerSourceRanges and allocateLoadBalancerNodePorts: false; if they are, say so in the firewall")
	return []Finding{finding}
}

// passes reports whether a client's packet gets to the translation, and on from there.
func (e exam) passes(packet, onward ruleset.Packet) bool {
	_, early := e.stopped(packet, ruleset.Prerouting)
	_, late := e.stopped(onward, ruleset.Forward)
	return !early && !late
}

// nodePorts returns the ports of the Services of type NodePort, each under its Service's name.
func (e exam) nodePorts() (ports []corev1.ServicePort) {
	if e.API == nil || e.Plan.Cluster.DisableKubeProxy {
		return nil
	}
	for _, service := range e.API.Services {
		for _, port := range service.Spec.Ports {
			if port.Name = nodeapi.Name(service); service.Spec.Type == corev1.ServiceTypeNodePort {
				ports = append(ports, port)
			}
		}
	}
	return ports
}
