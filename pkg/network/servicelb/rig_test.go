package servicelb

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/latest"
	"skerry/pkg/network/host"
	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/plan"
	"skerry/pkg/network/ruleset"
	"skerry/pkg/network/servicelb/model"
	"skerry/tests/lab"
	"skerry/tests/lab/bounded"
	"skerry/tests/lab/netns"
	"skerry/tests/lab/probe"
)

const backendPort = 8080

// rig is three nodes with a pod each, and no Kubernetes. Only node a has the VPN.
//
//	lan, a, b, c ── switch        vpn ── a
type rig struct {
	a, b, c  *rigNode
	lan, vpn *machine
	nodes    []*rigNode

	services []*corev1.Service
	slices   []*discoveryv1.EndpointSlice
}

// machine is a namespace that sends and serves test traffic.
type machine struct {
	*netns.Namespace
	probe.Client
	name  string
	addrs lab.Addrs
}

func newMachine(t *testing.T, name string, addrs ...string) *machine {
	ns := netns.New(t)
	return &machine{Namespace: ns, Client: probe.Client{Dial: ns.DialContext}, name: name, addrs: lab.ParseAddrs(addrs...)}
}

// serve answers on an address until the returned function is called.
func (m *machine) serve(t *testing.T, address string) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() {
		defer close(done)
		done <- m.Do(func() error { return probe.Serve(ctx, m.name, address) })
	}()
	stop = func() {
		cancel()
		if err := bounded.Receive(t, m.name+" to stop serving", done); err != nil {
			t.Errorf("%s: %v", m.name, err)
		}
	}
	t.Cleanup(stop)
	port := address[strings.LastIndex(address, ":"):]
	lab.Eventually(t, m.name+" to listen", func() error {
		listeners := m.Run(t, "ss -Hlnu src '"+address+"'")
		return lab.Expect(strings.Contains(listeners, port), "there are %q", listeners)
	})
	return stop
}

// rigNode steps a node's loop by hand, on a thread in its namespace.
type rigNode struct {
	*machine
	rig    *rig
	pod    *machine
	object plan.Node
	opts   Options
	runDir string
	loop   *node
}

func (r *rig) read() ([]*corev1.Service, []*discoveryv1.EndpointSlice, bool) {
	return r.services, r.slices, r.services != nil
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	r := &rig{services: []*corev1.Service{}}
	hub := netns.New(t)
	hub.Run(t, "ip link add br0 up type bridge mcast_snooping 0")
	plug := func(name string, number int) *machine {
		m := newMachine(t, name, fmt.Sprint("192.168.1.", number), fmt.Sprint("fd00:1::", number))
		netns.Veth(t, netns.End{NS: m.Namespace, Name: "eth0", Addrs: []string{m.addrs[0].String() + "/24", m.addrs[1].String() + "/64"}},
			netns.End{NS: hub, Name: "to-" + name})
		hub.Run(t, "ip link set to-"+name+" master br0")
		return m
	}
	r.lan = plug("lan", 50)
	for i, name := range []string{"a", "b", "c"} {
		r.nodes = append(r.nodes, r.newNode(t, plug(name, 10+i), i))
	}
	r.a, r.b, r.c = r.nodes[0], r.nodes[1], r.nodes[2]
	r.vpn = newMachine(t, "vpn", "100.64.0.9", "fd7a::9")
	netns.Veth(t, netns.End{NS: r.vpn.Namespace, Name: "eth0", Addrs: []string{"100.64.0.9/10", "fd7a::9/64"}},
		netns.End{NS: r.a.Namespace, Name: "vpn0", Addrs: []string{"100.64.0.2/10", "fd7a::2/64"}})
	r.vpn.Run(t, "ip link set eth0 mtu 1280")
	r.a.Run(t, "ip link set vpn0 mtu 1280")
	for _, n := range r.nodes {
		n.start(t)
	}
	return r
}

// newNode gives a machine a pod, routes to the other nodes' pods, and the strictest settings.
func (r *rig) newNode(t *testing.T, m *machine, i int) *rigNode {
	n := &rigNode{machine: m, rig: r, runDir: t.TempDir(), pod: newMachine(t, "pod-"+m.name, fmt.Sprintf("10.42.%d.5", i), fmt.Sprintf("fd42:0:0:%d::5", i))}
	ranges := []netip.Prefix{netip.PrefixFrom(n.pod.addrs[0], 24).Masked(), netip.PrefixFrom(n.pod.addrs[1], 64).Masked()}
	netns.Veth(t, netns.End{NS: n.pod.Namespace, Name: "eth0", Addrs: []string{n.pod.addrs[0].String() + "/24", n.pod.addrs[1].String() + "/64"}},
		netns.End{NS: m.Namespace, Name: "veth0"})
	m.Run(t, fmt.Sprintf(`
		sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 net.ipv4.conf.all.rp_filter=1 net.ipv4.conf.all.src_valid_mark=1
		ip link add cni0 up type bridge mcast_snooping 0
		ip link set veth0 master cni0
		bridge link set dev veth0 hairpin on
		ip addr add 10.42.%[1]d.1/24 dev cni0
		ip addr add fd42:0:0:%[1]d::1/64 dev cni0 nodad
		ip route add default via 192.168.1.1
		for j in 0 1 2; do [ $j = %[1]d ] || {
			ip route add 10.42.$j.0/24 via 192.168.1.1$j
			ip route add fd42:0:0:$j::/64 via fd00:1::1$j
		}; done`, i))
	n.pod.Run(t, fmt.Sprintf("ip route add default via 10.42.%[1]d.1; ip route add default via fd42:0:0:%[1]d::1", i))
	n.pod.serve(t, fmt.Sprint(":", backendPort))
	n.object = plan.Node{Name: m.name, Ready: true, Internal: m.addrs, PodRanges: ranges}
	log := slog.New(slog.NewTextHandler(t.Output(), nil))
	n.opts = Options{
		Unserved: &latest.Value[bool]{},
		Limits:   &latest.Value[[]model.Limit]{}, Published: &latest.Value[model.Published]{}, HostRules: &latest.Value[ruleset.Ruleset]{},
		Unreachable: func(string) bool { return false },
		Plan: latest.Of(plan.Plan{
			NodeName: m.name, Internal: m.addrs, PodRanges: ranges,
			Cluster:  config.Cluster{Backend: config.BackendHostGW, PodRanges: []netip.Prefix{netip.MustParsePrefix("10.42.0.0/16"), netip.MustParsePrefix("fd42::/56")}},
			Overlay:  plan.Overlay{Backend: config.BackendHostGW, LinkMTU: 1500, PodMTU: 1500},
			Firewall: plan.Firewall{NFTables: true},
		}),
		Nodes: &latest.Value[[]plan.Node]{}, Facts: &latest.Value[host.Facts]{}, Pods: latest.Of([]*corev1.Pod{}),
		Annotate: func(annotations map[string]string) { n.object.Annotations = annotations },
		StateDir: t.TempDir(), Problems: health.NewTracker(log), Log: log,
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("node %s:\n%s", n.name, n.Run(t, "nft list ruleset | grep -v '^$' | head -c 9000; ip rule; ip route show table all | grep skerry || true"))
		}
	})
	return n
}

func (n *rigNode) in(t *testing.T, f func()) {
	t.Helper()
	if err := n.Do(func() error { f(); return nil }); err != nil {
		t.Fatal(err)
	}
}

// start is a start of skerry, up to its first sync.
func (n *rigNode) start(t *testing.T) {
	var started bool
	n.in(t, func() {
		n.opts.Held = Resume(n.runDir, n.opts.Log)
		n.loop = newNode(n.opts, n.rig.read)
		started = n.loop.start()
	})
	if !started {
		t.Fatalf("node %s: %v", n.name, n.opts.Problems.Active())
	}
	held, loop := n.opts.Held, n.loop
	var sweeping sync.WaitGroup
	sweeping.Go(func() {
		if err := n.Do(func() error { loop.sweeper.Run(t.Context(), n.opts.Log); return nil }); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(func() {
		bounded.Wait(t, "the sweeper", sweeping.Wait)
		loop.prober.Close()
		n.in(t, held.Release)
	})
}

// tick is what the loop does each second, with the return path due.
func (n *rigNode) tick(t *testing.T) {
	n.loop.pathChecked, n.loop.probed = time.Time{}, time.Time{}
	n.in(t, func() { n.loop.sync(false) })
}

// sync runs every node twice: the second time each has the others' reports.
func (r *rig) sync(t *testing.T) {
	t.Helper()
	for round := range 2 {
		var objects []plan.Node
		for _, n := range r.nodes {
			objects = append(objects, n.object)
		}
		for _, n := range r.nodes {
			n.opts.Nodes.Set(objects)
			n.in(t, func() {
				if round == 0 {
					n.opts.Facts.Set(readInterfaces(t))
				}
				n.loop.sync(true)
			})
			if n.loop.tableErr != nil || n.loop.pathErr != nil {
				t.Fatalf("node %s: %v", n.name, n.opts.Problems.Active())
			}
		}
	}
}

// readInterfaces is the part of host.Read that matters here, and that stays on the calling thread.
func readInterfaces(t *testing.T) (facts host.Facts) {
	devices, err := net.Interfaces()
	if err != nil {
		t.Error(err)
	}
	for _, device := range devices {
		found := host.Interface{Name: device.Name, Up: true}
		addrs, err := device.Addrs()
		if err != nil {
			t.Error(err)
		}
		for _, addr := range addrs {
			found.Addrs = append(found.Addrs, host.Addr{Prefix: netip.MustParsePrefix(addr.String()), Global: true})
		}
		facts.Interfaces = append(facts.Interfaces, found)
	}
	facts.Routes = []host.Route{{Dst: netip.MustParsePrefix("0.0.0.0/0"), Table: host.MainTable}}
	return facts
}

var rigProtocols = []corev1.Protocol{corev1.ProtocolTCP, corev1.ProtocolUDP, corev1.ProtocolSCTP}

// publish makes or replaces the dual-stack Service on a port, with the pods of nodes behind it.
func (r *rig) publish(port int32, nodes ...*rigNode) *corev1.Service {
	r.unpublish(port)
	name := fmt.Sprint("port-", port)
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "test", Name: name, Annotations: map[string]string{}},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, IPFamilies: []corev1.IPFamily{corev1.IPv4Protocol, corev1.IPv6Protocol}},
	}
	for _, protocol := range rigProtocols {
		service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{Protocol: protocol, Port: port})
	}
	r.services = append(r.services, service)
	for _, n := range nodes {
		r.addBackend(service, n, n.pod.addrs, backendPort)
	}
	return service
}

func (r *rig) addBackend(service *corev1.Service, n *rigNode, addrs lab.Addrs, port int32) {
	for _, addr := range addrs {
		slice := &discoveryv1.EndpointSlice{
			ObjectMeta:  metav1.ObjectMeta{Namespace: "test", Labels: map[string]string{discoveryv1.LabelServiceName: service.Name}},
			AddressType: discoveryv1.AddressType(ipfamily.Of(addr)),
			Endpoints:   []discoveryv1.Endpoint{{Addresses: []string{addr.String()}, NodeName: &n.name}},
		}
		for _, p := range service.Spec.Ports {
			slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{Name: &p.Name, Protocol: &p.Protocol, Port: &port})
		}
		r.slices = append(r.slices, slice)
	}
}

func (r *rig) unpublish(port int32) {
	name := fmt.Sprint("port-", port)
	r.services = slices.DeleteFunc(r.services, func(s *corev1.Service) bool { return s.Name == name })
	r.slices = slices.DeleteFunc(r.slices, func(s *discoveryv1.EndpointSlice) bool { return s.Labels[discoveryv1.LabelServiceName] == name })
}

// expect checks, over TCP and UDP and at each of addrs, who answers and whom it sees. With no
// seen addresses, any will do.
func (m *machine) expect(t *testing.T, addrs lab.Addrs, port int32, server *machine, seen ...netip.Addr) {
	t.Helper()
	for _, addr := range addrs {
		for _, network := range []string{"tcp", "udp"} {
			answer, err := m.Ask(network, lab.At(addr, port))
			if err != nil || answer.Server != server.name || len(seen) > 0 && !slices.Contains(seen, answer.Client) {
				t.Errorf("%s to %s over %s: got %+v, %v; want %s to see %v", m.name, lab.At(addr, port), network, answer, err, server.name, seen)
			}
		}
	}
}
