package servicelb

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/config"
	"skerry/pkg/network/plan"
	"skerry/pkg/network/servicelb/dataplane"
	"skerry/pkg/network/servicelb/model"
	"skerry/pkg/network/servicelb/returnpath"
	"skerry/tests/lab"
	"skerry/tests/lab/probe"
)

var vpnSide = lab.ParseAddrs("100.64.0.2", "fd7a::2")

func TestKernelBackendsSeeTheClient(t *testing.T) {
	r := newRig(t)
	r.publish(80, r.a)
	r.publish(81, r.b)
	r.sync(t)
	for port, backend := range map[int32]*machine{80: r.a.pod, 81: r.b.pod} {
		for _, client := range []*machine{r.lan, r.a.machine, r.b.machine, r.c.machine, r.c.pod} {
			client.expect(t, r.a.addrs, port, backend, client.addrs...)
		}
		r.vpn.expect(t, vpnSide, port, backend, r.vpn.addrs...)
		backend.expect(t, r.a.addrs, port, backend)
		for _, addr := range vpnSide {
			if err := r.vpn.Download(lab.At(addr, port), 3<<20); err != nil {
				t.Error(err)
			}
			// The first datagram may go to path MTU discovery, and so may the first reply.
			for _, size := range []int{4000, 1300} {
				lab.Within(t, 30*time.Second, "a large datagram", func() error { return r.vpn.Echo(lab.At(addr, port), size) })
			}
		}
	}
}

func TestKernelOtherSoftwareHidesNoClient(t *testing.T) {
	r := newRig(t)
	r.publish(80, r.a)
	r.publish(81, r.b)
	r.sync(t)
	for _, n := range r.nodes {
		n.Run(t, `
			for tool in iptables-legacy iptables-nft ip6tables-legacy ip6tables-nft; do $tool -w -t nat -A POSTROUTING -j MASQUERADE; done
			for family in -4 -6; do
				ip $family route add blackhole default table 51820
				ip $family rule add not fwmark 51820 table 51820
				ip $family rule add table main suppress_prefixlength 0
			done`)
		n.tick(t)
	}
	r.vpn.expect(t, vpnSide, 80, r.a.pod, r.vpn.addrs...)
	r.vpn.expect(t, vpnSide, 81, r.b.pod, r.vpn.addrs...)
	r.lan.expect(t, r.a.addrs, 81, r.b.pod, r.lan.addrs...)
}

// flow is one UDP socket that keeps its source port.
type flow struct{ net.PacketConn }

func (f flow) ask(to netip.Addr, port uint16) (answer probe.Answer, err error) {
	_ = f.SetDeadline(time.Now().Add(time.Second))
	if _, err := f.WriteTo([]byte("who"), net.UDPAddrFromAddrPort(netip.AddrPortFrom(to, port))); err != nil {
		return answer, err
	}
	reply := make([]byte, 1000)
	n, from, err := f.ReadFrom(reply)
	if err != nil || from.(*net.UDPAddr).AddrPort().Addr().Unmap() != to {
		return answer, errors.Join(fmt.Errorf("a reply from %v", from), err)
	}
	return answer, json.Unmarshal(reply[:n], &answer)
}

func (f flow) await(t *testing.T, to netip.Addr, port uint16, server *machine) {
	t.Helper()
	lab.Within(t, 20*time.Second, "an answer from "+server.name, func() error {
		answer, err := f.ask(to, port)
		return lab.Expect(answer.Server == server.name, "got %+v, %v", answer, err)
	})
}

func TestKernelOneClientPortEntersByTwoNodes(t *testing.T) {
	r := newRig(t)
	r.publish(80, r.b)
	r.sync(t)
	client := flow{r.lan.ListenPacket(t, "udp", ":5000")}
	for _, entry := range []*rigNode{r.a, r.c, r.b, r.a, r.c} {
		for _, addr := range entry.addrs {
			if answer, err := client.ask(addr, 80); err != nil || answer.Client != r.lan.addrs.Like(addr) {
				t.Errorf("by %s: %+v, %v", addr, answer, err)
			}
		}
	}
}

func TestKernelHostBackendsConnect(t *testing.T) {
	r := newRig(t)
	for i, n := range []*rigNode{r.a, r.b} {
		n.serve(t, ":9000")
		r.addBackend(r.publish(int32(80+i)), n, n.addrs, 9000)
	}
	// This one listens on the Service's own port.
	r.addBackend(r.publish(82), r.b, r.b.addrs, 82)
	r.sync(t)
	r.b.serve(t, ":82")
	for port, backend := range map[int32]*machine{80: r.a.machine, 81: r.b.machine, 82: r.b.machine} {
		r.vpn.expect(t, vpnSide, port, backend)
		for _, client := range []*machine{r.lan, r.a.pod, r.b.pod, r.a.machine, r.b.machine} {
			client.expect(t, r.a.addrs, port, backend)
		}
		if answer, err := r.vpn.Ask("tcp", vpnSide.At(port)); err != nil || answer.Client != r.vpn.addrs[0] {
			t.Errorf("port %d over TCP: %+v, %v", port, answer, err)
		}
	}
}

func wantRejection(t *testing.T, m *machine, addrs lab.Addrs, port int32) {
	t.Helper()
	for _, addr := range addrs {
		for _, network := range []string{"tcp", "udp"} {
			// A sender on the node itself learns that its datagram was dropped.
			if _, err := m.Ask(network, lab.At(addr, port)); !errors.Is(err, syscall.ECONNREFUSED) && !errors.Is(err, syscall.EPERM) {
				t.Errorf("%s to %s over %s: got %v, want it refused", m.name, lab.At(addr, port), network, err)
			}
		}
	}
}

func TestKernelPolicyLocalAndNoEndpoints(t *testing.T) {
	r := newRig(t)
	r.publish(80, r.b).Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
	r.publish(81)
	r.publish(82, r.b).Annotations["skerry.io/servicelb-masquerade"] = "true"
	r.sync(t)
	r.lan.expect(t, r.b.addrs, 80, r.b.pod, r.lan.addrs...)
	wantRejection(t, r.lan, r.a.addrs, 80)
	r.a.expect(t, r.a.addrs, 80, r.b.pod, r.a.addrs...)
	r.c.pod.expect(t, r.a.addrs, 80, r.b.pod, r.c.pod.addrs...)
	for _, client := range []*machine{r.vpn, r.a.machine, r.a.pod} {
		wantRejection(t, client, vpnSide, 81)
	}
	wantRejection(t, r.a.machine, lab.ParseAddrs("127.0.0.1", "::1"), 81)
	r.lan.expect(t, r.a.addrs, 82, r.b.pod, r.a.addrs...)
}

func TestKernelWithAnotherCNIOnlyLocalBackendsSeeTheClient(t *testing.T) {
	r := newRig(t)
	for _, n := range r.nodes {
		n.replan(func(p *plan.Plan) { p.Cluster.Backend = config.BackendNone })
	}
	r.publish(80, r.b).Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
	r.publish(81, r.b)
	r.sync(t)
	r.lan.expect(t, r.b.addrs, 80, r.b.pod, r.lan.addrs...)
	r.lan.expect(t, r.a.addrs, 81, r.b.pod, r.a.addrs...)
	r.b.pod.expect(t, r.a.addrs, 81, r.b.pod)
	r.a.loop.warnings.Period = 0
	r.a.tick(t)
	if problems := r.a.opts.Problems.Active(); len(problems) != 1 || problems[0].Code != "servicelb-masquerading" {
		t.Errorf("the node says %v", problems)
	}
}

func TestKernelSourceRangesAndAffinity(t *testing.T) {
	r := newRig(t)
	r.publish(80, r.b).Spec.LoadBalancerSourceRanges = []string{"100.64.0.0/10", "fd7a::/64"}
	r.publish(81, r.nodes...).Spec.SessionAffinity = corev1.ServiceAffinityClientIP
	r.publish(82, r.nodes...)
	r.sync(t)
	r.vpn.expect(t, vpnSide, 80, r.b.pod, r.vpn.addrs...)
	for _, client := range []*machine{r.lan, r.a.machine, r.c.machine, r.a.pod} {
		if answer, err := (flow{client.ListenPacket(t, "udp", ":0")}).ask(r.a.addrs[0], 80); err == nil {
			t.Errorf("%s was admitted: %+v", client.name, answer)
		}
	}
	servers := func(port int32) map[string]int {
		seen := map[string]int{}
		for i := range 90 {
			answer, err := r.lan.Ask([]string{"tcp", "udp"}[i%2], r.a.addrs.At(port))
			if err != nil {
				t.Fatal(err)
			}
			if seen[answer.Server]++; i == 45 {
				r.a.in(t, r.a.opts.Held.Release)
				r.a.start(t)
			}
		}
		return seen
	}
	if sticky, spread := servers(81), servers(82); len(sticky) != 1 || len(spread) != 3 {
		t.Errorf("with affinity %v, and without %v", sticky, spread)
	}
}

func TestKernelBusyFlowsFollowChanges(t *testing.T) {
	r := newRig(t)
	r.publish(79, r.a)
	r.sync(t)
	client, entry := flow{r.lan.ListenPacket(t, "udp", ":0")}, r.a.addrs[0]
	if _, err := client.ask(entry, 80); err == nil {
		t.Fatal("an unpublished port answers")
	}
	r.publish(80, r.a)
	r.sync(t)
	client.await(t, entry, 80, r.a.pod)
	conn, err := r.lan.DialContext(t.Context(), "tcp", r.a.addrs.At(80))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	r.publish(80, r.b)
	r.sync(t)
	client.await(t, entry, 80, r.b.pod)
	wantAnswerOn(t, conn, r.a.pod)
	r.unpublish(80)
	r.sync(t)
	r.a.serve(t, ":80")
	client.await(t, entry, 80, r.a.machine)
	lab.Eventually(t, "the deleted Service's connections to be forgotten", func() error {
		flows := r.a.Run(t, "grep 'tcp.*ESTABLISHED.*dport=80 ' /proc/net/nf_conntrack || true")
		return lab.Expect(flows == "", "there is %s", flows)
	})
}

// The sweep for a deleted Service is still reading a large table when the Service comes back.
func TestKernelASweepSparesTheFlowsOfLaterRules(t *testing.T) {
	r := newRig(t)
	r.publish(80, r.a)
	r.sync(t)
	entry, filler := r.a.addrs[0], r.a.ListenPacket(t, "udp", "127.0.0.1:0")
	for port := 1024; port <= 65535; port++ {
		if _, err := filler.WriteTo(nil, &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port}); err != nil {
			t.Fatal(err)
		}
	}
	syncEntry := func() { r.a.in(t, func() { r.a.loop.sync(true) }) }
	r.unpublish(80)
	syncEntry()
	r.publish(80, r.a)
	syncEntry()
	conns := make([]net.Conn, 20)
	for i := range conns {
		conn, err := r.lan.DialContext(t.Context(), "tcp", lab.At(entry, 80))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		conns[i] = conn
	}
	// A connection that the kernel has forgotten now goes to the other pod, which resets it.
	witness := flow{r.lan.ListenPacket(t, "udp", ":0")}
	witness.await(t, entry, 80, r.a.pod)
	r.publish(80, r.b)
	syncEntry()
	witness.await(t, entry, 80, r.b.pod)
	for _, conn := range conns {
		wantAnswerOn(t, conn, r.a.pod)
	}
}

func wantAnswerOn(t *testing.T, conn net.Conn, server *machine) {
	t.Helper()
	_ = conn.SetDeadline(time.Now().Add(10 * time.Second))
	_, _ = conn.Write([]byte("GET / HTTP/1.1\r\nHost: test\r\n\r\n")) // The read fails too.
	reply := make([]byte, 1000)
	if n, err := conn.Read(reply); !strings.Contains(string(reply[:n]), server.name) {
		t.Errorf("the established connection got %q, %v", reply[:n], err)
	}
}

// The machine needs no SCTP sockets for this: a raw one sends an INIT, and another receives it.
func TestKernelSCTPReachesTheBackend(t *testing.T) {
	r := newRig(t)
	r.publish(80, r.b)
	r.sync(t)
	r.a.Run(t, "sysctl -qw net.netfilter.nf_conntrack_checksum=0")
	r.b.Run(t, "sysctl -qw net.netfilter.nf_conntrack_checksum=0")
	backend, client := r.b.pod.ListenPacket(t, "ip4:132", "0.0.0.0"), r.lan.ListenPacket(t, "ip4:132", "0.0.0.0")
	init := []byte{0x13, 0x88, 0, 80, 11: 0, 1, 0, 0, 20, 1, 2, 3, 4, 0, 1, 0, 0, 0, 1, 0, 1, 0, 0, 0, 1}
	if _, err := client.WriteTo(init, &net.IPAddr{IP: r.a.addrs[0].AsSlice()}); err != nil {
		t.Fatal(err)
	}
	_ = backend.SetDeadline(time.Now().Add(10 * time.Second))
	packet := make([]byte, 100)
	_, from, err := backend.ReadFrom(packet)
	if port := int(packet[2])<<8 | int(packet[3]); err != nil || from.String() != r.lan.addrs[0].String() || port != backendPort {
		t.Errorf("got a packet from %v to port %d, %v", from, port, err)
	}
}

// emptyFrame is a datagram of the return path, as one node would send it to another.
func emptyFrame(from, to string) []byte {
	return slices.Concat([]byte{0x08, 0, 0, 0, 0, 0, 83, 0}, model.MAC(to), model.MAC(from), make([]byte, 50))
}

// received counts the frames that a node's return path has taken in.
func (n *rigNode) received(t *testing.T) string {
	return n.Run(t, "awk '/"+plan.ReturnPathDevice+":/ { print $3 }' /proc/net/dev")
}

func TestKernelOnlyNodesSendOnTheReturnPath(t *testing.T) {
	r := newRig(t)
	r.publish(80, r.b)
	r.sync(t)
	for _, n := range r.nodes {
		n.Run(t, "iptables-nft -t nat -A POSTROUTING -s 10.42.0.0/16 ! -d 10.42.0.0/16 -j MASQUERADE")
	}
	r.lan.Run(t, "ip route add 10.42.1.0/24 via 192.168.1.11")
	frame := emptyFrame("a", "b")
	send := func(from *machine, to string) {
		target := &net.UDPAddr{IP: net.ParseIP(to), Port: plan.ReturnPathPort}
		if _, err := from.ListenPacket(t, "udp4", ":0").WriteTo(frame, target); err != nil {
			t.Error(err)
		}
	}
	// An answer from this server shows that what was sent before the question has arrived.
	r.b.serve(t, ":9000")
	for _, n := range r.nodes {
		n.Run(t, "sysctl -qw net.ipv6.conf.skerry-lb.disable_ipv6=1")
	}
	for _, from := range []*machine{r.lan, r.a.pod, r.b.pod} {
		before := r.b.received(t)
		for _, to := range []string{"192.168.1.11", "10.42.1.1", "10.42.1.255", "192.168.1.255"} {
			send(from, to)
		}
		lab.Reach(t, from, "tcp", r.b.addrs.At(9000))
		if after := r.b.received(t); after != before {
			t.Errorf("frames from %s got in: %q, then %q", from.name, before, after)
		}
	}
	before := r.b.received(t)
	send(r.a.machine, "192.168.1.11")
	lab.Eventually(t, "a node's frame to get in", func() error { return lab.Expect(r.b.received(t) != before, "it has not") })
}

func TestKernelEveryPeerNumberRoutes(t *testing.T) {
	r := newRig(t)
	path := model.Path{Node: "a", Local: r.a.addrs[0], MTU: 1450}
	for number := model.NextHop(1); number <= model.LastPeer; number++ {
		path.Peers = append(path.Peers, model.Peer{Name: fmt.Sprint("node-", number), Number: number, Remote: netip.AddrFrom4([4]byte{192, 168, 2, byte(number)})})
	}
	for _, peers := range [][]model.Peer{path.Peers, path.Peers, path.Peers[14:17]} {
		path.Peers = peers
		if err := r.a.Do(func() error { return returnpath.Apply(path) }); err != nil {
			t.Fatal(err)
		}
		for _, peer := range []model.Peer{peers[0], peers[len(peers)/2], peers[len(peers)-1]} {
			got := r.a.Run(t, fmt.Sprintf("ip route get 198.51.100.1 mark %[1]d; ip route get 2001:db8::1 mark %[1]d", peer.Number.Mark()|0x4000))
			if !strings.Contains(got, fmt.Sprintf("via 169.254.83.%d ", peer.Number)) || !strings.Contains(got, fmt.Sprintf("via fe80::53:%x ", peer.Number)) {
				t.Errorf("peer %d is routed as %s", peer.Number, got)
			}
		}
	}
	if got := r.a.Run(t, "bridge fdb show dev skerry-lb | grep -c dst; ip route show table all | grep -c 'default via.*skerry-lb'; ip -6 rule | grep -c 'lookup 2'"); got != "3\n9\n6\n" {
		t.Errorf("three peers have these numbers of entries, routes and rules: %q", got)
	}
}

// The VPN link stands in for an encrypted pod network between a and the VPN's host.
func TestKernelATunnelsAddressIsNotTakenFromTheLAN(t *testing.T) {
	r := newRig(t)
	path := model.Path{Node: "a", Local: vpnSide[0], MTU: 1450, Authenticated: true, Peers: []model.Peer{{Name: "vpn", Number: 1, Remote: r.vpn.addrs[0]}}}
	if err := r.a.Do(func() error {
		return errors.Join(r.a.opts.Held.table.Sync(new(dataplane.Compiler).Table(model.State{Path: path}, 0)), returnpath.Apply(path))
	}); err != nil {
		t.Fatal(err)
	}
	r.a.Run(t, "sysctl -qw net.ipv4.conf.all.rp_filter=0")
	r.a.serve(t, ":9000")
	r.lan.Run(t, "ip addr add 100.64.0.9/32 dev lo; ip route add 100.64.0.2 via 192.168.1.10")
	frame := emptyFrame("vpn", "a")
	for from, entry := range map[*machine]lab.Addrs{r.lan: r.a.addrs, r.vpn: vpnSide} {
		before := r.a.received(t)
		if _, err := from.ListenPacket(t, "udp4", "100.64.0.9:0").WriteTo(frame, &net.UDPAddr{IP: vpnSide[0].AsSlice(), Port: plan.ReturnPathPort}); err != nil {
			t.Fatal(err)
		}
		lab.Reach(t, from, "tcp", entry.At(9000))
		if gotIn := r.a.received(t) != before; gotIn != (from == r.vpn) {
			t.Errorf("the frame from %s got in: %v", from.name, gotIn)
		}
	}
}
