package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skerry/tests/lab"
	"skerry/tests/lab/bounded"
)

// perimeterSite is a dual-stack cluster whose server is also on a second network, and a client that routes
// everything of the cluster's through that server.
type perimeterSite struct {
	*site
	client, backOffice *lab.Host
	ns                 *lab.Namespace
	near, far          *lab.Pod
	clusterIPs         lab.Addrs
	// open is a NodePort with no limits.
	open int32
}

func TestOnlyWhatIsPublishedCanBeReached(t *testing.T) {
	t.Parallel()
	s := &perimeterSite{site: newSite(t, homeIPv4, homeIPv6)}
	office := s.Lab.LAN(t, "172.20.0.0/24", "fd00:20::/64")
	server := s.Lab.Host(t, "server", s.Home, office)
	s.Cluster = lab.StartServer(t, server, lab.Options{Config: dualStack})
	s.Agent = s.Join(t, s.Lab.Host(t, "agent", s.Home), lab.Options{})
	s.client, s.backOffice = s.Lab.Host(t, "client", s.Home), s.Lab.Host(t, "back-office", office)
	s.backOffice.Serve(t, ":80")
	routeVia(t, s.client, server.Addrs(), "10.42.0.0/15", "fd00:42::/31", "172.20.0.0/24", "fd00:20::/64", "172.17.0.0/24")
	routeVia(t, s.backOffice, server.NICs[1].Addrs, homeIPv4, homeIPv6)
	s.WaitReady(t)
	s.ns = s.Namespace(t)
	s.ns.StartPod(t, "near", s.Server)
	s.far, s.near = s.ns.Pod(t, "far", s.Agent), s.ns.WaitPod(t, "near")
	service := s.ns.Service(t, "far", corev1.ServiceTypeLoadBalancer, 80)
	s.clusterIPs, s.open = lab.ParseAddrs(service.Spec.ClusterIPs...), service.Spec.Ports[0].NodePort

	t.Run("pods and ClusterIPs are closed", s.testClosed)
	t.Run("the node is no router, but for its guests", s.testNoRouter)
	t.Run("a NodePort keeps the Service's limits", s.testNodePortLimits)
	t.Run("a pod sends only from its own address", s.testSpoofing)
	t.Run("no client is masqueraded past a policy", s.testMasqueradePastPolicy)
	t.Run("host-gw is closed too, until a network is listed", func(t *testing.T) {
		reconfigure(t, s.Cluster, dualStack+"flannel-backend: host-gw")
		s.testClosed(t)
		reconfigure(t, s.Cluster, dualStack+"flannel-backend: wireguard-native\nallow-routing-from: "+s.client.Addrs().String())
		mustAnswer(t, "a listed client", s.client, s.near.Addrs, lab.Port, "near", s.client.Addrs())
		mustAnswer(t, "a listed client", s.client, s.clusterIPs, 80, "far", nil)
		mustAnswer(t, "a listed client", s.client, s.far.Addrs, lab.Port, "far", nil)
		routeVia(t, s.backOffice, server.NICs[1].Addrs, "10.42.0.0/15", "fd00:42::/31")
		mustBeSilent(t, s.backOffice.DialContext, at(s.near.Addrs, lab.Port)...)
	})
}

func routeVia(t *testing.T, host *lab.Host, gateway lab.Addrs, ranges ...string) {
	for _, text := range ranges {
		host.Run(t, fmt.Sprintf("ip route replace %s via %s", text, gateway.Like(netip.MustParsePrefix(text).Addr())))
	}
}

func at(addrs lab.Addrs, port int32) (addresses []string) {
	for _, addr := range addrs {
		addresses = append(addresses, lab.At(addr, port))
	}
	return addresses
}

// whoAnswers tries the addresses side by side, over TCP and UDP.
func whoAnswers(dial dialer, addresses ...string) (open []string) {
	var tries sync.WaitGroup
	var mu sync.Mutex
	for _, address := range addresses {
		for _, network := range []string{"tcp", "udp"} {
			tries.Go(func() {
				if answers(dial, network, address) {
					mu.Lock()
					defer mu.Unlock()
					open = append(open, address+"/"+network)
				}
			})
		}
	}
	tries.Wait()
	return open
}

func mustBeSilent(t *testing.T, dial dialer, addresses ...string) {
	t.Helper()
	if open := whoAnswers(dial, addresses...); open != nil {
		t.Errorf("these answer: %v", open)
	}
}

func awaitSilence(t *testing.T, dial dialer, addresses ...string) {
	t.Helper()
	lab.Eventually(t, fmt.Sprint(addresses, " to close"), func() error {
		open := whoAnswers(dial, addresses...)
		return lab.Expect(open == nil, "these answer: %v", open)
	})
}

func (s *perimeterSite) testClosed(t *testing.T) {
	mustAnswer(t, "the published port", s.client, s.Server.Addrs(), 80, "far", s.client.Addrs())
	mustAnswer(t, "a node", s.Server, s.far.Addrs, lab.Port, "far", nil)
	mustAnswer(t, "a node", s.Server, s.clusterIPs, 80, "far", nil)
	mustAnswer(t, "a pod", s.Server.Enter(t, "near"), s.far.Addrs, lab.Port, "far", s.near.Addrs)
	mustBeSilent(t, s.client.DialContext, slices.Concat(
		at(s.near.Addrs, lab.Port), at(s.far.Addrs, lab.Port), at(s.clusterIPs, 80), []string{"10.43.0.10:53", "10.43.0.1:443"})...)
	mustPredict(t, s.Server.Host, fmt.Sprintf("--from %s --to %s", s.client.IP(), s.near.Addrs.At(lab.Port)), "dropped", netip.Addr{})
}

func (s *perimeterSite) testNoRouter(t *testing.T) {
	mustAnswer(t, "a pod", s.Server.Enter(t, "near"), s.backOffice.Addrs(), 80, "back-office", nil)
	mustBeSilent(t, s.client.DialContext, at(s.backOffice.Addrs(), 80)...)
	mustPredict(t, s.Server.Host, fmt.Sprintf("--from %s --to %s", s.client.IP(), s.backOffice.Addrs().At(80)), "dropped", netip.Addr{})
	// As Docker sets itself up after skerry: forwarding is on already, so it adds only its bridge and its NAT.
	s.Server.Run(t, `ip link add docker0 up type bridge; ip address add 172.17.0.1/24 dev docker0
		ip netns add guest; ip link add veth-guest up master docker0 type veth peer eth0 netns guest
		ip -n guest link set eth0 up; ip -n guest address add 172.17.0.2/24 dev eth0; ip -n guest route add default via 172.17.0.1
		iptables -t nat -A POSTROUTING -s 172.17.0.0/24 ! -o docker0 -j MASQUERADE`)
	vpn, laptop := s.Lab.VPN(t, "vpn0", "100.64.0.0/10"), s.Lab.Host(t, "laptop")
	gateway := vpn.Join(t, s.Server.Host)
	vpn.Join(t, laptop)
	lab.Eventually(t, "the guest to reach the office", func() error {
		_, err := s.Server.Exec("ip", "netns", "exec", "guest", "probe", "ask", "tcp", s.backOffice.Addrs().At(80))
		return err
	})
	// The lab's VPN carries only its own range, so the subnet route is a translation on the way in.
	s.Server.Run(t, fmt.Sprintf("iptables -t nat -A PREROUTING -d %s -p tcp --dport 81 -j DNAT --to %s; "+
		"iptables -t nat -A POSTROUTING -s 100.64.0.0/10 -o eth1 -j MASQUERADE", gateway.V4(), s.backOffice.Addrs().At(80)))
	mustAnswer(t, "a VPN's client", laptop, gateway, 81, "back-office", nil)
	s.Server.Run(t, "ip netns delete guest; ip link delete docker0")
}

func (s *perimeterSite) testNodePortLimits(t *testing.T) {
	sources := func(service *corev1.Service) {
		service.Spec.LoadBalancerSourceRanges = []string{"172.20.0.0/24", "fd00:20::/64"}
		service.Spec.ExternalIPs = []string{s.Server.IP().String()}
	}
	ranged := s.ns.Service(t, "ranged", corev1.ServiceTypeLoadBalancer, 81, selecting("far"), sources).Spec.Ports[0].NodePort
	narrow := s.ns.Service(t, "narrow", corev1.ServiceTypeLoadBalancer, 82, selecting("far"), annotated("skerry.io/servicelb-listen", "eth1"))
	office := s.Server.NICs[1].Addrs
	plain := s.ns.Service(t, "plain", corev1.ServiceTypeNodePort, 82, selecting("far"), annotated("skerry.io/servicelb-listen", "eth1"))
	for _, port := range []int32{ranged, narrow.Spec.Ports[0].NodePort, plain.Spec.Ports[0].NodePort} {
		mustAnswer(t, "an admitted client", s.backOffice, office, port, "far", nil)
		awaitSilence(t, s.client.DialContext, slices.Concat(at(s.Server.Addrs(), port), at(s.Agent.Addrs(), port))...)
	}
	mustBeSilent(t, s.client.DialContext, s.Server.Addrs().At(81))
	// The client routes the office's range through the server, but is not on that interface.
	mustAnswer(t, "a client on the interface", s.backOffice, office, 82, "far", s.backOffice.Addrs())
	mustBeSilent(t, s.client.DialContext, slices.Concat(at(office, 82), at(office, narrow.Spec.Ports[0].NodePort))...)
	mustShowStatus(t, s.Server, fmt.Sprintf(`%d/TCP +NodePort of Service \S+ +172\.20\.0\.0/24`, ranged))
	mustPredict(t, s.Server.Host, fmt.Sprintf("--from %s --to %s", s.client.IP(), s.Server.Addrs().At(ranged)), "dropped", netip.Addr{})

	lan := s.ns.Service(t, "lan", corev1.ServiceTypeLoadBalancer, 85, selecting("far"), func(service *corev1.Service) {
		service.Spec.LoadBalancerSourceRanges = []string{homeIPv4, homeIPv6}
	}).Spec.Ports[0].NodePort
	mustAnswer(t, "a node in the range", s.Server, s.Agent.Addrs(), lan, "far", nil)
	awaitSilence(t, s.Server.Enter(t, "near").Dial, at(s.Agent.Addrs(), lan)...)
	mustAnswer(t, "a pod at an open NodePort", s.Server.Enter(t, "near"), s.Agent.Addrs(), s.open, "far", nil)

	s.Server.Skerry.Stop(t)
	mustBeSilent(t, s.client.DialContext, at(s.Server.Addrs(), ranged)...)
	s.Server.Up(t)
	s.WaitReady(t)
	s.Kubectl(t, "-n", s.ns.Name, "patch", "service", "ranged", "--type=merge", "-p", `{"spec":{"loadBalancerSourceRanges":null}}`)
	mustAnswer(t, "a client that is admitted now", s.client, s.Agent.Addrs(), ranged, "far", nil)
}

func (s *perimeterSite) testSpoofing(t *testing.T) {
	own := s.ns.Pod(t, "liar", s.Server).Addrs
	liar := s.Server.Enter(t, "liar")
	for _, stolen := range slices.Concat(s.near.Addrs, s.client.Addrs()) {
		listener := s.Agent.Enter(t, "far").Net.ListenPacket(t, "udp", ":9999")
		liar.Net.Run(t, fmt.Sprintf("ip address add %s dev eth0 nodad", stolen))
		// The honest datagram comes second, so once it has arrived the other would have too.
		for _, from := range []netip.Addr{stolen, own.Like(stolen)} {
			if err := liar.Net.Do(func() error {
				conn, err := net.DialUDP("udp", &net.UDPAddr{IP: from.AsSlice()}, &net.UDPAddr{IP: s.far.Addrs.Like(stolen).AsSlice(), Port: 9999})
				if err == nil {
					_, err = conn.Write([]byte("hello"))
					err = errors.Join(err, conn.Close())
				}
				return err
			}); err != nil {
				t.Fatal(err)
			}
		}
		_ = listener.SetDeadline(time.Now().Add(bounded.Limit()))
		if _, from, err := listener.ReadFrom(make([]byte, 10)); err != nil || !strings.Contains(from.String(), own.Like(stolen).String()) {
			t.Errorf("with %s added, the first datagram is from %v (%v)", stolen, from, err)
		}
		_ = listener.Close()
		// The liar now answers ARP and neighbour discovery for that address too.
		s.Server.Run(t, "ip neighbour flush dev cni0")
		mustAnswer(t, "the owner", s.Server, s.near.Addrs, lab.Port, "near", nil)
		liar.Net.Run(t, fmt.Sprintf("ip address delete %s dev eth0", netip.PrefixFrom(stolen, stolen.BitLen())))
	}
}

func (s *perimeterSite) testMasqueradePastPolicy(t *testing.T) {
	s.ns.Pod(t, "guarded", s.Agent, func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{HostPort: 7101, ContainerPort: lab.Port}}
	})
	service := s.ns.Service(t, "guarded", corev1.ServiceTypeLoadBalancer, 83)
	s.ns.Service(t, "hidden", corev1.ServiceTypeLoadBalancer, 84, selecting("guarded"), annotated("skerry.io/servicelb-masquerade", "true"))
	ports := []int32{83, 84, service.Spec.Ports[0].NodePort}
	for _, port := range ports {
		mustAnswer(t, "a client before the policy", s.client, s.Server.Addrs(), port, "guarded", nil)
	}
	policy := networkPolicy("inside", "podSelector: {matchLabels: {app: guarded}}, ingress: [{from: [{ipBlock: {cidr: 10.0.0.0/8}}, "+
		"{ipBlock: {cidr: 'fd00:42::/32'}}, {ipBlock: {cidr: 172.20.0.0/24}}, {ipBlock: {cidr: 'fd00:20::/64'}}]}]")
	succeed(s.Server.ExecInput(policy, "skerry", "kubectl", "apply", "-n", s.ns.Name, "-f", "-"))(t)
	for _, port := range ports {
		awaitSilence(t, s.client.DialContext, at(s.Server.Addrs(), port)...)
		mustAnswer(t, "an admitted client", s.backOffice, s.Server.NICs[1].Addrs, port, "guarded", nil)
	}
	s.Agent.Run(t, "iptables -I INPUT -p udp --dport 8473 -j DROP")
	s.Server.Skerry.WaitFor(t, "there is no return path from agent")
	mustShowFinding(t, s.Server.Host, "peer-port-closed: .*8473\n +seen +agent: it answers on the pod network")
	mustAnswer(t, "an admitted client", s.backOffice, s.Server.NICs[1].Addrs, 83, "guarded", nil)
	mustBeSilent(t, s.client.DialContext, at(s.Server.Addrs(), 83)...)
	s.Agent.Run(t, "iptables -D INPUT -p udp --dport 8473 -j DROP")

	// A pod is not its node, at another node's hostPort or NodePort either.
	pod := s.Server.Enter(t, "near")
	mustAnswer(t, "a pod", pod, s.Agent.Addrs(), 7101, "guarded", s.near.Addrs)
	policy = networkPolicy("inside", "podSelector: {matchLabels: {app: guarded}}, ingress: [{from: [{ipBlock: {cidr: "+homeIPv4+"}}, "+
		"{ipBlock: {cidr: '"+homeIPv6+"'}}]}]")
	succeed(s.Server.ExecInput(policy, "skerry", "kubectl", "apply", "-n", s.ns.Name, "-f", "-"))(t)
	for _, port := range []int32{7101, ports[2]} {
		mustAnswer(t, "the pod's node", s.Server, s.Agent.Addrs(), port, "guarded", nil)
		mustBeSilent(t, pod.Dial, at(s.Agent.Addrs(), port)...)
	}
}
