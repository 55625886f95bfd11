package doctor

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/network/servicelb/listener"
	"skerry/pkg/network/servicelb/model"
	"skerry/pkg/nodeapi"
)

// takenPorts finds the programs that would be in the way of a start.
func (e exam) takenPorts(context.Context) (findings []health.Finding) {
	if e.Running() {
		return nil
	}
	type need struct {
		port         model.Port
		purpose, key string
	}
	tcp := func(number uint16) model.Port { return model.Port{Protocol: corev1.ProtocolTCP, Number: number} }
	ports := e.Plan.Listeners
	needs := []need{{tcp(ports.API), "the API", "https-listen-port"}}
	if !e.Agentless {
		needs = append(needs, need{tcp(ports.APIProxy), "the node's API proxy", "lb-server-port"}, need{tcp(ports.Kubelet), "the kubelet", "kubelet-arg: port=N"})
	}
	// Skerry's own devices keep their ports while it is down.
	if e.networked() && !e.changedHost() {
		needs = append(needs, need{model.Port{Protocol: corev1.ProtocolUDP, Number: e.Plan.Overlay.Port}, "the pod network", "flannel-conf"})
	}
	for _, n := range needs {
		// An agent that waits for its first answer from a server has its port already.
		if hold, held := listener.Holding(model.Socket{Port: n.port}); held && n.port.Number != 0 && hold.Holder.Name != "skerry" {
			findings = append(findings, health.Finding{
				Problem:  health.New(codePortTaken, "port %s, for %s, is held by %s", n.port, n.purpose, hold.Holder).Fix("stop that, or choose another port with %s", n.key),
				Evidence: []string{"it listens on " + hold.String()},
			})
		}
	}
	return findings
}

// services reports what the load balancer's controller tells the owners of Services in Events.
func (e exam) services(context.Context) (findings []health.Finding) {
	if e.API == nil || !e.Plan.Cluster.Enabled(config.ServiceLB) {
		return nil
	}
	services := model.Services(e.API.Services, e.API.Slices)
	statuses := model.Statuses(services, e.Nodes, e.Plan.Cluster.ServiceLBPool)
	for _, service := range services {
		for _, problem := range statuses[service].Problems {
			problem.Cause = "Service " + service.Name + ": " + problem.Cause
			findings = append(findings, health.Finding{Problem: problem})
		}
	}
	return findings
}

// resolverLoop finds a host that asks the cluster's DNS, which in turn asks the host's resolvers.
func (e exam) resolverLoop(context.Context) []health.Finding {
	asked := e.Resolvers.Used
	if len(asked) == 0 {
		asked = e.Resolvers.Listed
	}
	var evidence []string
	for _, resolver := range asked {
		if how := e.leadsToClusterDNS(resolver); how != "" {
			evidence = append(evidence, fmt.Sprintf("%s names %s, which is %s", e.Resolvers.File, resolver, how))
		}
	}
	if len(evidence) == 0 {
		return nil
	}
	return []health.Finding{{
		Problem: health.New(codeResolverLoop, "the resolver that the cluster's DNS would forward to is the cluster's DNS itself").
			Fix("name a resolver outside the cluster in %s, or set resolv-conf to a file that does", e.Resolvers.File),
		Evidence: evidence,
	}}
}

// leadsToClusterDNS says how queries to addr reach the cluster's DNS. It is empty if they do not.
func (e exam) leadsToClusterDNS(addr netip.Addr) string {
	if slices.Contains(e.Plan.Cluster.DNS, addr) {
		return "cluster-dns"
	}
	if e.API == nil {
		return ""
	}
	const dnsPort = 53
	podsAt := func(addr netip.Addr) (name string, pods []netip.AddrPort) {
		if port, found := e.API.PortAt(netip.AddrPortFrom(addr, dnsPort), corev1.ProtocolUDP); found {
			for _, endpoint := range e.API.Endpoints(port, addr) {
				name, pods = nodeapi.Name(port.Service), append(pods, endpoint.Addr)
			}
		}
		return name, pods
	}
	name, pods := podsAt(addr)
	if target, found := e.Balancer.Index().Target(model.Socket{Addr: addr, Port: model.Port{Protocol: corev1.ProtocolUDP, Number: dnsPort}}, addr); found {
		for _, endpoint := range target.Endpoints {
			name, pods = target.Service, append(pods, endpoint.Addr)
		}
	}
	for _, dns := range e.Plan.Cluster.DNS {
		if _, own := podsAt(dns); slices.ContainsFunc(own, func(pod netip.AddrPort) bool { return slices.Contains(pods, pod) }) {
			return "an address of Service " + name + ", for the pods of the cluster's DNS"
		}
	}
	return ""
}
