package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"skerry/tests/lab"
)

var (
	traceRounds = flag.Int("trace-rounds", 3, "sets of Services, policies and rules that trace is compared on")
	traceSeed   = flag.Uint64("trace-seed", 1, "chooses those sets, and the connections")
)

const (
	servicesPerRound, flowsPerRound = 5, 20
	// Generated rules match only these ports and the pods', so they leave the cluster's own traffic alone.
	outsidePort, firstServicePort, lastServicePort = 7281, 7300, 7399
)

// traceGame generates cases on the server and the agent. Their pods are near and far.
type traceGame struct {
	*site
	*rand.Rand
	ns      *lab.Namespace
	pods    []meshPod
	servers map[netip.Addr]string
}

func oneOf[T any](g traceGame, from ...T) T { return from[g.IntN(len(from))] }

func TestTraceAgreesWithRealPackets(t *testing.T) {
	g := traceGame{site: shared(t), servers: map[netip.Addr]string{}}
	g.ns = g.Namespace(t)
	for name, node := range map[string]*lab.Node{"near": g.Server, "far": g.Agent} {
		g.ns.StartPod(t, name, node, func(pod *corev1.Pod) {
			pod.Labels["traced"] = "true"
			pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{Name: "web", ContainerPort: lab.Port}}
		})
	}
	g.pods = []meshPod{enterPod(t, g.Server, g.ns.WaitPod(t, "near")), enterPod(t, g.Agent, g.ns.WaitPod(t, "far"))}
	for name, addrs := range map[string]lab.Addrs{
		"near": g.pods[0].addrs, "far": g.pods[1].addrs, g.Agent.Name: g.Agent.Addrs(), g.Cloud.Name: g.Cloud.Addrs(),
		g.VPNClient.Name: g.VPN[g.VPNClient.Name],
	} {
		for _, addr := range addrs {
			g.servers[addr] = name
		}
	}
	for _, host := range []*lab.Host{g.Agent.Host, g.Cloud.Host, g.VPNClient} {
		defer host.Serve(t, fmt.Sprint(":", outsidePort)).Stop(t)
	}
	fates, total := map[string]int{}, 0
	for round := range *traceRounds {
		g.Rand = rand.New(rand.NewPCG(*traceSeed, uint64(round)))
		t.Run(fmt.Sprintf("seed %d round %d", *traceSeed, round), func(t *testing.T) {
			for _, o := range g.play(t, round) {
				fates[o.Fate]++
				total++
			}
		})
	}
	t.Log(fates)
	if fates["unknown"] > total/4 || fates["forwarded"] < total/10 || fates["dropped"]+fates["refused"] < total/10 {
		t.Errorf("the verdicts say too little: %v", fates)
	}
	for _, pod := range g.pods {
		g.WaitNode(t, pod.node.Name, "report no rules", func(node *corev1.Node) error {
			told := node.Annotations["skerry.io/host-rules"]
			return lab.Expect(told == "{}", "it reports %s", told)
		})
	}
}

// play returns the outcomes of one round, each of which has agreed with a real connection.
func (g traceGame) play(t *testing.T, round int) (outcomes []outcome) {
	var services []*corev1.Service
	for i := range servicesPerRound {
		port := firstServicePort + (round*servicesPerRound+i)%(lastServicePort-firstServicePort)
		services = append(services, g.service(t, fmt.Sprintf("round-%d-%d", round, i), int32(port)))
	}
	g.applyPolicies(t, round)
	for _, pod := range g.pods {
		g.plantRules(t, pod.node)
	}
	for _, service := range services {
		if service.Spec.Type == corev1.ServiceTypeLoadBalancer {
			g.ns.WaitService(t, service.Name, "have a status", func(s *corev1.Service) error {
				return lab.Expect(len(s.Status.Conditions) > 0, "it has none")
			})
		}
	}
	var left []tracedFlow
	for range flowsPerRound {
		left = append(left, g.flow(services))
	}
	// Nodes take a moment to follow a change, so only a difference that lasts is one.
	lab.Eventually(t, "every trace to agree", func() error {
		got, errs := make([]traced, len(left)), make([]error, len(left))
		var all sync.WaitGroup
		for i, f := range left {
			all.Go(func() { got[i], errs[i] = f.compare(g.Cluster, g.servers) })
		}
		all.Wait()
		var again []tracedFlow
		for i, f := range left {
			if errs[i] != nil {
				again = append(again, f)
				continue
			}
			outcomes = append(outcomes, got[i].Outcomes...)
			if slices.ContainsFunc(got[i].Outcomes, func(o outcome) bool { return !o.Sure }) {
				t.Logf("unknown: %+v", got[i])
			}
		}
		left = again
		return errors.Join(errs...)
	})
	return outcomes
}

func (g traceGame) service(t *testing.T, name string, port int32) *corev1.Service {
	const balancer = corev1.ServiceTypeLoadBalancer
	kind := oneOf(g, balancer, balancer, balancer, corev1.ServiceTypeNodePort, corev1.ServiceTypeClusterIP)
	selector := oneOf(g, []map[string]string{{"app": "near"}, {"app": "far"}, {"app": "far"}, {"traced": "true"}, nil}...)
	service := g.ns.Service(t, name, kind, port, func(s *corev1.Service) {
		s.Spec.Selector = selector
		if g.IntN(8) == 0 {
			s.Spec.Ports[g.IntN(2)].TargetPort = intstr.FromInt32(deafPort)
		}
		if g.IntN(6) == 0 {
			s.Spec.InternalTrafficPolicy = new(corev1.ServiceInternalTrafficPolicyLocal)
		}
		if kind != corev1.ServiceTypeClusterIP && g.IntN(4) == 0 {
			policyLocal(s)
		}
		if kind == balancer && g.IntN(4) == 0 {
			s.Spec.LoadBalancerSourceRanges = g.ranges()
		}
		if kind == balancer && g.IntN(4) == 0 {
			annotated("skerry.io/servicelb-masquerade", "true")(s)
		}
	})
	t.Cleanup(func() {
		if err := g.CoreV1().Services(g.ns.Name).Delete(context.Background(), name, metav1.DeleteOptions{}); err != nil {
			t.Error(err)
		}
	})
	t.Logf("Service %s: %v %s", name, service.Annotations, succeed(json.Marshal(service.Spec))(t))
	if selector != nil {
		return service
	}
	// A program on a node, a machine outside the cluster, or an address that nobody has.
	switch node := oneOf(g, g.Agent, g.Cloud, nil); {
	case node != nil:
		listEndpoint(t, g.Cluster, service, node.Addrs(), outsidePort, &node.Name)
	default:
		outside := oneOf(g, g.VPN[g.VPNClient.Name], lab.ParseAddrs("192.168.1.250", "fd00:1::250"))
		listEndpoint(t, g.Cluster, service, outside, outsidePort, nil)
	}
	return service
}

// ranges returns one of each family, around some of the clients.
func (g traceGame) ranges() []string {
	one := func(addrs lab.Addrs) []string {
		return []string{addrs.V4().String() + "/32", addrs.V6().String() + "/128"}
	}
	return oneOf(g, []string{"192.168.1.0/24", "fd00:1::/64"}, []string{"10.42.0.0/16", "fd00:42::/56"},
		one(g.LANClient.Addrs()), one(oneOf(g, g.pods...).addrs))
}

func (g traceGame) applyPolicies(t *testing.T, round int) {
	selector := func() string { return oneOf(g, "{}", "{matchLabels: {app: near}}", "{matchLabels: {app: far}}") }
	rule := func(side string) string {
		ranges := g.ranges()
		peers := oneOf(g, "", "{podSelector: "+selector()+"}",
			fmt.Sprintf("{ipBlock: {cidr: '%s'}}, {ipBlock: {cidr: '%s'}}", ranges[0], ranges[1]))
		ports := oneOf(g, "", "", "{port: web}", "{protocol: UDP}",
			"{port: 8080, endPort: 8081}, {protocol: UDP, port: 8080}")
		return fmt.Sprintf("{%s: [%s], ports: [%s]}", side, peers, ports)
	}
	var manifest, names string
	for i := range 1 + g.IntN(2) {
		name := fmt.Sprintf("round-%d-%d", round, i)
		rules := oneOf(g, "policyTypes: [Egress], egress: ["+rule("to")+"]", "ingress: ["+rule("from")+"]",
			"ingress: ["+rule("from")+", "+rule("from")+"]")
		manifest, names = manifest+networkPolicy(name, "podSelector: "+selector()+", "+rules), names+name+"\n"
	}
	t.Log(manifest)
	succeed(g.Server.ExecInput(manifest, "skerry", "kubectl", "create", "-n", g.ns.Name, "-f", "-"))(t)
	t.Cleanup(func() {
		policies := g.NetworkingV1().NetworkPolicies(g.ns.Name)
		if err := policies.DeleteCollection(context.Background(), metav1.DeleteOptions{}, metav1.ListOptions{}); err != nil {
			t.Error(err)
		}
	})
	for _, pod := range g.pods {
		const known = "grep -o 'round-[0-9-]*' " + lab.DataDir + "/agent/network-policy.json"
		mustShow(t, pod.node.Host, known, "^"+strings.TrimSpace(names)+`\s*$`, true)
	}
}

// plantRules gives a node up to three rules, each in nft or in iptables.
func (g traceGame) plantRules(t *testing.T, node *lab.Node) {
	plant, remove := []string{"nft add table inet game"}, []string{"nft delete table inet game"}
	for i := range oneOf(g, 0, 0, 1, 2, 3) {
		place := oneOf(g, [][3]string{
			{"filter", "forward", "drop"}, {"filter", "forward", "reject"}, {"filter", "forward", "accept"},
			{"filter", "input", "drop"}, {"filter", "output", "reject"}, {"mangle", "prerouting", "drop"},
			{"mangle", "postrouting", "drop"}, {"nat", "postrouting", "masquerade"},
		}...)
		table, hook, verdict := place[0], place[1], place[2]
		protocol := oneOf(g, "tcp", "udp")
		ports := oneOf(g, "8080-8081", "8080-8081", fmt.Sprint(outsidePort, "-", lastServicePort))
		sources, bySource, native, early := g.ranges(), g.IntN(2) == 0, g.IntN(2) == 0, oneOf(g, -20, 20)
		for family, command := range []string{"iptables-nft", "ip6tables-nft"} {
			if native {
				kind, priority := "filter", early+map[string]int{"prerouting": -100}[hook]
				if table == "nat" {
					kind, priority = "nat", 100+early
				}
				match := oneWhen(bySource, []string{"ip", "ip6"}[family]+" saddr "+sources[family])
				plant = append(plant, fmt.Sprintf("nft 'add chain inet game c%d { type %s hook %s priority %d; }; "+
					"add rule inet game c%[1]d %[5]s %s dport %s %s'", i, kind, hook, priority, match, protocol, ports, verdict))
				continue
			}
			rule := fmt.Sprintf("%s -t %s %s -p %s --dport %s -j %s", strings.ToUpper(hook), table,
				oneWhen(bySource, "-s "+sources[family]), protocol, strings.Replace(ports, "-", ":", 1), strings.ToUpper(verdict))
			plant, remove = append(plant, command+" -I "+rule), append(remove, command+" -D "+rule)
		}
	}
	t.Logf("on %s:\n%s", node.Name, strings.Join(plant, "\n"))
	node.Run(t, strings.Join(plant, "\n"))
	t.Cleanup(func() { node.Run(t, strings.Join(remove, "\n")) })
}

func oneWhen(wanted bool, text string) string { return map[bool]string{true: text}[wanted] }

// flow is traced where the manual says: on the client's own node, or else on the one that it calls.
func (g traceGame) flow(services []*corev1.Service) tracedFlow {
	service := oneOf(g, services...)
	// Most start on the node that lacks the backend, since a trace sees least of those.
	away := g.pods[map[string]int{"near": 1}[service.Spec.Selector["app"]]]
	pod, entry := oneOf(g, away, oneOf(g, g.pods...)), oneOf(g, away, oneOf(g, g.pods...)).node
	protocol, family := g.IntN(2), g.IntN(2)
	f := tracedFlow{dial: oneOf(g, pod.Dial, pod.Dial, pod.node.Dial), on: pod.node}
	f.network = []string{"tcp", "udp"}[protocol]
	port := service.Spec.Ports[protocol]
	published := port.NodePort
	if service.Spec.Type == corev1.ServiceTypeLoadBalancer && g.IntN(4) > 0 {
		published = port.Port
	}
	switch kind := g.IntN(6); {
	case kind == 0:
		f.to = addrPort(oneOf(g, g.pods...).addrs[family], oneOf[int32](g, lab.Port, lab.Port, deafPort))
	case kind == 1 || published == 0:
		f.to = addrPort(netip.MustParseAddr(service.Spec.ClusterIPs[family]), port.Port)
	case kind == 2:
		f.to = addrPort(entry.Addrs()[family], published)
	default:
		f.dial, f.on, f.to = g.LANClient.Dial, entry, addrPort(entry.Addrs()[family], published)
	}
	return f
}
