package firewall

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/network/plan"
	"skerry/pkg/network/xtables"
)

// peerPort is a port of this node that other nodes must reach.
type peerPort struct {
	number   uint16
	protocol string
	purpose  string
}

func (p peerPort) String() string { return fmt.Sprintf("%d/%s", p.number, p.protocol) }

func peerPorts(in inputs, s state) []peerPort {
	var ports []peerPort
	if in.apiPort != 0 {
		ports = append(ports, peerPort{in.apiPort, "tcp", "API"})
	}
	ports = append(ports, peerPort{kubeletPort, "tcp", "kubelet"})
	for _, port := range slices.Concat(in.plan.Overlay.Ports()) {
		ports = append(ports, peerPort{port, "udp", "pod network"})
	}
	// An encrypted pod network carries the load balancer's traffic inside it.
	if backend := in.plan.Overlay.Backend; s.balancing && (backend == config.BackendVXLAN || backend == config.BackendHostGW) {
		ports = append(ports, peerPort{balancerPort, "udp", "load balancer"})
	}
	if len(in.plan.Cluster.ServiceLBPool) > 0 && in.plan.Cluster.Enabled(config.ServiceLB) {
		ports = append(ports, peerPort{gossipPort, "tcp", "floating addresses"}, peerPort{gossipPort, "udp", "floating addresses"})
	}
	return ports
}

// closedPorts names the ports that a default-deny INPUT chain keeps from other nodes.
func closedPorts(l listing, p plan.Plan, ports []peerPort) []health.Problem {
	filter := xtables.Named(l.tables, "filter")
	input, _ := filter.Chain("INPUT")
	own, onHost := l.family.Addr(p.Internal)
	if !onHost || filter.Opaque || input.Policy != "DROP" && !slices.ContainsFunc(input.Rules, refusesAll) {
		return nil
	}
	accepts := acceptRules(filter, "INPUT", map[string]bool{})
	closed := slices.DeleteFunc(slices.Clone(ports), func(port peerPort) bool {
		return slices.ContainsFunc(accepts, func(rule xtables.Rule) bool { return opens(rule, port, own, p.Overlay.Interface) })
	})
	if len(closed) == 0 {
		return nil
	}
	var commands []string
	for _, port := range closed {
		if slices.ContainsFunc(input.Rules, func(rule xtables.Rule) bool { return strings.HasPrefix(rule.Target(), "ufw") }) {
			commands = append(commands, "ufw allow "+port.String())
		} else {
			commands = append(commands, fmt.Sprintf("%s -I INPUT -p %s --dport %d -j ACCEPT", l.command, port.protocol, port.number))
		}
	}
	return []health.Problem{portsProblem(l.command.String(), closed).
		Fix("open them, best to the nodes' addresses alone; to open them to all, run `%s`", strings.Join(commands, "; "))}
}

func portsProblem(where string, closed []peerPort) health.Problem {
	var names []string
	for _, port := range closed {
		names = append(names, fmt.Sprintf("%s (%s)", port, port.purpose))
	}
	return health.New("ports-closed", "the host's firewall (%s) denies by default, and other nodes need %s", where, strings.Join(names, ", "))
}

// acceptRules returns the host's ACCEPT rules in a chain and in those that it leads to.
func acceptRules(table xtables.Table, name string, visited map[string]bool) []xtables.Rule {
	if visited[name] || xtables.ClusterChain(name) {
		return nil
	}
	visited[name] = true
	var accepts []xtables.Rule
	chain, _ := table.Chain(name)
	for _, rule := range chain.Rules {
		if rule.Target() == "ACCEPT" {
			accepts = append(accepts, rule)
		} else {
			accepts = append(accepts, acceptRules(table, rule.Target(), visited)...)
		}
	}
	return accepts
}

// opens reports whether an ACCEPT rule names the port, or trusts the node's network as a whole.
func opens(rule xtables.Rule, port peerPort, own netip.Addr, device string) bool {
	if words := rule.Words(); len(words) == 4 {
		source, _ := netip.ParsePrefix(rule.Option("-s"))
		return source.Contains(own) || source.IsSingleIP() || rule.Option("-i") == device && device != ""
	}
	if rule.Option("-p") != port.protocol {
		return false
	}
	for span := range strings.SplitSeq(rule.Option("--dport", "--dports"), ",") {
		from, to, isSpan := strings.Cut(span, ":")
		if !isSpan {
			to = from
		}
		first, _ := strconv.Atoi(from)
		last, _ := strconv.Atoi(to)
		if first <= int(port.number) && int(port.number) <= last {
			return true
		}
	}
	return false
}
