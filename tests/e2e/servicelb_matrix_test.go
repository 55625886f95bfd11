package e2e

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skerry/tests/lab"
	"skerry/tests/lab/netns"
	"skerry/tests/lab/probe"
)

func policyLocal(service *corev1.Service) {
	service.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
}

func selecting(app string) func(*corev1.Service) {
	return func(service *corev1.Service) { service.Spec.Selector = map[string]string{"app": app} }
}

func listedAddrs(service *corev1.Service) (listed lab.Addrs) {
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		if ingress.IP != "" {
			listed = append(listed, netip.MustParseAddr(ingress.IP))
		}
	}
	return listed
}

// listing is the condition that a Service's status has exactly these addresses.
func listing(addrs ...lab.Addrs) func(*corev1.Service) error {
	want := slices.SortedFunc(slices.Values(slices.Concat(addrs...)), netip.Addr.Compare)
	return func(service *corev1.Service) error {
		got := slices.SortedFunc(slices.Values(listedAddrs(service)), netip.Addr.Compare)
		return lab.Expect(slices.Equal(got, want), "it lists %v, and not %v: %+v", got, want, service.Status.Conditions)
	}
}

// matrixClient is a row of the matrix: who calls which addresses of the entry node.
type matrixClient struct {
	name   string
	host   *lab.Host
	to     lab.Addrs
	seenAs lab.Addrs
	inside bool // it is a node
}

func matrixClients(s *site, entry, other *lab.Node) []matrixClient {
	own := entry.Addrs()
	clients := []matrixClient{{"the entry node", entry.Host, own, own, true}}
	for _, node := range s.Nodes {
		if node != entry {
			clients = append(clients, matrixClient{"node " + node.Name, node.Host, own, node.Addrs(), true})
		}
	}
	if s.LANClient != nil {
		clients = append(clients, matrixClient{"the LAN", s.LANClient, own, s.LANClient.Addrs(), false})
	}
	if vpn := s.VPN[entry.Name]; vpn != nil {
		clients = append(clients,
			matrixClient{"the VPN", s.VPNClient, vpn, s.VPN[s.VPNClient.Name], false},
			matrixClient{"the backend's node over the VPN", other.Host, vpn, s.VPN[other.Name], true})
	}
	if entry == s.Cloud {
		clients = append(clients,
			matrixClient{"the internet", s.Outside, s.CloudPublic, s.Outside.Addrs(), false},
			matrixClient{"the entry node at its NATed address", entry.Host, s.CloudPublic, own, true},
			matrixClient{"another node at the NATed address", other.Host, s.CloudPublic, other.Addrs(), true})
	}
	return clients
}

// clientAddressMatrix walks every client that the site has through entry, to a backend there and
// to one on other, under both policies, in each family that they share. It uses ports 7100 to 7103.
// Each cell then gets the further checks.
func clientAddressMatrix(t *testing.T, s *site, entry, other *lab.Node, further ...func(*testing.T, *lab.Node, matrixClient, netip.AddrPort)) {
	ns := s.Namespace(t)
	ns.StartPod(t, "near", entry)
	ns.StartPod(t, "far", other)
	columns := []struct {
		name, backend string
		local         bool
	}{{"cluster-near", "near", false}, {"cluster-far", "far", false}, {"local-near", "near", true}, {"local-far", "far", true}}
	for i, column := range columns {
		ns.Service(t, column.name, corev1.ServiceTypeLoadBalancer, int32(7100+i), selecting(column.backend), func(service *corev1.Service) {
			if column.local {
				policyLocal(service)
			}
		})
	}
	families := ns.WaitPod(t, "near").Addrs
	ns.WaitPod(t, "far")
	public := func(node *lab.Node) lab.Addrs {
		if node == s.Cloud {
			return inFamiliesOf(s.CloudPublic, families)
		}
		return inFamiliesOf(node.Addrs(), families)
	}
	ns.WaitService(t, "local-near", "list the entry node alone", listing(public(entry)))
	ns.WaitService(t, "local-far", "list the other node alone", listing(public(other)))

	// Cells run at once, whatever -parallel says: most of their time is waiting.
	var cells sync.WaitGroup
	for _, client := range matrixClients(s, entry, other) {
		for i, column := range columns {
			for _, addr := range inFamiliesOf(inFamiliesOf(client.to, client.seenAs), families) {
				address := lab.At(addr, int32(7100+i))
				cells.Go(func() {
					t.Run(fmt.Sprintf("%s/%s/%s", client.name, column.name, addr), func(t *testing.T) {
						if column.name == "local-far" && !client.inside {
							mustBeRefused(t, client.host, address)
						} else {
							mustSeeClient(t, client.host, address, column.backend, client.seenAs.Like(addr))
						}
						for _, check := range further {
							check(t, entry, client, netip.MustParseAddrPort(address))
						}
					})
				})
			}
		}
	}
	cells.Wait()
}

func mustSeeClient(t *testing.T, from *lab.Host, address, backend string, client netip.Addr) {
	for _, network := range []string{"tcp", "udp"} {
		lab.Eventually(t, backend+" to see the client over "+network, func() error {
			answer, err := from.Ask(network, address)
			return lab.Expect(answer.Server == backend && answer.Client == client, "the answer is %+v (%v), and the client %s", answer, err, client)
		})
	}
	if err := from.Download(address, 3<<20); err != nil {
		t.Error(err)
	}
	// As on any path, the first large datagram each way may be spent on finding its MTU.
	lab.Within(t, 40*time.Second, "a 4,000-byte datagram to come back", func() error { return from.Echo(address, 4000) })
}

func mustBeRefused(t *testing.T, from *lab.Host, address string) {
	t.Helper()
	for _, network := range []string{"tcp", "udp"} {
		lab.Eventually(t, address+" to refuse over "+network, func() error {
			answer, err := from.Ask(network, address)
			return lab.Expect(errors.Is(err, syscall.ECONNREFUSED), "the answer is %+v (%v)", answer, err)
		})
	}
}

func TestBackendsSeeTheClientsAddress(t *testing.T) {
	s := shared(t)
	clientAddressMatrix(t, s, s.Cloud, s.Agent, mustPredictCell)
}

// TestClientsThatANodeMasquerades has a container of Docker's kind on the agent call every node, for a backend on each.
func TestClientsThatANodeMasquerades(t *testing.T) {
	s := shared(t)
	guest := netns.New(t)
	netns.Veth(t, netns.End{NS: guest, Name: "eth0", Addrs: []string{"172.17.0.2/16", "fd00:17::2/64"}},
		netns.End{NS: s.Agent.Net(), Name: "veth-guest"})
	guest.Run(t, "ip route add default via 172.17.0.1; ip route add default via fd00:17::1")
	masquerade := func(change string) string {
		return fmt.Sprintf("iptables-nft %[1]s 172.17.0.0/16; ip6tables-nft %[1]s fd00:17::/64", "-t nat "+change+" POSTROUTING ! -o docker0 -j MASQUERADE -s")
	}
	s.Agent.Run(t, `ip link add docker0 up type bridge; ip link set veth-guest master docker0
		ip address add 172.17.0.1/16 dev docker0; ip address add fd00:17::1/64 dev docker0 nodad
		`+masquerade("-A"))
	defer s.Agent.Run(t, "ip link delete docker0; ip link delete veth-guest; "+masquerade("-D"))
	ns, client := s.Namespace(t), probe.Client{Dial: guest.DialContext}
	backends := map[string]*lab.Node{"beside": s.Agent, "far": s.Server, "on-host": s.Agent}
	ports, nodePorts := map[string]int32{"beside": 7110, "far": 7111, "on-host": 7112}, map[string]int32{}
	for name, node := range backends {
		ns.StartPod(t, name, node, func(pod *corev1.Pod) { pod.Spec.HostNetwork = name == "on-host" })
		nodePorts[name] = ns.Service(t, name, corev1.ServiceTypeLoadBalancer, ports[name]).Spec.Ports[0].NodePort
	}
	for _, entry := range s.Nodes {
		for name, node := range backends {
			for _, addr := range entry.Addrs()[:2] {
				lab.Reach(t, client, "tcp", lab.At(addr, nodePorts[name]))
				lab.Reach(t, client, "udp", lab.At(addr, ports[name]))
				seen := lab.Reach(t, client, "tcp", lab.At(addr, ports[name])).Client
				switch masked := s.Agent.Addrs().Like(addr); {
				case entry == s.Agent && seen != lab.ParseAddrs("172.17.0.2", "fd00:17::2").Like(addr), entry != s.Agent && node != s.Agent && seen != masked:
					t.Errorf("through %s, %s sees %s", addr, name, seen)
				case entry == s.Cloud && name == "beside":
					mustPredict(t, entry.Host, fmt.Sprintf("--in eth0 --from %s --to %s", masked, lab.At(addr, ports[name])), "", seen)
				}
			}
		}
	}
}
