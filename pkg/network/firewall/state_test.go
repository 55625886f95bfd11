package firewall

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/pkg/config"
	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/iptables"
	"skerry/pkg/network/plan"
	"skerry/tests/lab"
)

func TestWhichPodsGetHostPorts(t *testing.T) {
	with := func(addrs lab.Addrs, hostIP string, change func(*corev1.Pod)) *corev1.Pod {
		pod := podWith(addrs, hostIP, 80)
		pod.Spec.Containers[0].Ports = pod.Spec.Containers[0].Ports[:1]
		if change != nil {
			change(pod)
		}
		return pod
	}
	asInit := func(policy *corev1.ContainerRestartPolicy) func(*corev1.Pod) {
		return func(p *corev1.Pod) {
			p.Spec.InitContainers, p.Spec.Containers = p.Spec.Containers, nil
			p.Spec.InitContainers[0].RestartPolicy = policy
		}
	}
	a4, b4 := podAIPs[:1], podBIPs[:1]
	for name, c := range map[string]struct {
		pods []*corev1.Pod
		want string
	}{
		"both families":     {[]*corev1.Pod{with(podAIPs, "", nil)}, "[{TCP 0.0.0.0:80 10.42.0.2:8080} {TCP [::]:80 [fd00:42::2]:8080}]"},
		"one family":        {[]*corev1.Pod{with(podAIPs, "0.0.0.0", nil)}, "[{TCP 0.0.0.0:80 10.42.0.2:8080}]"},
		"one address first": {[]*corev1.Pod{with(a4, "", nil), with(b4, "10.0.0.1", nil)}, "[{TCP 10.0.0.1:80 10.42.0.3:8080} {TCP 0.0.0.0:80 10.42.0.2:8080}]"},
		"a sidecar":         {[]*corev1.Pod{with(a4, "", asInit(new(corev1.ContainerRestartPolicyAlways)))}, "[{TCP 0.0.0.0:80 10.42.0.2:8080}]"},
		"a successor": {
			[]*corev1.Pod{with(a4, "", func(p *corev1.Pod) { p.DeletionTimestamp = &metav1.Time{Time: time.Unix(1, 0)} }), with(b4, "", nil)},
			"[{TCP 0.0.0.0:80 10.42.0.3:8080}]",
		},
		"none": {[]*corev1.Pod{
			with(a4, "", asInit(nil)), with(nil, "", nil), with(outsideIPs, "", nil),
			with(podAIPs, "1.2.3.4 -j ACCEPT", nil), with(podAIPs, "fe80::1%x -j ACCEPT", nil),
			with(a4, "", func(p *corev1.Pod) { p.Spec.HostNetwork = true }),
			with(a4, "", func(p *corev1.Pod) { p.Status.Phase = corev1.PodSucceeded }),
		}, "[]"},
	} {
		if got := fmt.Sprint(hostPortsOf(c.pods, dualStackPlan().PodRanges)); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestANodeWithoutThePrimaryFamilyReachesTheAPIThroughThePodNetwork(t *testing.T) {
	in := inputs{plan: dualStackPlan(), apiServers: []netip.AddrPort{netip.MustParseAddrPort("[2001:db8::1]:6443")}}
	if got := apiServer(in, ipfamily.IPv4); got.IsValid() {
		t.Errorf("with no server of the family, got %v", got)
	}
	in.plan.Internal = nodeIPs[1:]
	in.nodes = []plan.Node{{Ready: true, PodRanges: prefixes("10.42.1.0/24")}, {Server: true, Ready: true, PodRanges: prefixes("10.42.2.0/24")}}
	if got := apiServer(in, ipfamily.IPv4); got.String() != "10.42.2.1:6443" {
		t.Errorf("got %v", got)
	}
}

func TestAnotherCNIKeepsItsPodsTraffic(t *testing.T) {
	in := inputs{plan: dualStackPlan(), hostPorts: hostPortsOf([]*corev1.Pod{podWith(podAIPs, "", 80)}, dualStackPlan().PodRanges)}
	in.plan.Cluster.Backend, in.plan.Overlay = config.BackendNone, plan.Overlay{Backend: config.BackendNone}
	s := desiredState(in)
	for _, f := range s.families {
		// The perimeter holds with every CNI.
		mangle := fmt.Sprint(mangleChains(s, f))
		if strings.Contains(mangle, "TCPMSS") || strings.Contains(mangle, guardChain) {
			t.Errorf("rules for the pods: %s", mangle)
		}
		if all := fmt.Sprint(acceptChains(s, f), natChains(s, f)); strings.Contains(all, "42") || strings.Contains(all, plan.PodBridge) {
			t.Errorf("rules for the pods: %s", all)
		}
	}
}

func TestWhereTheJumpGoes(t *testing.T) {
	const jump = "-j SKERRY-FORWARD"
	for _, c := range []struct {
		rules []iptables.Rule
		want  []string
	}{
		{nil, []string{"-A FORWARD " + jump}},
		{[]iptables.Rule{"-s 10.0.0.1/32 -j DROP"}, []string{"-A FORWARD " + jump}},
		{[]iptables.Rule{"-j DOCKER-USER", `-m comment --comment "no -j ACCEPT" -j REJECT`}, []string{"-I FORWARD 2 " + jump}},
		{[]iptables.Rule{"-j ufw-before-forward", "-j ufw-after-logging-forward"}, []string{"-I FORWARD 2 " + jump}},
		{[]iptables.Rule{"-j DOCKER-USER", jump, "-j DROP"}, nil},
		{[]iptables.Rule{"-j DROP", jump}, []string{"-D FORWARD " + jump, "-I FORWARD 1 " + jump}},
		{[]iptables.Rule{jump, jump}, []string{"-D FORWARD " + jump, "-D FORWARD " + jump, "-A FORWARD " + jump}},
	} {
		table := iptables.Table{Name: "filter", Chains: []iptables.Chain{{Name: "FORWARD", Rules: c.rules}}}
		if got := (chain{table: "filter", name: forwardChain}).hookEdits(table); !slices.Equal(got, c.want) {
			t.Errorf("in %q: got %q, want %q", c.rules, got, c.want)
		}
	}
}
