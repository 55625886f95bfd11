package doctor

import (
	"regexp"
	"slices"
	"strings"

	"skerry/pkg/health"
	"skerry/pkg/network/bgp"
	"skerry/pkg/network/ruleset"
	"skerry/pkg/nodeapi"
)

// The codes that the checks report. The node's own parts use some of them too.
const (
	codeKernel           health.Code = "kernel-feature"
	codeCgroup           health.Code = "no-cgroup"
	codeK3s              health.Code = "k3s-leftovers"
	codeCNI              health.Code = "cni-leftovers"
	codePortTaken        health.Code = "port-taken"
	codeClock            health.Code = "clock-skew"
	codeCertificate      health.Code = "certificate-expiring"
	codeBothModes        health.Code = "iptables-both-modes"
	codeForwardingOff    health.Code = "forwarding-off"
	codeReversePath      health.Code = "rp-filter-strict"
	codePortsClosed                  = ruleset.PortsClosed
	codeForwardingClosed             = ruleset.ForwardingClosed
	codeMasquerade                   = ruleset.StrayMasquerade
	codeDNAT             health.Code = "stray-dnat"
	codeBypassed         health.Code = "firewall-bypassed"
	codeResolverLoop     health.Code = "resolver-loop"
	codeTailnet          health.Code = "tailscale-routes-unapproved"
	codePeer             health.Code = "peer-unreachable"
	codePeerPort         health.Code = "peer-port-closed"
	codeBlackHole        health.Code = "mtu-black-hole"
	codeTunnel           health.Code = "tunnel-down"
	codeServer           health.Code = "server-unreachable"
	codeForeign          health.Code = "server-foreign"
	codeRemoved          health.Code = "node-removed"
	codeDisk             health.Code = "disk-full"
	codeMemory           health.Code = "memory-short"
	codeNotReady         health.Code = "node-not-ready"
	codePressure         health.Code = "node-pressure"
	codeSandbox          health.Code = "pods-cannot-start"
	codeDNS              health.Code = "dns-down"
	codeDNSConfig        health.Code = "dns-config"
	codeOutsideDNS       health.Code = "dns-outside"
	codeHijacked         health.Code = "port-hijacked"
	codeProcess          health.Code = "process-unresponsive"
	codeExited           health.Code = "process-exited"
	codeComponent        health.Code = "component-unhealthy"
)

// pathFaults can keep any packet from a pod.
var pathFaults = []health.Code{
	codePeer, codeForwardingOff, codeForwardingClosed, codePortsClosed, codeDNAT, codeMasquerade, codeReversePath, codeNotReady, codeServer,
}

// causes lists what can lie behind each code, the likeliest first.
var causes = map[health.Code][]health.Code{
	nodeapi.NotRunning:      {"no-memory-cgroup", codePortTaken, "range-collision", "no-firewall-tool", "no-node-address", "node-ip-missing"},
	codePortTaken:           {codeK3s},
	codeBothModes:           {codeK3s, codeCNI},
	codeMasquerade:          {codeK3s, codeCNI},
	"range-collision":       {codeCNI},
	"cni-rival":             {codeCNI},
	codeForwardingOff:       {"member-outdated", "no-quorum"},
	"sysctl":                {codeForwardingOff, codeKernel},
	"pod-network":           {codeKernel},
	"pod-bridge":            {codeKernel},
	"firewall-rules":        {codeKernel},
	"servicelb-return-path": {codeKernel},
	"servicelb-userspace":   {codeKernel},
	"no-resolver":           {codeResolverLoop},
	codeCertificate:         {codeClock},
	codeServer:              {codeRemoved, codeForeign, codeClock, codeReversePath},
	codePressure:            {codeDisk},
	codeExited:              {codeRemoved, codeDisk},
	codeProcess:             {codeMemory},
	codeNotReady:            {codeRemoved, codeProcess, codeExited, "runtime-unreachable", codeServer, "datastore-unwritable", "pod-bridge", codeDisk},
	codeSandbox:             {codeProcess, codeExited, codeDisk, codeNotReady},
	codeComponent:           {codeSandbox, codeNotReady, codePressure, codePeer},
	codeDNS:                 append([]health.Code{codeDNSConfig, codeComponent}, pathFaults...),
	codeOutsideDNS:          append([]health.Code{codeDNS, codeResolverLoop, codeComponent}, pathFaults...),
	"no-eligible-node":      {codePeer},
	"local-volume-node":     {codePeer},
	"clients-blocked":       {"service-blocked", codeForwardingClosed},
	"backend-silent":        {codePeer},
	"no-backend":            {codeSandbox, codeComponent, codeNotReady},
	"datastore-unwritable":  {"datastore-full", codeDisk},
	"nodes-cache":           {codeDisk},
	"snapshot-failed":       {codeDisk},
	"snapshot-missing":      {"snapshot-failed"},
	codePeer: {
		codeRemoved, codeForeign, codeTailnet, "tailscale-down", "host-gw-no-link", "pod-network", "no-wireguard",
		codePortsClosed, codeReversePath, "range-collision",
	},
	codeTunnel:               {codeRemoved, codeForeign, codeServer, "server-unhealthy", codePeer, codePortsClosed, codeClock},
	"servicelb-masquerading": {codePeer, "servicelb-return-path", codePortsClosed, codePeerPort},
	"servicelb-peer-silent":  {codePeer, codePortsClosed},
	bgp.SessionDown:          {codeBGPBlocked},
	"offline":                {codeServer},
	codePeerPort:             {codePortsClosed},
}

// application matches an object's namespace and the first word of its name, which a workload, its pods and its Services mostly share.
var application = regexp.MustCompile(`[a-z0-9-]+/[a-z0-9]+`)

// bearsOn is false for the trouble of another node or application than the effect is about.
func bearsOn(cause, effect health.Finding) bool {
	if cause.Code == codeComponent || cause.Code == codeSandbox {
		about := application.FindString(effect.Cause)
		if effect.Code == codeDNS || effect.Code == codeOutsideDNS || strings.Contains(effect.Cause, "kube-system/kube-dns") {
			about = "kube-system/coredns"
		}
		return slices.Contains(application.FindAllString(cause.Cause, -1), about)
	}
	if cause.Code == codePeer && effect.Code == codeComponent {
		return strings.HasSuffix(effect.Cause, " ready") // Any other has named what ails its pods.
	}
	if cause.Code == codeBGPBlocked {
		return strings.Contains(effect.Cause, " "+cause.Peer+" ")
	}
	peer := effect.Peer
	if peer == "" || cause.Code != codePeer && cause.Code != "server-unhealthy" {
		return true
	}
	return slices.Contains(strings.FieldsFunc(cause.Cause, func(r rune) bool { return strings.ContainsRune(" ,;:()", r) }), peer)
}

// fold returns the findings that no other explains, each with all that follow from it.
func fold(findings []health.Finding) []health.Finding {
	rootOf := func(i int) int {
		for range findings {
			next := -1
			for _, cause := range causes[findings[i].Code] {
				if next = slices.IndexFunc(findings, func(f health.Finding) bool { return f.Code == cause && bearsOn(f, findings[i]) }); next >= 0 {
					break
				}
			}
			if next < 0 {
				break
			}
			i = next
		}
		return i
	}
	roots := []health.Finding{}
	for i, root := range findings {
		if rootOf(i) != i {
			continue
		}
		for j, other := range findings {
			if j != i && rootOf(j) == i {
				root.Consequences = append(root.Consequences, other)
			}
		}
		roots = append(roots, root)
	}
	return roots
}
