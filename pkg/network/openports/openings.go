package openports

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"skerry/pkg/config"
	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/plan"
)

// need is a port, and the one address that must reach it. An invalid one stands for all.
type need struct {
	port plan.Port
	from netip.Addr
}

// needsOf opens to all only what authenticates, and must be reached by a machine that is not yet known as a node.
func needsOf(p plan.Plan, nodes []plan.Node) (needs []need) {
	_, authenticated := p.Overlay.Ports()
	forAll := append([]uint16{p.Listeners.API, p.Listeners.Etcd}, authenticated...)
	for _, port := range p.Ports() {
		switch {
		case port.Callers == plan.PodNetwork:
		case slices.Contains(forAll, port.Number):
			needs = append(needs, need{port: port})
		case p.Listeners.Kubelet != 0:
			for _, node := range nodes {
				for _, addr := range node.Addrs() {
					if node.Name != p.NodeName && !slices.Contains(p.Internal, addr) {
						needs = append(needs, need{port, addr})
					}
				}
			}
		}
	}
	return needs
}

// ufwOpenings are worded as `ufw show added` prints them.
func ufwOpenings(needs []need) (openings []opening) {
	for _, n := range needs {
		rule := n.port.String()
		if n.from.IsValid() {
			rule = fmt.Sprintf("from %s to any port %d proto %s", n.from, n.port.Number, n.protocol())
		}
		openings = append(openings, opening{Tool: ufw, Rule: rule})
	}
	return openings
}

// firewalldOpenings also trust the pods, since no accept of skerry's can lift firewalld's verdict on them.
func firewalldOpenings(needs []need, p plan.Plan, zone string) (openings []opening) {
	for _, n := range needs {
		rule := "port=" + n.port.String()
		if n.from.IsValid() {
			rule = fmt.Sprintf("rich-rule=rule family=%s source address=%s port port=%d protocol=%s accept",
				strings.ToLower(string(ipfamily.Of(n.from))), n.from, n.port.Number, n.protocol())
		}
		openings = append(openings, opening{firewalld, zone, rule})
	}
	if p.Listeners.Kubelet == 0 || p.Cluster.Backend == config.BackendNone {
		return openings
	}
	for _, pods := range p.Cluster.PodRanges {
		openings = append(openings, opening{firewalld, trustedZone, "source=" + pods.String()})
	}
	if p.Balances() {
		openings = append(openings, opening{firewalld, trustedZone, "interface=" + plan.ReturnPathDevice})
	}
	return openings
}

func (n need) protocol() string { return strings.ToLower(string(n.port.Protocol)) }
