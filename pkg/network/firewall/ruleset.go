package firewall

import (
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"skerry/pkg/network/plan"
)

var ownTable = &nftables.Table{Family: nftables.TableFamilyINet, Name: "skerry"}

// Priorities of the NAT chains. The first translation of a connection is the only one.
const (
	redirectPriority   = -105 // before kube-proxy's
	masqueradePriority = 100  // after the load balancer's, which keeps a client's address
)

// ruleset is the content of skerry's table.
type ruleset struct {
	chains []*tableChain
	sets   map[*nftables.Set][]netip.Addr
}

type tableChain struct {
	nftables.Chain
	rules [][]expr.Any
}

func (c *tableChain) add(terms ...term) { c.rules = append(c.rules, slices.Concat(terms...)) }

func (r *ruleset) chain(name string) *tableChain {
	c := &tableChain{Chain: nftables.Chain{Table: ownTable, Name: name}}
	r.chains = append(r.chains, c)
	return c
}

func (r *ruleset) hook(name string, kind nftables.ChainType, hook *nftables.ChainHook, priority nftables.ChainPriority) *tableChain {
	c := r.chain(name)
	c.Type, c.Hooknum, c.Priority = kind, hook, &priority
	return c
}

func (r *ruleset) set(name string, family plan.Family, addrs []netip.Addr) *nftables.Set {
	set := &nftables.Set{Table: ownTable, Name: name + "4", KeyType: nftables.TypeIPAddr}
	if family == plan.IPv6 {
		set.Name, set.KeyType = name+"6", nftables.TypeIP6Addr
	}
	r.sets[set] = addrs
	return set
}

func rulesetOf(s state) ruleset {
	r := ruleset{sets: map[*nftables.Set][]netip.Addr{}}
	r.addRedirects(s)
	r.addMasquerades(s)
	r.addFilters(s)
	return r
}

func (r *ruleset) addRedirects(s state) {
	hostPorts := r.chain("host-ports")
	prerouting := r.hook("prerouting", nftables.ChainTypeNAT, nftables.ChainHookPrerouting, redirectPriority)
	output := r.hook("output", nftables.ChainTypeNAT, nftables.ChainHookOutput, redirectPriority)
	for _, f := range s.families {
		family := ofFamily(f.family)
		if f.apiServer.IsValid() {
			for _, c := range []*tableChain{prerouting, output} {
				c.add(family, destination.is(f.apiService.Addr()), toPort(unix.IPPROTO_TCP, f.apiService.Port()), redirectTo(f.apiServer))
			}
		}
		if len(f.hostPorts) == 0 {
			continue
		}
		prerouting.add(family, destination.notIn(f.loopback()), toLocal, jump(hostPorts.Name))
		if f.family == plan.IPv4 {
			output.add(family, toLocal, jump(hostPorts.Name))
		} else {
			// Refused at once, a client of localhost goes on to 127.0.0.1.
			output.add(family, destination.notIn(f.loopback()), toLocal, jump(hostPorts.Name))
		}
		for _, h := range f.hostPorts {
			var only term
			if !h.onEveryAddress() {
				only = destination.is(h.Host.Addr())
			}
			hostPorts.add(family, only, toPort(protocolNumbers[h.Protocol], h.Host.Port()), redirectTo(h.Pod))
		}
	}
}

func (r *ruleset) addMasquerades(s state) {
	postrouting := r.hook("postrouting", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, masqueradePriority)
	for _, f := range s.families {
		family := ofFamily(f.family)
		if f.masquerade {
			postrouting.add(family, source.in(f.pods), destination.notIn(f.pods), destination.notIn(f.multicast()), masquerade)
		}
		// The source was chosen for the way to the ClusterIP, not for the way to the server.
		if f.apiServer.IsValid() {
			postrouting.add(family, destination.is(f.apiServer.Addr()), toPort(unix.IPPROTO_TCP, f.apiServer.Port()), redirected(true), masquerade)
		}
		for _, pod := range f.hostPortPods() {
			postrouting.add(family, source.is(pod), destination.is(pod), masquerade)
		}
		if f.family == plan.IPv4 && len(f.hostPorts) > 0 {
			postrouting.add(family, source.in(f.loopback()), destination.in(f.pods), masquerade)
		}
	}
}

func (r *ruleset) addFilters(s state) {
	guard := r.chain("vxlan-guard")
	input := r.hook("input", nftables.ChainTypeFilter, nftables.ChainHookInput, 0)
	forward := r.hook("forward", nftables.ChainTypeFilter, nftables.ChainHookForward, 0)
	vxlan := toPort(unix.IPPROTO_UDP, s.vxlanPort)
	// A pod can forge its source, but not the bridge that it comes from.
	guard.add(fromPods, drop)
	for _, f := range s.families {
		family := ofFamily(f.family)
		if s.vxlanPort != 0 {
			nodes := r.set("nodes", f.family, f.nodes)
			guard.add(family, source.inSet(f.family, nodes), accept)
			input.add(vxlan, family, destination.inSet(f.family, nodes), jump(guard.Name))
			// Masqueraded, a pod's datagram would reach another node as this node's.
			forward.add(vxlan, family, destination.inSet(f.family, nodes), jump(guard.Name))
		}
		if f.family == plan.IPv4 && s.bridged {
			// route_localnet, which hostPorts need, switches off the kernel's own check.
			input.add(fromPods, family, source.in(f.loopback()), drop)
			input.add(fromPods, family, destination.in(f.loopback()), redirected(false), drop)
		}
		if s.bridged && f.pods.IsValid() {
			forward.add(opensTCP, family, source.in(f.pods), fitSegments)
			forward.add(opensTCP, family, destination.in(f.pods), fitSegments)
		}
	}
	guard.add(drop)
	if s.vxlanPort != 0 {
		input.add(vxlan, drop)
	}
}
