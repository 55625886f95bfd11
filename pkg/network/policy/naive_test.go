package policy

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// flow is the first packet of a connection. A protocol that policies cannot name is empty.
type flow struct {
	from, to netip.Addr
	protocol corev1.Protocol
	port     uint16
}

var ownRanges = []netip.Prefix{netip.MustParsePrefix("10.42.0.0/24"), netip.MustParsePrefix("fd00:42::/64")}

func onThisNode(addr netip.Addr) bool {
	return ownRanges[0].Contains(addr) || ownRanges[1].Contains(addr)
}

// allows reads the policies for one flow as the API's documentation does. It shares no code with
// the compiler.
func (s state) allows(f flow) bool {
	return s.endAllows(f, networkingv1.PolicyTypeEgress, f.from, f.to) && s.endAllows(f, networkingv1.PolicyTypeIngress, f.to, f.from)
}

func (s state) podAt(addr netip.Addr) *Pod {
	for _, pod := range slices.Concat(s.local, s.remote) {
		if slices.Contains(pod.Addrs, addr) {
			return &pod
		}
	}
	return nil
}

func (s state) endAllows(f flow, kind networkingv1.PolicyType, end, other netip.Addr) bool {
	pod := s.podAt(end)
	if !onThisNode(end) || pod == nil || end == other {
		return !onThisNode(end) || pod != nil
	}
	isolated := false
	for _, policy := range s.policies {
		if policy.Namespace != pod.Namespace || !picks(&policy.Spec.PodSelector, pod.Labels) || !slices.Contains(policy.Spec.PolicyTypes, kind) {
			continue
		}
		isolated = true
		for _, rule := range policy.Spec.Ingress {
			if kind == networkingv1.PolicyTypeIngress && s.isPeer(policy, rule.From, other) && s.isPort(rule.Ports, f) {
				return true
			}
		}
		for _, rule := range policy.Spec.Egress {
			if kind == networkingv1.PolicyTypeEgress && s.isPeer(policy, rule.To, other) && s.isPort(rule.Ports, f) {
				return true
			}
		}
	}
	return !isolated
}

func picks(selector *metav1.LabelSelector, set labels.Set) bool {
	if selector == nil {
		return true
	}
	for key, value := range selector.MatchLabels {
		if set[key] != value {
			return false
		}
	}
	for _, e := range selector.MatchExpressions {
		value, has := set[e.Key]
		in := slices.Contains(e.Values, value)
		if !map[metav1.LabelSelectorOperator]bool{"In": in, "NotIn": !in, "Exists": has, "DoesNotExist": !has}[e.Operator] {
			return false
		}
	}
	return true
}

func (s state) isPeer(policy Policy, peers []networkingv1.NetworkPolicyPeer, addr netip.Addr) bool {
	holds := func(text string) bool { return netip.MustParsePrefix(text).Contains(addr) }
	pod := s.podAt(addr)
	return len(peers) == 0 || slices.ContainsFunc(peers, func(peer networkingv1.NetworkPolicyPeer) bool {
		switch {
		case peer.IPBlock != nil:
			return holds(peer.IPBlock.CIDR) && !slices.ContainsFunc(peer.IPBlock.Except, holds)
		case pod == nil || !picks(peer.PodSelector, pod.Labels):
			return false
		case peer.NamespaceSelector == nil:
			return pod.Namespace == policy.Namespace
		}
		return picks(peer.NamespaceSelector, s.namespaces[pod.Namespace])
	})
}

func (s state) isPort(ports []networkingv1.NetworkPolicyPort, f flow) bool {
	called := s.podAt(f.to)
	return len(ports) == 0 || slices.ContainsFunc(ports, func(port networkingv1.NetworkPolicyPort) bool {
		switch {
		case *port.Protocol != f.protocol:
			return false
		case port.Port == nil:
			return true
		case port.Port.Type == intstr.String:
			return called != nil && slices.Contains(called.Ports, NamedPort{port.Port.StrVal, f.protocol, f.port})
		case port.EndPort != nil:
			return port.Port.IntVal <= int32(f.port) && int32(f.port) <= *port.EndPort
		}
		return port.Port.IntVal == int32(f.port)
	})
}

// dice makes cases out of few names and numbers, so that they often meet.
type dice struct{ *rand.Rand }

var (
	// 255 and 256 tell a range compared in the wrong byte order.
	somePorts      = []uint16{80, 255, 256, 8080, 65535}
	someProtocols  = []corev1.Protocol{corev1.ProtocolTCP, corev1.ProtocolTCP, corev1.ProtocolUDP, corev1.ProtocolSCTP}
	someNamespaces = []string{"red", "green"}
	outsiders      = [2][]string{{"192.168.1.7", "192.168.1.200", "203.0.113.9", "10.42.0.99"}, {"fd00:1::7", "fd00:1::8000:1", "2001:db8::9", "fd00:42::99"}}
	someBlocks     = []networkingv1.IPBlock{
		{CIDR: "0.0.0.0/0"}, {CIDR: "::/0"}, {CIDR: "192.168.1.0/24"}, {CIDR: "192.168.1.7/32"},
		{CIDR: "192.168.1.0/24", Except: []string{"192.168.1.128/25"}},
		{CIDR: "0.0.0.0/0", Except: []string{"10.42.0.0/16", "192.168.1.7/32", "10.42.1.0/24"}},
		{CIDR: "10.42.0.0/16", Except: []string{"10.42.0.2/31"}},
		{CIDR: "fd00:1::/64", Except: []string{"fd00:1::8000:0/97"}},
		{CIDR: "::/0", Except: []string{"fd00:42::3/128", "2001:db8::/32"}},
		// Their ends lie among the IPv4-mapped addresses, or at those of a family.
		{CIDR: "::fffe:0:0/96"}, {CIDR: "::/0", Except: []string{"::/81", "::fffe:0:0/96", "::1:0:0:0/80"}},
		{CIDR: "255.255.255.255/32"}, {CIDR: "8000::/1", Except: []string{"ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff/128"}},
		{CIDR: "0.0.0.0/0", Except: []string{"0.0.0.0/32", "192.168.1.0/24", "192.168.0.0/16", "192.168.1.0/25", "128.0.0.0/2"}},
	}
)

func pick[T any](d dice, from ...T) T { return from[d.IntN(len(from))] }

func some[T any](d dice, most int, one func() T) (list []T) {
	for range d.IntN(most + 1) {
		list = append(list, one())
	}
	return list
}

func (d dice) labels() labels.Set {
	set := labels.Set{}
	for range d.IntN(3) {
		set[pick(d, "app", "tier")] = pick(d, "a", "b")
	}
	return set
}

func (d dice) selector() *metav1.LabelSelector {
	key, values := pick(d, "app", "tier"), []string{pick(d, "a", "b")}
	expression := pick(d, metav1.LabelSelectorRequirement{Key: key, Operator: "In", Values: values},
		metav1.LabelSelectorRequirement{Key: key, Operator: "NotIn", Values: values},
		metav1.LabelSelectorRequirement{Key: key, Operator: "Exists"}, metav1.LabelSelectorRequirement{Key: key, Operator: "DoesNotExist"})
	return pick(d, &metav1.LabelSelector{}, &metav1.LabelSelector{MatchLabels: d.labels()},
		&metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{expression}})
}

func (d dice) peer() networkingv1.NetworkPolicyPeer {
	return pick(d, []networkingv1.NetworkPolicyPeer{
		{IPBlock: new(pick(d, someBlocks...))}, {IPBlock: new(pick(d, someBlocks...))},
		{PodSelector: d.selector()}, {NamespaceSelector: d.selector()}, {PodSelector: d.selector(), NamespaceSelector: d.selector()},
	}...)
}

func (d dice) port() networkingv1.NetworkPolicyPort {
	a, b := int32(pick(d, somePorts...)), int32(pick(d, somePorts...))
	port := pick(d, []networkingv1.NetworkPolicyPort{
		{}, {Port: new(intstr.FromInt32(a))}, {Port: new(intstr.FromInt32(min(a, b))), EndPort: new(max(a, b))},
		{Port: new(intstr.FromString("web"))}, {Port: new(intstr.FromString("admin"))},
	}...)
	port.Protocol = new(pick(d, someProtocols...))
	return port
}

func (d dice) pods(node int) (pods []Pod) {
	for i := 2; i < 6; i++ {
		pods = append(pods, Pod{
			Namespace: pick(d, someNamespaces...), Name: fmt.Sprint("pod-", node, i), Labels: d.labels(),
			Addrs: []netip.Addr{netip.MustParseAddr(fmt.Sprintf("10.42.%d.%d", node, i)), netip.MustParseAddr(fmt.Sprintf("fd00:42:0:%d::%d", node, i))},
			Ports: some(d, 4, func() NamedPort {
				return NamedPort{pick(d, "web", "admin"), pick(d, someProtocols...), pick(d, somePorts...)}
			}),
		})
	}
	return pods
}

func (d dice) state() state {
	s := state{local: d.pods(0), remote: d.pods(1), namespaces: map[string]labels.Set{"red": d.labels(), "green": d.labels()}}
	const ingress, egress = networkingv1.PolicyTypeIngress, networkingv1.PolicyTypeEgress
	for i := range 1 + d.IntN(4) {
		// Names are as long as the API allows, and differ only at their ends.
		s.policies = append(s.policies, Policy{Namespace: pick(d, someNamespaces...), Name: fmt.Sprintf("%0*d", pick(d, 1, 253), i), Spec: networkingv1.NetworkPolicySpec{
			PodSelector: *d.selector(), PolicyTypes: pick(d, [][]networkingv1.PolicyType{{ingress}, {egress}, {ingress, egress}}...),
			Ingress: some(d, 3, func() networkingv1.NetworkPolicyIngressRule {
				return networkingv1.NetworkPolicyIngressRule{From: some(d, 2, d.peer), Ports: some(d, 2, d.port)}
			}),
			Egress: some(d, 3, func() networkingv1.NetworkPolicyEgressRule {
				return networkingv1.NetworkPolicyEgressRule{To: some(d, 2, d.peer), Ports: some(d, 2, d.port)}
			}),
		}})
	}
	return s
}

// flow has a pod of this node at one end at least.
func (d dice) flow(s state) flow {
	family := d.IntN(2)
	own := pick(d, s.local...).Addrs[family]
	other := pick(d, pick(d, s.local...).Addrs[family], pick(d, s.remote...).Addrs[family], netip.MustParseAddr(pick(d, outsiders[family]...)))
	f := flow{own, other, pick(d, append(someProtocols, "")...), pick(d, somePorts...)}
	if d.IntN(2) == 0 {
		f.from, f.to = f.to, f.from
	}
	return f
}
