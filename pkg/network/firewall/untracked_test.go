package firewall

import (
	"fmt"
	"strings"
	"testing"

	"skerry/pkg/network/plan"
	"skerry/tests/lab"
)

// These start as a datagram of the network with VNI 1 does, and as one of the return path.
const vxlanFrame, returnFrame = "\x08\x00\x00\x00\x00\x00\x01\x00a frame", "\x08\x00\x00\x00\x00\x00\x53\x00a frame"

func withVXLANPeer(t *testing.T, body func(t *testing.T, r *rig, wantTracked func(bool))) {
	withRig(t, func(t *testing.T, r *rig) {
		r.changePlan(func(p *plan.Plan) { p.Overlay.VXLAN.VNI = 1 })
		r.Nodes.Set([]plan.Node{{Name: "peer", Internal: outsideIPs}})
		here, there := r.node.ListenPacket(t, "udp", ":8472"), r.outside.ListenPacket(t, "udp", ":8472")
		returnHere, returnThere := r.node.ListenPacket(t, "udp", ":8473"), r.outside.ListenPacket(t, "udp", ":8473")
		r.start(t)
		body(t, r, func(tracked bool) {
			t.Helper()
			lab.Eventually(t, "the rules to follow the host's", func() error {
				return lab.Expect(strings.Contains(r.node.Run(t, "nft list table inet skerry"), "notrack") != tracked, "they do not")
			})
			r.node.Run(t, "conntrack -F 2>&1")
			for i, node := range nodeIPs {
				send(t, r.podA, lab.At(node, 8472), vxlanFrame+" from a pod")
				send(t, r.outside, lab.At(node, 8472), vxlanFrame)
				wantNextDatagram(t, here, vxlanFrame)
				send(t, r.node, lab.At(outsideIPs[i], 8472), vxlanFrame)
				wantNextDatagram(t, there, vxlanFrame)
				send(t, r.outside, lab.At(node, 8473), returnFrame)
				wantNextDatagram(t, returnHere, returnFrame)
				send(t, r.node, lab.At(outsideIPs[i], 8473), returnFrame)
				wantNextDatagram(t, returnThere, returnFrame)
			}
			flows := r.node.Run(t, "for port in 8472 8473; do conntrack -L -p udp --dport $port 2>/dev/null; done")
			if got, want := strings.Count(flows, "\n"), map[bool]int{true: 8}[tracked]; got != want {
				t.Fatalf("%d flows are tracked, want %d:\n%s", got, want, flows)
			}
		})
	})
}

func TestKernelVXLANIsTrackedOnlyWhereTheHostHasRules(t *testing.T) {
	withVXLANPeer(t, func(t *testing.T, r *rig, wantTracked func(bool)) {
		r.node.Run(t, "iptables-nft -A FORWARD -m conntrack --ctstate INVALID -j DROP")
		wantTracked(false)
		const stateful = "INPUT -p udp --dport 8472 -m conntrack ! --ctstate NEW -j DROP"
		for _, c := range [][2]string{
			{"iptables-nft -I " + stateful, "iptables-nft -D " + stateful},
			{"ip6tables-legacy -I " + stateful, "ip6tables-legacy -D " + stateful},
			{"iptables-nft -t nat -A POSTROUTING -o eth0 -j MASQUERADE", "iptables-nft -t nat -F"},
			{`nft 'add table inet mine; add chain inet mine input { type filter hook input priority 0; }
				add rule inet mine input udp dport 8472 ct state != new drop'`, "nft delete table inet mine"},
		} {
			r.node.Run(t, c[0])
			wantTracked(true)
			r.node.Run(t, c[1])
			wantTracked(false)
		}
		r.AlwaysTrack = true
		r.start(t)
		wantTracked(true)
	})
}

func TestKernelAPodMasqueradedToVXLANsPortGetsItsReplies(t *testing.T) {
	withVXLANPeer(t, func(t *testing.T, r *rig, wantTracked func(bool)) {
		wantTracked(false)
		// A table of skerry's own name stands in for the one flow in 64,000 that gets this port.
		r.node.Run(t, fmt.Sprintf(`nft 'add table ip skerry-chance; add chain ip skerry-chance early { type nat hook postrouting priority 0; }
			add rule ip skerry-chance early udp dport %d masquerade to :8472'`, servingPort))
		if _, err := r.podA.Ask("udp", lab.At(outsideIPs.V4(), servingPort)); err != nil {
			t.Fatal(err)
		}
	})
}
