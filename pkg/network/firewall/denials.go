package firewall

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/health"
	"skerry/pkg/network/host"
	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/nft"
	"skerry/pkg/network/ruleset"
	"skerry/pkg/network/servicelb/model"
)

// deniedPriority is after connection tracking, and before any translation.
const deniedPriority = -150

// question is all that the denials follow from.
type question struct {
	rules      string
	interfaces []host.Interface
	open       model.Published
}

// published adds the NodePorts, all of them since kube-proxy does not wait for this node, and the hostPorts.
func published(in inputs) model.Published {
	open := model.Published{Floating: in.published.Floating, Ports: map[corev1.Protocol][]uint16{}}
	for protocol := range nft.Protocols {
		ports, nodePorts := slices.Clone(in.published.Ports[protocol]), in.plan.Cluster.NodePorts
		for port := int(nodePorts.First); port <= int(nodePorts.Last) && port > 0; port++ {
			ports = append(ports, uint16(port))
		}
		for _, h := range in.hostPorts {
			if h.Protocol == protocol {
				ports = append(ports, h.Host.Port())
			}
		}
		slices.Sort(ports)
		open.Ports[protocol] = slices.Compact(ports)
	}
	return open
}

// denials returns what the host's rules deny by name, and tells the load balancer of those rules.
func (r *reconciler) denials(in inputs, rules ruleset.Ruleset) []ruleset.Denial {
	var asked question
	if rules.CanStop() || len(rules.Unread) > 0 {
		asked = question{rules.Digest(), in.facts.Interfaces, published(in)}
	}
	if reflect.DeepEqual(asked, r.judged) {
		return r.applied.denials
	}
	if asked.rules != r.judged.rules {
		r.HostRules.Set(rules)
	}
	r.judged = asked
	denials, findings := rules.Denials(ruleset.Node{Facts: in.facts}, asked.open)
	var problems []health.Problem
	for _, finding := range findings {
		problems = append(problems, finding.Summary())
	}
	r.Problems.Set("firewall-denials", problems...)
	return denials
}

// addDenials looks at every packet of a client's, so that no connection outlasts a denial.
func addDenials(table *nft.Table, denials []ruleset.Denial) {
	if len(denials) == 0 {
		return
	}
	chain := nft.Chain{Name: "denied-by-the-host", Hook: nft.Filter(nft.Prerouting, deniedPriority)}
	for i, denial := range denials {
		family, name := ipfamily.Of(denial.To), fmt.Sprint("denied-", i)
		ports := nft.Set{Name: name + "/ports", Key: nft.Key{nft.DstPort}}
		for _, port := range denial.Ports {
			ports.Elements = append(ports.Elements, nft.Element{Key: nft.Port(port)})
		}
		clients := nft.PrefixSet(name+"/"+string(family), family, denial.From)
		table.Sets = append(table.Sets, ports, clients)
		addRule(&chain, toAddr(denial.To), nft.InInterface.Is(nft.Interface(denial.In)), nft.Protocol.Is(nft.Protocols[denial.Protocol]),
			nft.DstPort.In(ports.Name), nft.SrcAddr(family).In(clients.Name), nft.ConnOriginal, nft.Count, nft.Drop)
	}
	table.Chains = append(table.Chains, chain)
}

// denyInIPTables does the same on a kernel with no nf_tables.
func denyInIPTables(prerouting *chain, family ipfamily.Family, denials []ruleset.Denial) {
	for _, denial := range denials {
		for rest := denial.Ports; len(rest) > 0 && ipfamily.Of(denial.To) == family; {
			run := 1
			for run < len(rest) && rest[run] == rest[run-1]+1 {
				run++
			}
			for _, from := range denial.From {
				prerouting.add("-i %s -s %s -d %s -p %s --dport %d:%d -m conntrack --ctdir ORIGINAL -j DROP", strconv.Quote(denial.In),
					from, denial.To, strings.ToLower(string(denial.Protocol)), rest[0], rest[run-1])
			}
			rest = rest[run:]
		}
	}
}
