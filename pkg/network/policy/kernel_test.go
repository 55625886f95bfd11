package policy

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
	networkingv1 "k8s.io/api/networking/v1"

	"skerry/pkg/network/nft"
	"skerry/pkg/network/plan"
	"skerry/tests/lab/netns"
)

// router is a node whose bridge and uplink are TUN devices. The kernel forwards a packet before the
// write returns, so its verdict is known at once.
type router struct {
	bridge, uplink int
	sent           uint16
}

func newRouter(t *testing.T, ns *netns.Namespace) *router {
	open := func(name string) int {
		fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
		if err == nil {
			request, _ := unix.NewIfreq(name) // The names are short enough.
			request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
			err = unix.IoctlIfreq(fd, unix.TUNSETIFF, request)
		}
		if err != nil {
			t.Fatal(err)
		}
		return fd
	}
	r := &router{bridge: open(plan.PodBridge), uplink: open("eth0")}
	ns.Run(t, `sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1; ip link set cni0 up; ip link set eth0 up
		ip address add 10.42.0.1/24 dev cni0; ip address add fd00:42::1/64 dev cni0 nodad
		ip route add default dev eth0; ip -6 route add default dev eth0`)
	return r
}

func (r *router) device(addr netip.Addr) int {
	if onThisNode(addr) {
		return r.bridge
	}
	return r.uplink
}

func (r *router) forwards(t *testing.T, f flow) bool {
	// A source port of its own keeps the packet from being taken for another's reply.
	r.sent++
	protocol := map[string]byte{"TCP": unix.IPPROTO_TCP, "UDP": unix.IPPROTO_UDP, "SCTP": unix.IPPROTO_SCTP}[string(f.protocol)]
	body := make([]byte, 20)
	binary.BigEndian.PutUint16(body, 10000+r.sent)
	binary.BigEndian.PutUint16(body[2:], f.port)
	if f.protocol == "" {
		// An ICMP message of a type that starts no connection.
		protocol, body[0] = map[bool]byte{true: unix.IPPROTO_ICMP, false: unix.IPPROTO_ICMPV6}[f.from.Is4()], 200
	}
	header := slices.Concat([]byte{0x60, 0, 0, 0, 0, 20, protocol, 64}, f.from.AsSlice(), f.to.AsSlice())
	if f.from.Is4() {
		header = slices.Concat([]byte{0x45, 0, 0, 40, 0, 0, 0, 0, 64, protocol, 0, 0}, f.from.AsSlice(), f.to.AsSlice())
		sum := 0
		for word := range slices.Chunk(header, 2) {
			sum += int(binary.BigEndian.Uint16(word))
		}
		binary.BigEndian.PutUint16(header[10:], ^uint16(sum%0xffff))
	}
	if _, err := unix.Write(r.device(f.from), slices.Concat(header, body)); err != nil {
		t.Fatal(err)
	}
	forwarded, packet := false, make([]byte, 1500)
	for {
		n, err := unix.Read(r.device(f.to), packet)
		if err != nil {
			return forwarded
		}
		forwarded = forwarded || n == len(header)+len(body) && bytes.HasSuffix(packet[:n], body)
	}
}

func TestKernelAgreesWithANaiveEvaluator(t *testing.T) {
	netns.Isolated(t, func(t *testing.T, ns *netns.Namespace) {
		const clusters, flowsEach = 120, 300
		node, writer, verdicts := newRouter(t, ns), nft.NewWriter(TableName), map[bool]int{}
		for seed := range uint64(clusters) {
			d := dice{rand.New(rand.NewPCG(seed, 9))}
			s := d.state()
			if seed%10 == 0 { // As after a restart.
				writer = nft.NewWriter(TableName)
			}
			if err := writer.Sync(compile(s)); err != nil || !writer.Intact() {
				t.Fatalf("seed %d: the table is not in place: %v", seed, err)
			}
			for range flowsEach {
				f := d.flow(s)
				want := s.allows(f)
				if verdicts[want]++; node.forwards(t, f) != want {
					policies, _ := json.Marshal(s.policies) // It is only for the message.
					t.Fatalf("seed %d: %+v should pass: %t\npolicies: %s\npods: %v %v\n%s", seed, f, want, policies, s.local, s.remote, ns.Run(t, "nft list ruleset"))
				}
			}
		}
		if t.Log(verdicts); min(verdicts[true], verdicts[false]) < clusters*flowsEach/5 {
			t.Errorf("the cases are lopsided: %v", verdicts)
		}
	})
}

func TestKernelAnIsolatedPodStaysOffTheFastPath(t *testing.T) {
	netns.Isolated(t, func(t *testing.T, ns *netns.Namespace) {
		node, far := newRouter(t, ns), netip.MustParseAddr("10.42.1.2")
		open, isolated := netip.MustParseAddr("10.42.0.2"), netip.MustParseAddr("10.42.0.3")
		admitAll := networkingv1.NetworkPolicySpec{
			PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress}, Ingress: []networkingv1.NetworkPolicyIngressRule{{}},
		}
		err := nft.NewWriter(TableName).Sync(compile(state{
			policies: []Policy{{Namespace: "guarded", Name: "all", Spec: admitAll}},
			local:    []Pod{{Namespace: "default", Addrs: []netip.Addr{open}}, {Namespace: "guarded", Addrs: []netip.Addr{isolated}}},
		}))
		if err != nil {
			t.Fatal(err)
		}
		// Every packet is picked, and only those that lose the mark get through.
		ns.Run(t, fmt.Sprintf(`nft 'add table inet test
			add chain inet test before { type filter hook forward priority -10; }; add rule inet test before meta mark set %d
			add chain inet test after { type filter hook forward priority 0; }; add rule inet test after meta mark != 0 drop'`, plan.FastPathMark))
		for _, pod := range []netip.Addr{open, isolated} {
			for _, f := range []flow{{pod, far, "TCP", 80}, {far, pod, "TCP", 80}} {
				if unmarked := node.forwards(t, f); unmarked != (pod == isolated) {
					t.Errorf("that %+v loses the mark is %t", f, unmarked)
				}
			}
		}
	})
}
