package firewall

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/config"
	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/plan"
	"skerry/pkg/network/servicelb/model"
	"skerry/pkg/nodemeta"
	"skerry/tests/lab"
	"skerry/tests/lab/netns"
)

// wantSilence waits until a connection is neither taken nor refused.
func wantSilence(t *testing.T, from machine, addr netip.Addr, port int32) {
	t.Helper()
	lab.Eventually(t, lab.At(addr, port)+" to be dropped", func() error {
		ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
		defer cancel()
		conn, err := from.DialContext(ctx, "tcp", lab.At(addr, port))
		if err == nil {
			_ = conn.Close()
		}
		return lab.Expect(err != nil && strings.Contains(err.Error(), "timeout"), "got %v", err)
	})
}

func (r *rig) addNetwork(t *testing.T, device string, n int) (machine, lab.Addrs) {
	other := newMachine(t, device, netns.New(t))
	addrs := func(host int) []string {
		return []string{fmt.Sprintf("172.%d.0.%d/24", n, host), fmt.Sprintf("fd00:%d::%d/64", n, host)}
	}
	netns.Veth(t, netns.End{NS: r.node.Namespace, Name: device, Addrs: addrs(1)}, netns.End{NS: other.Namespace, Name: "eth0", Addrs: addrs(2)})
	other.Run(t, fmt.Sprintf("ip route add default via 172.%d.0.1; ip route add default via fd00:%[1]d::1", n))
	return other, lab.ParseAddrs(fmt.Sprintf("172.%d.0.2", n), fmt.Sprintf("fd00:%d::2", n))
}

func TestKernelPerimeter(t *testing.T) {
	withEachKernel(t, func(t *testing.T, r *rig) {
		r.outside.Run(t, "ip route add default via 192.168.1.5; ip route add default via 2001:db8::5")
		_, office := r.addNetwork(t, "eth1", 20)
		vpn, _ := r.addNetwork(t, "wg0", 21)
		r.changePlan(func(p *plan.Plan) { p.Physical = []plan.Physical{{Name: "eth0"}, {Name: "eth1"}} })
		r.Unrouted = []ipfamily.Family{ipfamily.IPv4, ipfamily.IPv6}
		r.start(t)
		for i, pod := range podAIPs {
			wantAnswer(t, r.podB, pod, servingPort, "a", podBIPs[i])
			wantAnswer(t, r.podA, office[i], servingPort, "eth1", netip.Addr{})
			wantAnswer(t, vpn, office[i], servingPort, "eth1", netip.Addr{})
			wantSilence(t, r.outside, office[i], servingPort)
			wantSilence(t, vpn, pod, servingPort)
		}
		for _, backend := range []config.Backend{config.BackendVXLAN, config.BackendHostGW, config.BackendNone} {
			r.Nodes.Set(nil)
			r.changePlan(func(p *plan.Plan) {
				p.Cluster.Backend, p.Overlay.Backend, p.Cluster.RoutingFrom = backend, backend, nil
			})
			for _, pod := range podAIPs {
				wantSilence(t, r.outside, pod, servingPort)
			}
			if backend == config.BackendVXLAN {
				r.changePlan(func(p *plan.Plan) { p.Cluster.RoutingFrom = prefixes("192.168.1.0/24", "2001:db8::/64") })
			} else {
				r.Nodes.Set([]plan.Node{{Internal: outsideIPs[:1], Annotations: map[string]string{string(nodemeta.SourceIPs): outsideIPs[1].String()}}})
			}
			for i, pod := range podAIPs {
				wantAnswer(t, r.outside, pod, servingPort, "a", outsideIPs[i])
			}
		}
		// A host that routed before skerry goes on doing so.
		r.Unrouted = nil
		r.start(t)
		for i := range office {
			wantAnswer(t, r.outside, office[i], servingPort, "eth1", outsideIPs[i])
		}
	})
}

func TestKernelLimits(t *testing.T) {
	withEachKernel(t, func(t *testing.T, r *rig) {
		limit := func(change func(*model.Limit)) {
			var limits []model.Limit
			for _, everywhere := range []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()} {
				l := model.Limit{Service: "shop/web", Family: ipfamily.Of(everywhere), Entrance: model.NodePorts, Sockets: []model.Socket{
					{Addr: everywhere, Port: model.Port{Protocol: corev1.ProtocolTCP, Number: uint16(servingPort)}},
				}}
				change(&l)
				limits = append(limits, l)
			}
			r.Limits.Set(limits)
		}
		r.start(t)
		limit(func(l *model.Limit) {
			like := l.Sockets[0].Addr
			l.Narrowed, l.Addrs = true, []model.ListenAddr{{Addr: secondIPs.Like(like), Via: "eth0"}, {Addr: nodeIPs.Like(like), Via: "wg0"}}
		})
		for i := range nodeIPs {
			wantSilence(t, r.outside, nodeIPs[i], servingPort)
			wantAnswer(t, r.outside, secondIPs[i], servingPort, "node", netip.Addr{})
			wantAnswer(t, r.podA, nodeIPs[i], servingPort, "node", netip.Addr{})
		}
		limit(func(l *model.Limit) {
			l.Entrance, l.Sources = model.BackendPort, model.Sources{Restricted: true, Ranges: prefixes("198.51.100.0/24")}
		})
		for i := range nodeIPs {
			wantSilence(t, r.outside, secondIPs[i], servingPort)
			wantAnswer(t, r.podA, nodeIPs[i], servingPort, "node", netip.Addr{})
		}
		// They outlast a start at which the Services are not known yet.
		r.Limits.Set(nil)
		r.start(t)
		wantSilence(t, r.outside, secondIPs[0], servingPort)
		r.Limits.Set([]model.Limit{})
		wantAnswer(t, r.outside, secondIPs[0], servingPort, "node", netip.Addr{})
	})
}
