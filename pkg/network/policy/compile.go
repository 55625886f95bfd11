package policy

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/nft"
	"skerry/pkg/network/plan"
)

const (
	// TableName is the name of the table, in the inet family.
	TableName = "skerry-policy"

	// Both come after every change of destination, and before any change of source.
	egressPriority, ingressPriority = -5, -4

	openChain = "open"
	// maxName leaves room, of the kernel's 255 bytes, for the endings of a set's name.
	maxName = 180
)

var (
	families = []ipfamily.Family{ipfamily.IPv4, ipfamily.IPv6}

	// IPv6 has no ARP: neighbours find each other by types 135 and 136.
	neighbourDiscovery = nft.Rule{nft.OfFamily(ipfamily.IPv6), nft.Protocol.Is(nft.ICMPv6), nft.ICMPv6Type.Between("\x87", "\x88"), nft.Accept}
)

// direction says which end of a packet is the pod that is guarded, and which its peer.
type direction struct {
	kind      networkingv1.PolicyType
	bridge    nft.Field
	pod, peer func(ipfamily.Family) nft.Field
	hooks     map[string]nft.Hook
}

// Each direction has base chains of its own, so that its accept does not end the other. What the
// node itself sends passes none of them.
var (
	egress = direction{networkingv1.PolicyTypeEgress, nft.InInterface, nft.SrcAddr, nft.DstAddr, map[string]nft.Hook{
		"from-pods": nft.Filter(nft.Forward, egressPriority), "from-pods-to-node": nft.Filter(nft.Input, egressPriority),
	}}
	ingress = direction{networkingv1.PolicyTypeIngress, nft.OutInterface, nft.DstAddr, nft.SrcAddr, map[string]nft.Hook{
		"to-pods": nft.Filter(nft.Forward, ingressPriority),
	}}
	directions = []direction{egress, ingress}
)

func (d direction) String() string { return strings.ToLower(string(d.kind)) }

// grant is one ingress or egress rule.
type grant struct {
	peers []networkingv1.NetworkPolicyPeer
	ports []networkingv1.NetworkPolicyPort
}

func (d direction) grants(spec networkingv1.NetworkPolicySpec) []grant {
	var grants []grant
	if d.kind == networkingv1.PolicyTypeIngress {
		for _, rule := range spec.Ingress {
			grants = append(grants, grant{rule.From, rule.Ports})
		}
		return grants
	}
	for _, rule := range spec.Egress {
		grants = append(grants, grant{rule.To, rule.Ports})
	}
	return grants
}

type compiler struct {
	state
	pods        []Pod
	byNamespace map[string][]Pod
	isolated    []netip.Addr
	table       nft.Table
}

func newCompiler(s state) *compiler {
	c := &compiler{state: s, pods: slices.Concat(s.local, s.remote), byNamespace: map[string][]Pod{}}
	for _, pod := range c.pods {
		c.byNamespace[pod.Namespace] = append(c.byNamespace[pod.Namespace], pod)
	}
	return c
}

// compile returns the table. A connection's first packet finds its pod in a map, and the pod's
// chain asks each policy that selects it. An address that is not in the map is closed.
func compile(s state) nft.Table {
	c := newCompiler(s)
	c.chain(openChain, nft.Rule{nft.Accept})
	for _, d := range directions {
		c.addDirection(d)
	}
	c.addMasqueraded()
	for _, family := range families {
		c.set(nft.AddrSet(isolatedSet(family), family, c.isolated))
	}
	return c.table
}

func (c *compiler) chain(name string, rules ...nft.Rule) {
	c.table.Chains = append(c.table.Chains, nft.Chain{Name: name, Rules: rules})
}

func (c *compiler) set(set nft.Set) string {
	c.table.Sets = append(c.table.Sets, set)
	return set.Name
}

func nameOf(parts ...string) string {
	name := strings.Join(parts, "/")
	if len(name) > maxName {
		return fmt.Sprintf("%s-%.8x", name[:maxName], sha256.Sum256([]byte(name)))
	}
	return name
}

// addPods adds the chains of the policies that select any of pods, and returns each address's verdict, and
// the addresses that are isolated.
func (c *compiler) addPods(kind string, d direction, pods []Pod) (verdicts map[ipfamily.Family][]nft.Element, isolated []netip.Addr) {
	asked := make([][]nft.Rule, len(pods))
	for _, policy := range c.policies {
		if !slices.Contains(policy.Spec.PolicyTypes, d.kind) {
			continue
		}
		name, selects := nameOf(kind, "policy", policy.Namespace, policy.Name), policy.selector()
		var selected []Pod
		for i, pod := range pods {
			if selects(pod) {
				selected, asked[i] = append(selected, pod), append(asked[i], nft.Rule{nft.Jump(name)})
			}
		}
		if len(selected) > 0 {
			c.addPolicy(name, d, policy, selected)
		}
	}
	verdicts = map[ipfamily.Family][]nft.Element{}
	for i, pod := range pods {
		for _, addr := range pod.Addrs {
			family, name := ipfamily.Of(addr), openChain
			if len(asked[i]) > 0 {
				name = nameOf(kind, "pod", pod.Namespace, pod.Name, strings.ReplaceAll(addr.String(), ":", "-"))
				isolated = append(isolated, addr)
				// Through a Service a pod may reach itself, which no policy forbids.
				itself := nft.Rule{d.peer(family).Is(nft.Addr(addr)), nft.Accept}
				c.chain(name, slices.Concat([]nft.Rule{itself}, asked[i], []nft.Rule{{nft.Count, nft.Drop}})...)
			}
			verdicts[family] = append(verdicts[family], nft.Element{Key: nft.Addr(addr), Verdict: nft.GoTo(name)})
		}
	}
	return verdicts, isolated
}

func (c *compiler) addDirection(d direction) {
	verdicts, isolated := c.addPods(d.String(), d, c.local)
	c.isolated = append(c.isolated, isolated...)
	rules := append(c.offFastPath(d), nft.Rule{nft.ConnEstablished, nft.Accept}, neighbourDiscovery)
	for _, family := range families {
		key := nft.Key{d.pod(family)}
		pods := nft.Set{Name: nameOf(d.String(), string(family)), Key: key, Verdicts: true, Elements: verdicts[family]}
		rules = append(rules, nft.Rule{key.Dispatch(c.set(pods))})
	}
	c.chain(d.String(), append(rules, nft.Rule{nft.Count, nft.Drop})...)
	for _, name := range slices.Sorted(maps.Keys(d.hooks)) {
		c.table.Chains = append(c.table.Chains, nft.Chain{Name: name, Hook: d.hooks[name], Rules: []nft.Rule{
			{d.bridge.Is(nft.Interface(plan.PodBridge)), nft.Goto(d.String())},
		}})
	}
}

func isolatedSet(family ipfamily.Family) string { return nameOf("isolated", string(family)) }

// offFastPath has every packet of an isolated pod tracked. Seeing only some, the kernel may forget
// an idle connection after five minutes, and a policy would then take a reply for a new one.
func (c *compiler) offFastPath(d direction) (rules []nft.Rule) {
	invited := nft.PacketMark.Masked(nft.Bits(plan.FastPathMark)).IsNot(nft.Bits(0))
	for _, family := range families {
		rules = append(rules, nft.Rule{invited, d.pod(family).In(isolatedSet(family)), nft.SetPacketMark(plan.FastPathMark, 0)})
	}
	return rules
}

// addPolicy keeps addresses in sets, so that pods come and go with no change to a rule.
func (c *compiler) addPolicy(name string, d direction, policy Policy, selected []Pod) {
	// A port's name is looked up in the pod that is called.
	called := c.pods
	if d.kind == networkingv1.PolicyTypeIngress {
		called = selected
	}
	var rules []nft.Rule
	for i, g := range d.grants(policy.Spec) {
		pods, blocks := c.podsOf(policy.Namespace, g.peers), sync.OnceValue(func() []netip.Prefix { return blocksOf(g.peers) })
		for _, family := range families {
			base := fmt.Sprintf("%s/%d/%s", name, i, family)
			var peers []string
			if slices.ContainsFunc(g.peers, selectsPods) {
				peers = append(peers, c.set(nft.PrefixSet(base+"/peers", family, pods)))
			}
			if set := policy.blockSet(base+"/blocks", family, blocks); len(set.Elements) > 0 {
				peers = append(peers, c.set(set))
			}
			for _, port := range c.portMatches(base+"/ports", family, g.ports, called) {
				for _, set := range peers {
					rules = append(rules, slices.Concat(nft.Rule{d.peer(family).In(set)}, port, nft.Rule{nft.Accept}))
				}
			}
		}
	}
	c.chain(name, rules...)
}

func (p Policy) blockSet(name string, family ipfamily.Family, blocks func() []netip.Prefix) nft.Set {
	set, known := p.blockSets[name]
	if !known {
		if set = nft.PrefixSet(name, family, blocks()); p.blockSets != nil {
			p.blockSets[name] = set
		}
	}
	return set
}

// portMatches returns the alternatives that together match ports.
func (c *compiler) portMatches(setName string, family ipfamily.Family, ports []networkingv1.NetworkPolicyPort, called []Pod) []nft.Rule {
	if len(ports) == 0 {
		return []nft.Rule{nil}
	}
	var matches []nft.Rule
	named, anyNamed := nft.Set{Name: setName, Key: nft.Key{nft.DstAddr(family), nft.Protocol, nft.DstPort}}, false
	for _, port := range ports {
		protocol := *cmp.Or(port.Protocol, new(corev1.ProtocolTCP))
		number, known := nft.Protocols[protocol]
		switch {
		case !known:
		case port.Port == nil:
			matches = append(matches, nft.Rule{nft.Protocol.Is(number)})
		case port.Port.Type == intstr.String:
			named.Elements, anyNamed = append(named.Elements, socketsNamed(port.Port.StrVal, protocol, family, called)...), true
		default:
			first, last := port.Port.IntVal, *cmp.Or(port.EndPort, &port.Port.IntVal)
			matches = append(matches, nft.Rule{nft.Protocol.Is(number), nft.DstPort.Between(nft.Port(uint16(first)), nft.Port(uint16(last)))})
		}
	}
	if anyNamed {
		matches = append(matches, nft.Rule{named.Key.In(c.set(named))})
	}
	return matches
}

func socketsNamed(name string, protocol corev1.Protocol, family ipfamily.Family, pods []Pod) []nft.Element {
	var sockets []nft.Element
	for _, pod := range pods {
		at := slices.IndexFunc(pod.Addrs, func(addr netip.Addr) bool { return ipfamily.Of(addr) == family })
		for _, port := range pod.Ports {
			if at >= 0 && port.Name == name && port.Protocol == protocol {
				sockets = append(sockets, nft.Element{Key: nft.Concat(nft.Addr(pod.Addrs[at]), nft.Protocols[protocol], nft.Port(port.Number))})
			}
		}
	}
	return sockets
}
