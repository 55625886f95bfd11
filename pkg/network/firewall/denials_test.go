package firewall

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/config"
	"skerry/pkg/network/plan"
	"skerry/tests/lab"
)

func wantNoAnswer(t *testing.T, from machine, addrs lab.Addrs, port int32) {
	t.Helper()
	for _, addr := range addrs {
		lab.Eventually(t, lab.At(addr, port)+" to close", func() error {
			got, err := from.Ask("tcp", lab.At(addr, port))
			return lab.Expect(err != nil, "got %+v", got)
		})
	}
}

func TestKernelTheHostsLaterRulesWin(t *testing.T) {
	t.Parallel()
	for _, mode := range []config.IPTablesMode{config.IPTablesNFT, config.IPTablesLegacy} {
		t.Run(string(mode), func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				r.changePlan(func(p *plan.Plan) { p.Firewall.IPTables = mode })
				r.inBothFamilies(t, mode, `$ipt -N KUBE-FORWARD; $ipt -A KUBE-FORWARD -j ACCEPT
					$ipt -I FORWARD -m comment --comment "kubernetes forwarding rules" -j KUBE-FORWARD`)
				r.Pods.Set([]*corev1.Pod{podWith(podAIPs, "", 80)})
				r.start(t)
				r.wantForwarding(t)
				r.inBothFamilies(t, mode, "$ipt -A FORWARD -i eth0 -p tcp --syn -j REJECT")
				wantNoAnswer(t, r.outside, nodeIPs, 80)
				r.inBothFamilies(t, mode, "$ipt -D FORWARD -i eth0 -p tcp --syn -j REJECT")
				r.wantForwarding(t)
				if chains := r.inBothFamilies(t, mode, "$ipt -S FORWARD"); strings.Count(chains, "-FORWARD\n") != 4 {
					t.Errorf("the jumps are not there once each:\n%s", chains)
				}
			})
		})
	}
}

func TestKernelAPortThatTheHostDeniesByNameIsNotPublished(t *testing.T) {
	withEachKernel(t, func(t *testing.T, r *rig) {
		mode := r.Plan.Get().Firewall.IPTables
		r.Pods.Set([]*corev1.Pod{podWith(podAIPs, "", 80)})
		r.start(t)
		r.wantForwarding(t)
		r.inBothFamilies(t, mode, "$ipt -A INPUT -p tcp --dport 80 -j REJECT")
		wantNoAnswer(t, r.outside, nodeIPs, 80)
		r.start(t)
		wantNoAnswer(t, r.outside, secondIPs[:1], 80)
		for _, node := range nodeIPs {
			lab.Reach(t, r.outside, "udp", lab.At(node, 80))
			lab.Reach(t, r.podB, "tcp", lab.At(node, 80))
		}
		r.node.Run(t, "iptables-"+string(mode)+" -I INPUT -s 192.168.1.0/24 -p tcp --dport 80 -j ACCEPT")
		wantAnswer(t, r.outside, nodeIPs[0], 80, "a", outsideIPs[0])
		r.inBothFamilies(t, mode, "$ipt -F INPUT; $ipt -A INPUT -p tcp --dport 80 -m limit --limit 1/hour -j DROP")
		r.wantProblem(t, "firewall-unjudged", "--limit")
		r.inBothFamilies(t, mode, "$ipt -F INPUT")
		r.wantForwarding(t)
	})
}

func TestKernelAHostPortCannotTakeTheNodesOwn(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.node.serve(t, "api", 6443)
		r.Pods.Set([]*corev1.Pod{podWith(podAIPs, "", 6443)})
		r.start(t)
		r.wantProblem(t, "port-reserved", "6443/tcp, which the API has")
		for _, node := range nodeIPs {
			if answer := lab.Reach(t, r.outside, "tcp", lab.At(node, 6443)); answer.Server != "api" {
				t.Errorf("%s answers", answer.Server)
			}
		}
	})
}
