package firewall

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/latest"
	"skerry/pkg/network/host"
	"skerry/pkg/network/plan"
	"skerry/pkg/network/ruleset"
	"skerry/pkg/network/servicelb/model"
	"skerry/tests/lab"
	"skerry/tests/lab/bounded"
	"skerry/tests/lab/netns"
	"skerry/tests/lab/probe"
)

// The addresses of the rig, and the port on which everything in it answers.
var (
	nodeIPs     = lab.ParseAddrs("192.168.1.5", "2001:db8::5")
	secondIPs   = lab.ParseAddrs("192.168.1.6", "2001:db8::6") // also the node's
	outsideIPs  = lab.ParseAddrs("192.168.1.1", "2001:db8::1")
	podAIPs     = lab.ParseAddrs("10.42.0.2", "fd00:42::2")
	podBIPs     = lab.ParseAddrs("10.42.0.3", "fd00:42::3")
	servingPort = int32(8080)
)

func prefixes(texts ...string) []netip.Prefix {
	var all []netip.Prefix
	for _, text := range texts {
		all = append(all, netip.MustParsePrefix(text))
	}
	return all
}

func dualStackPlan() plan.Plan {
	return plan.Plan{
		Cluster: config.Cluster{
			PodRanges: prefixes("10.42.0.0/16", "fd00:42::/56"), ServiceRanges: prefixes("10.43.0.0/16", "fd00:43::/112"),
			Backend: config.BackendVXLAN, IPv6Masquerade: true, NodePorts: config.PortRange{First: 30000, Last: 32767},
		},
		Internal:  nodeIPs,
		Listeners: plan.Listeners{API: 6443, Kubelet: 10250},
		PodRanges: prefixes("10.42.0.0/24", "fd00:42::/64"),
		Overlay:   plan.Overlay{Backend: config.BackendVXLAN, Interface: "eth0", PodMTU: 1450, Port: 8472},
		Firewall: plan.Firewall{
			NFTables: true, IPTables: config.IPTablesNFT, Proxy: plan.ProxyNFTables,
			NFTCommand: "/usr/sbin/iptables-nft", LegacyCommand: "/usr/sbin/iptables-legacy",
		},
	}
}

// machine is a namespace that answers on servingPort.
type machine struct {
	*netns.Namespace
	probe.Client
}

func newMachine(t *testing.T, name string, ns *netns.Namespace) machine {
	m := machine{ns, probe.Client{Dial: ns.DialContext}}
	m.serve(t, name, servingPort)
	return m
}

func (m machine) serve(t *testing.T, name string, port int32) {
	serve := func() error { return probe.Serve(t.Context(), name, fmt.Sprint(":", port)) }
	go func() { _ = m.Do(serve) }() // If it fails, so does Reach.
	lab.Reach(t, m, "udp", fmt.Sprint("127.0.0.1:", port))
}

// rig is a node with two pods on its bridge, and a neighbour on its LAN.
type rig struct {
	Options
	node, outside, podA, podB machine
	proxyRestarts             atomic.Int32
	stop                      func()
}

func withRig(t *testing.T, body func(*testing.T, *rig)) {
	t.Parallel()
	netns.Isolated(t, func(t *testing.T, ns *netns.Namespace) {
		r := &rig{node: newMachine(t, "node", ns), outside: newMachine(t, "outside", netns.New(t))}
		netns.Veth(t,
			netns.End{NS: ns, Name: "eth0", Addrs: []string{"192.168.1.5/24", "2001:db8::5/64"}},
			netns.End{NS: r.outside.Namespace, Name: "eth0", Addrs: []string{"192.168.1.1/24", "2001:db8::1/64"}})
		ns.Run(t, `ip address add 192.168.1.6/24 dev eth0; ip address add 2001:db8::6/64 dev eth0 preferred_lft 0
			ip route add default via 192.168.1.1; ip route add default via 2001:db8::1
			ip link add cni0 up type bridge mcast_snooping 0; ip address add 10.42.0.1/24 dev cni0; ip address add fd00:42::1/64 dev cni0`)
		r.podA, r.podB = r.addPod(t, "a", podAIPs), r.addPod(t, "b", podBIPs)
		log := slog.New(slog.NewTextHandler(t.Output(), nil))
		facts, err := host.Read()
		if err != nil {
			t.Fatal(err)
		}
		r.Options = Options{
			Facts: latest.Of(facts),
			Plan:  latest.Of(dualStackPlan()), Nodes: latest.Of[[]plan.Node](nil), Pods: latest.Of([]*corev1.Pod{}),
			APIServers: latest.Of[[]netip.AddrPort](nil), RunDir: t.TempDir(),
			Annotate: func(map[string]string) {}, Limits: latest.Of[[]model.Limit](nil), LimitsFile: t.TempDir() + "/limits.json",
			Published: &latest.Value[model.Published]{}, HostRules: &latest.Value[ruleset.Ruleset]{},
			RestartProxy: func() { r.proxyRestarts.Add(1) }, Problems: health.NewTracker(log), Log: log,
		}
		t.Cleanup(func() {
			if t.Failed() {
				t.Log(r.rules(t))
			}
		})
		body(t, r)
	})
}

// withEachKernel runs body as on a kernel with nf_tables and on one without, and wants no problem left.
func withEachKernel(t *testing.T, body func(*testing.T, *rig)) {
	t.Parallel()
	for _, name := range []string{"nftables", "legacy-only"} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				if name == "legacy-only" {
					r.changePlan(func(p *plan.Plan) {
						p.Firewall = plan.Firewall{IPTables: config.IPTablesLegacy, Proxy: plan.ProxyIPTables, LegacyCommand: p.Firewall.LegacyCommand}
					})
				}
				body(t, r)
				r.wantProblem(t, "")
			})
		})
	}
}

func (r *rig) addPod(t *testing.T, name string, addrs lab.Addrs) machine {
	pod := newMachine(t, name, netns.New(t))
	netns.Veth(t, netns.End{NS: r.node.Namespace, Name: "veth" + name},
		netns.End{NS: pod.Namespace, Name: "eth0", Addrs: []string{addrs.V4().String() + "/24", addrs.V6().String() + "/64"}})
	r.node.Run(t, fmt.Sprintf("ip link set veth%s master cni0; bridge link set dev veth%[1]s hairpin on", name))
	pod.Run(t, "ip route add default via 10.42.0.1; ip route add default via fd00:42::1")
	return pod
}

// start starts the firewall, stopping one that runs, and returns when it has made its first pass.
func (r *rig) start(t *testing.T) {
	if r.stop != nil {
		r.stop()
	}
	r.Problems.Set("firewall", health.New("starting", "not yet"))
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func(opts Options) { done <- Run(ctx, opts); close(done) }(r.Options)
	r.stop = func() {
		cancel()
		if err := bounded.Receive(t, "the firewall to stop", done); err != nil {
			t.Error(err)
		}
	}
	t.Cleanup(r.stop)
	lab.Eventually(t, "the first pass", func() error { return lab.Expect(!strings.Contains(r.problems(), "not yet"), "none yet") })
}

func (r *rig) changePlan(change func(*plan.Plan)) {
	p := r.Plan.Get()
	change(&p)
	r.Plan.Set(p)
}

func (r *rig) rules(t *testing.T) string {
	return r.node.Run(t, `nft --stateless list ruleset 2>/dev/null; (iptables-legacy-save; ip6tables-legacy-save) | grep -v '^#' | sed 's/\[.*//'`)
}

func (r *rig) problems() string {
	var text string
	for _, problem := range r.Problems.Active() {
		text += fmt.Sprintf("%s: %v\n", problem.Code, problem)
	}
	return text
}

// wantProblem waits for a problem that mentions all of texts, or with "" for none.
func (r *rig) wantProblem(t *testing.T, texts ...string) {
	t.Helper()
	lab.Eventually(t, fmt.Sprintf("the problems to be %q", texts), func() error {
		got := r.problems()
		for _, text := range texts {
			if !strings.Contains(got, text) || text == "" && got != "" {
				return fmt.Errorf("they are %q", got)
			}
		}
		return nil
	})
}

// wantAnswer waits until server answers at an address, over TCP and UDP, and sees client if that is valid.
func wantAnswer(t *testing.T, from machine, addr netip.Addr, port int32, server string, client netip.Addr) {
	t.Helper()
	for _, network := range []string{"tcp", "udp"} {
		lab.Eventually(t, fmt.Sprintf("%s to answer %v at %s/%s", server, client, lab.At(addr, port), network), func() error {
			got, err := from.Ask(network, lab.At(addr, port))
			return lab.Expect(err == nil && got.Server == server && (got.Client == client || !client.IsValid()), "got %+v, %v", got, err)
		})
	}
}

func wantRefused(t *testing.T, from machine, addr netip.Addr, port int32) {
	t.Helper()
	lab.Eventually(t, lab.At(addr, port)+" to refuse", func() error {
		got, err := from.Ask("tcp", lab.At(addr, port))
		return lab.Expect(err != nil && strings.Contains(err.Error(), "refused"), "got %+v, %v", got, err)
	})
}

// podWith returns a running pod with a hostPort for TCP and UDP.
func podWith(addrs lab.Addrs, hostIP string, port int32) *corev1.Pod {
	pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Ports: []corev1.ContainerPort{
		{HostIP: hostIP, HostPort: port, ContainerPort: servingPort, Protocol: corev1.ProtocolTCP},
		{HostIP: hostIP, HostPort: port, ContainerPort: servingPort, Protocol: corev1.ProtocolUDP},
	}}}}}
	for _, addr := range addrs {
		pod.Status.PodIPs = append(pod.Status.PodIPs, corev1.PodIP{IP: addr.String()})
	}
	return pod
}
