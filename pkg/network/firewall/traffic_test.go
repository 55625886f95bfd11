package firewall

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/latest"
	"skerry/pkg/network/plan"
	"skerry/tests/lab"
	"skerry/tests/lab/probe"
)

var anyone netip.Addr

func TestKernelPodsAreMasqueradedOnlyOnTheirWayOut(t *testing.T) {
	withEachKernel(t, func(t *testing.T, r *rig) {
		r.outside.Run(t, "ip route add 10.42.0.0/16 via 192.168.1.5; ip route add fd00:42::/56 via 2001:db8::5")
		r.changePlan(func(p *plan.Plan) { p.Cluster.RoutingFrom = prefixes("192.168.1.0/24", "2001:db8::/64") })
		r.start(t)
		for i := range nodeIPs {
			wantAnswer(t, r.podA, outsideIPs[i], servingPort, "outside", nodeIPs[i])
			wantAnswer(t, r.podA, podBIPs[i], servingPort, "b", podAIPs[i])
			wantAnswer(t, r.outside, podAIPs[i], servingPort, "a", outsideIPs[i])
		}
		r.changePlan(func(p *plan.Plan) { p.Cluster.IPv6Masquerade = false })
		wantAnswer(t, r.podA, outsideIPs.V6(), servingPort, "outside", podAIPs.V6())
	})
}

func TestKernelHostPorts(t *testing.T) {
	withEachKernel(t, func(t *testing.T, r *rig) {
		localhost := netip.MustParseAddr("127.0.0.1")
		r.Pods.Set([]*corev1.Pod{
			podWith(podAIPs, "", 80), podWith(podBIPs, "127.0.0.1", 82), podWith(podBIPs, "::1", 82),
			podWith(podBIPs, secondIPs.V4().String(), 81), podWith(podBIPs, secondIPs.V6().String(), 81),
			podWith(podBIPs, outsideIPs.V4().String(), servingPort),
		})
		r.start(t)
		for i, node := range nodeIPs {
			wantAnswer(t, r.outside, node, 80, "a", outsideIPs[i])
			wantAnswer(t, r.node, node, 80, "a", node)
			wantAnswer(t, r.podB, node, 80, "a", podBIPs[i])
			wantAnswer(t, r.podA, node, 80, "a", anyone)
			wantAnswer(t, r.outside, secondIPs[i], 81, "b", outsideIPs[i])
			wantRefused(t, r.outside, node, 81)
			wantRefused(t, r.podB, outsideIPs[i], 80)
		}
		wantAnswer(t, r.node, localhost, 80, "a", anyone)
		wantAnswer(t, r.node, localhost, 82, "b", anyone)
		wantRefused(t, r.outside, nodeIPs.V4(), 82)
		wantRefused(t, r.outside, nodeIPs.V6(), 82)
		wantRefused(t, r.node, netip.IPv6Loopback(), 80)
		if err := r.node.Do(func() error { return connectFrom(nodeIPs.V6(), "[::1]:82") }); err != nil {
			t.Errorf("a hostPort on ::1, from the node's own address: %v", err)
		}
		wantAnswer(t, r.podA, outsideIPs.V4(), servingPort, "outside", anyone)

		// A restart has no pod list at first.
		r.Pods = latest.Of[[]*corev1.Pod](nil)
		r.start(t)
		wantAnswer(t, r.outside, nodeIPs.V4(), 80, "a", anyone)
		r.Pods.Set([]*corev1.Pod{})
		wantRefused(t, r.outside, nodeIPs.V4(), 80)
	})
}

func connectFrom(source netip.Addr, address string) error {
	conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: source.AsSlice()}, Timeout: 10 * time.Second}).Dial("tcp", address)
	if err != nil {
		return err
	}
	return conn.Close()
}

func TestKernelHostPortsDoNotOpenTheNodesLoopbackToPods(t *testing.T) {
	withEachKernel(t, func(t *testing.T, r *rig) {
		r.Pods.Set([]*corev1.Pod{podWith(podAIPs, "", 80)})
		r.start(t)
		listener := r.node.ListenPacket(t, "udp4", "0.0.0.0:9000")
		r.podB.Run(t, "sysctl -qw net.ipv4.conf.all.route_localnet=1; ip route add 127.0.0.9/32 via 10.42.0.1 table local")
		send(t, r.podB, "127.0.0.9:9000", "to loopback")
		send(t, r.podB, "10.42.0.1:9000", "to the gateway")
		wantNextDatagram(t, listener, "to the gateway")
	})
}

func TestKernelRouteLocalnetDoesNotOpenTheNodesLoopbackToItsLAN(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		const routeLocalnet = "sysctl -qw net.ipv4.conf.all.route_localnet=1"
		r.node.Run(t, routeLocalnet)
		r.outside.Run(t, routeLocalnet+"; ip route add 127.0.0.9/32 via 192.168.1.5 table local")
		listener := r.node.ListenPacket(t, "udp4", "0.0.0.0:9000")
		send(t, r.outside, "127.0.0.9:9000", "before the rules")
		wantNextDatagram(t, listener, "before the rules")
		r.start(t)
		send(t, r.outside, "127.0.0.9:9000", "to loopback")
		send(t, r.outside, "192.168.1.5:9000", "to the node")
		wantNextDatagram(t, listener, "to the node")
	})
}

func TestKernelABusyUDPClientFollowsItsHostPort(t *testing.T) {
	withEachKernel(t, func(t *testing.T, r *rig) {
		r.start(t)
		var conns []net.Conn
		for _, node := range nodeIPs {
			conn, err := r.outside.DialContext(t.Context(), "udp", lab.At(node, servingPort))
			if err != nil {
				t.Fatal(err)
			}
			conns = append(conns, conn)
		}
		for _, step := range []struct {
			server string
			pods   []*corev1.Pod
		}{{"node", []*corev1.Pod{}}, {"a", []*corev1.Pod{podWith(podAIPs, "", servingPort)}}, {"b", []*corev1.Pod{podWith(podBIPs, "", servingPort)}}} {
			r.Pods.Set(step.pods)
			for _, conn := range conns {
				lab.Eventually(t, step.server+" to answer the same socket", func() error {
					var answer probe.Answer
					_ = conn.SetDeadline(time.Now().Add(time.Second))
					_, _ = conn.Write([]byte("who")) // The read fails too.
					err := json.NewDecoder(conn).Decode(&answer)
					return lab.Expect(answer.Server == step.server, "got %+v, %v", answer, err)
				})
			}
		}
	})
}

func TestKernelTheAPIServiceLeadsToAReachableServer(t *testing.T) {
	withEachKernel(t, func(t *testing.T, r *rig) {
		r.start(t)
		for i, services := range prefixes("10.43.0.0/16", "fd00:43::/112") {
			r.changePlan(func(p *plan.Plan) { p.Cluster.ServiceRanges = []netip.Prefix{services} })
			for server, addrs := range map[string]lab.Addrs{"outside": outsideIPs, "node": nodeIPs} {
				r.APIServers.Set([]netip.AddrPort{netip.AddrPortFrom(addrs[1-i], 1), netip.AddrPortFrom(addrs[i], uint16(servingPort))})
				for _, client := range []machine{r.podA, r.node} {
					lab.Eventually(t, server+" to answer for "+services.String(), func() error {
						got, err := client.Ask("tcp", lab.At(services.Addr().Next(), 443))
						return lab.Expect(got.Server == server, "got %+v, %v", got, err)
					})
				}
			}
		}
	})
}

func send(t *testing.T, from machine, address, text string) {
	t.Helper()
	conn, err := from.DialContext(t.Context(), "udp", address)
	if err == nil {
		defer func() { _ = conn.Close() }()
		_, err = conn.Write([]byte(text))
	}
	if err != nil {
		t.Fatal(err)
	}
}

// wantNextDatagram shows that earlier datagrams were dropped, without waiting for them not to come.
func wantNextDatagram(t *testing.T, listener net.PacketConn, want string) {
	t.Helper()
	buffer := make([]byte, 100)
	_ = listener.SetDeadline(time.Now().Add(30 * time.Second))
	if n, _, err := listener.ReadFrom(buffer); string(buffer[:n]) != want {
		t.Fatalf("received %q (%v), want %q", buffer[:n], err, want)
	}
}

func TestKernelOnlyNodesReachTheVXLANPort(t *testing.T) {
	withEachKernel(t, func(t *testing.T, r *rig) {
		here, there := r.node.ListenPacket(t, "udp", ":8472"), r.outside.ListenPacket(t, "udp", ":8472")
		r.start(t)
		for i, node := range nodeIPs {
			// Known neighbours keep the datagrams in order.
			wantAnswer(t, r.podA, outsideIPs[i], servingPort, "outside", anyone)
			send(t, r.outside, lab.At(node, 8472), "from an outsider")
		}
		r.Nodes.Set([]plan.Node{{Name: "peer", Internal: lab.ParseAddrs("10.9.9.9"), External: outsideIPs}})
		r.start(t)
		for i, node := range nodeIPs {
			send(t, r.podA, lab.At(node, 8472), "from a pod")
			send(t, r.outside, lab.At(secondIPs[i], 8472), "to another address")
			send(t, r.outside, lab.At(node, 8472), "from a node")
			wantNextDatagram(t, here, "from a node")

			send(t, r.podA, lab.At(outsideIPs[i], 8472), "from a pod, masqueraded")
			send(t, r.node, lab.At(outsideIPs[i], 8472), "from this node")
			wantNextDatagram(t, there, "from this node")
		}
	})
}

func TestKernelSegmentsFitTheRoute(t *testing.T) {
	withEachKernel(t, func(t *testing.T, r *rig) {
		r.node.Run(t, "ip route add 192.168.1.1 dev eth0 mtu 1300; ip route add 2001:db8::1 dev eth0 mtu 1300")
		r.podA.Run(t, "sysctl -qw net.ipv4.tcp_timestamps=0")
		r.start(t)
		for i, want := range []int{1260, 1240} {
			wantAnswer(t, r.podA, outsideIPs[i], servingPort, "outside", anyone)
			conn, err := r.podA.DialContext(t.Context(), "tcp", lab.At(outsideIPs[i], servingPort))
			if err != nil {
				t.Fatal(err)
			}
			file, err := conn.(*net.TCPConn).File()
			if err != nil {
				t.Fatal(err)
			}
			got, err := unix.GetsockoptInt(int(file.Fd()), unix.IPPROTO_TCP, unix.TCP_MAXSEG)
			if err := errors.Join(err, file.Close(), conn.Close()); err != nil || got != want {
				t.Errorf("segments to %s hold %d bytes (%v), want %d", outsideIPs[i], got, err, want)
			}
		}
	})
}

func TestKernelEverythingComesBackAfterAFlush(t *testing.T) {
	withEachKernel(t, func(t *testing.T, r *rig) {
		r.Pods.Set([]*corev1.Pod{podWith(podAIPs, "", 80)})
		r.start(t)
		want := r.rules(t)
		flushes := []string{"nft flush ruleset", "nft flush table inet skerry", "iptables-nft -F", "ip6tables-nft -D SKERRY-FORWARD 1"}
		if !r.Plan.Get().Firewall.NFTables {
			flushes = []string{"iptables-legacy -t nat -F; ip6tables-legacy -F; ip6tables-legacy -X"}
		}
		for _, flush := range flushes {
			r.node.Run(t, flush)
			lab.Eventually(t, "the rules to be back after "+flush, func() error {
				got := r.rules(t)
				return lab.Expect(len(got) == len(want), "they are\n%s\nand were\n%s", got, want)
			})
		}
		wantAnswer(t, r.outside, nodeIPs.V4(), 80, "a", anyone)
		want = r.rules(t)
		for range 20 {
			r.start(t)
		}
		if got := r.rules(t); len(got) != len(want) {
			t.Errorf("after 20 restarts the rules are\n%s\nand were\n%s", got, want)
		}
	})
}

func TestKernelAThousandHostPortsAndNodes(t *testing.T) {
	withEachKernel(t, func(t *testing.T, r *rig) {
		var pods []*corev1.Pod
		var nodes []plan.Node
		for i := range 1000 {
			pods = append(pods, podWith(podAIPs, "", int32(11000+i)))
			nodes = append(nodes, plan.Node{Internal: lab.ParseAddrs(fmt.Sprintf("172.16.%d.%d", i/250, i%250), fmt.Sprintf("fd00:9::%x", i))})
		}
		r.Pods.Set(pods)
		r.Nodes.Set(nodes)
		r.start(t)
		wantAnswer(t, r.outside, nodeIPs.V6(), 11999, "a", anyone)
	})
}
