package e2e

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skerry/tests/lab"
)

const (
	homeIPv4  = "192.168.1.0/24"
	homeIPv6  = "fd00:1::/64"
	ipv6First = "cluster-cidr: fd00:42::/56,10.42.0.0/16\nservice-cidr: fd00:43::/112,10.43.0.0/16\n"
)

// familyLayout is a server and an agent on one LAN.
type familyLayout struct {
	name   string
	home   []string
	config string
	// agentKeeps is the one range of home in which the agent has an address, if it is not all.
	agentKeeps string
	// podRanges are the first node's, and routedIPv6 says that they are not masqueraded.
	podRanges  string
	routedIPv6 bool
	// usual are the backends that run without -matrix. The other tests' clusters cover more.
	usual []string
}

var familyLayouts = []familyLayout{
	{name: "IPv4", home: []string{homeIPv4}, podRanges: "10.42.0.0/24"},
	{name: "IPv6", home: []string{homeIPv6}, podRanges: "fd00:42::/64", usual: []string{"wireguard-native"}},
	{name: "IPv4 first", home: []string{homeIPv4, homeIPv6}, config: dualStack, podRanges: "10.42.0.0/24 fd00:42::/64"},
	{
		name: "IPv6 first, routed", home: []string{homeIPv4, homeIPv6}, config: ipv6First + "flannel-ipv6-masq: false\n",
		podRanges: "fd00:42::/64 10.42.0.0/24", routedIPv6: true,
	},
	{
		name: "IPv6 first, IPv4 agent", home: []string{homeIPv4, homeIPv6}, agentKeeps: homeIPv4,
		config:    "cluster-cidr: 2001:db8:42::/64,10.42.0.0/24\nservice-cidr: fd00:43::/112,10.43.0.0/16\nflannel-ipv6-masq: true\n",
		podRanges: "2001:db8:42::/72 10.42.0.0/26", usual: []string{"vxlan"},
	},
	{
		name: "IPv4 first, IPv6 agent", home: []string{homeIPv4, homeIPv6}, agentKeeps: homeIPv6, config: dualStack,
		podRanges: "10.42.0.0/24 fd00:42::/64", usual: []string{"host-gw"},
	},
}

func TestIPFamilies(t *testing.T) {
	t.Parallel()
	for _, layout := range familyLayouts {
		backends := layout.usual
		if *wholeMatrix {
			backends = []string{"vxlan", "host-gw", "wireguard-native"}
		}
		for _, backend := range backends {
			t.Run(layout.name+"/"+backend, func(t *testing.T) {
				t.Parallel()
				layout.test(t, backend)
			})
		}
	}
}

func (layout familyLayout) test(t *testing.T, backend string) {
	s := newSite(t, layout.home...)
	server, agent := s.Lab.Host(t, "server", s.Home), s.Lab.Host(t, "agent", s.Home)
	if layout.agentKeeps != "" {
		keepOneFamily(t, agent, netip.MustParsePrefix(layout.agentKeeps).Addr())
	}
	autoconfigured := agent.Addrs().V6().IsValid()
	if autoconfigured {
		autoconfigure(t, s.Router, agent)
	}
	s.Cluster = lab.StartServer(t, server, lab.Options{Config: layout.config + "flannel-backend: " + backend})
	s.URL = "https://" + lab.At(server.Addrs().Like(agent.IP()), 6443)
	s.WaitNode(t, "server", "have its pod ranges", func(node *corev1.Node) error {
		return lab.Expect(strings.Join(node.Spec.PodCIDRs, " ") == layout.podRanges, "they are %v", node.Spec.PodCIDRs)
	})
	s.Join(t, agent, lab.Options{})
	r := startRing(t, s)

	r.mustServeTheLAN(t)
	r.mustServeItself(t)
	for i, m := range r.members {
		node := mustHaveItsOwnAddresses(t, s, m)
		if len(m.pod.Addrs) != len(node.Spec.PodCIDRs) {
			t.Errorf("%s has %v, in %v", m.pod.Name, m.pod.Addrs, node.Spec.PodCIDRs)
		}
		peer := r.next(i).pod
		mustAnswer(t, "pod to pod", m.pod, peer.Addrs, lab.Port, peer.Name, m.pod.Addrs)
		mustMention(t, s.Kubectl(t, "logs", "-n", r.namespace, m.pod.Name), m.pod.Name+" is serving")
		layout.mustReachTheOutside(t, s, m)
	}
	if autoconfigured {
		mustMention(t, agent.Run(t, "ip -6 route show default"), "proto ra")
	}
}

func mustHaveItsOwnAddresses(t *testing.T, s *site, m ringMember) *corev1.Node {
	t.Helper()
	return s.WaitNode(t, m.Name, "have the addresses of its link", func(node *corev1.Node) error {
		var got lab.Addrs
		for _, address := range node.Status.Addresses {
			if address.Type == corev1.NodeInternalIP {
				got = append(got, netip.MustParseAddr(address.Address))
			}
		}
		want := slices.Clone(m.Addrs())
		if strings.Contains(node.Spec.PodCIDR, ":") {
			slices.Reverse(want)
		}
		return lab.Expect(slices.Equal(got, want), "they are %v, want %v", got, want)
	})
}

func (layout familyLayout) mustReachTheOutside(t *testing.T, s *site, m ringMember) {
	t.Helper()
	neighbour := s.Lab.Host(t, "beside-"+m.Name, s.Home)
	neighbour.Serve(t, ":80")
	seenAs := slices.Clone(m.Addrs())
	if layout.routedIPv6 {
		neighbour.Run(t, fmt.Sprintf("ip route add %s via %s", m.pod.Addrs.V6(), m.Addrs().V6()))
		seenAs = lab.Addrs{m.Addrs().V4(), m.pod.Addrs.V6()}
	} else {
		mustAnswer(t, "pod to the internet", m.pod, inFamiliesOf(s.Outside.Addrs(), m.Addrs()), 80, "outside", nil)
	}
	mustAnswer(t, "pod to the LAN", m.pod, inFamiliesOf(neighbour.Addrs(), m.Addrs()), 80, neighbour.Name, seenAs)
	mustResolve(t, m.pod, "outside.test", s.Outside.Addrs())
}

// keepOneFamily leaves a dual-stack host only its address of like's family.
func keepOneFamily(t *testing.T, host *lab.Host, like netip.Addr) {
	other := map[bool]string{true: "-6", false: "-4"}[like.Is4()]
	host.Run(t, fmt.Sprintf("ip %s route del default; ip %[1]s address flush dev eth0 scope global", other))
	nic := host.NICs[0]
	nic.Addrs = lab.Addrs{nic.Addrs.Like(like)}
}

// autoconfigure gives a host an advertised default route, and IPv6 addresses that a node must not
// choose though they sort first.
func autoconfigure(t *testing.T, router *lab.Router, host *lab.Host) {
	host.Run(t, `ip -6 route del default
		ip address add fd00:1::2/64 dev eth0 preferred_lft 0
		sysctl -qw net.ipv6.conf.eth0.accept_dad=1 net.ipv6.conf.eth0.dad_transmits=1000
		ip address add fd00:1::3/64 dev eth0`)
	lab.Eventually(t, "an advertised route", func() error {
		err := lab.AdvertiseRouter(router.Net(), "eth1", time.Hour)
		return lab.Expect(strings.Contains(host.Run(t, "ip -6 route show default"), "proto ra"), "there is none: %v", err)
	})
}

func TestChangedRangesAreRefusedAndAGrownOneWorks(t *testing.T) {
	t.Parallel()
	s := newSite(t, homeIPv4, homeIPv6)
	s.Cluster = lab.StartServer(t, s.Lab.Host(t, "server", s.Home), lab.Options{Config: "cluster-cidr: 10.42.0.0/17"})
	r := startRing(t, s)
	s.Server.Skerry.Stop(t)
	const network = "ip -brief address; ip route; nft --stateless list ruleset 2>/dev/null | grep -v expires"
	before := s.Server.Run(t, network)
	for config, remedy := range map[string]string{
		"cluster-cidr: 10.52.0.0/17":                             "cluster-cidr: 10.42.0.0/17",
		"cluster-cidr: 10.42.0.0/17\nservice-cidr: 10.53.0.0/16": "service-cidr: 10.43.0.0/16",
		dualStack: "cluster-cidr: 10.42.0.0/17",
	} {
		s.Server.Options.Config = config
		s.Server.Up(t)
		if status := s.Server.Skerry.Wait(t); status != 1 {
			t.Errorf("with %q the exit status is %d", config, status)
		}
		mustMention(t, s.Server.Skerry.Output(), "set "+remedy)
		if after := s.Server.Run(t, network); after != before {
			t.Errorf("with %q the network went from\n%s\nto\n%s", config, before, after)
		}
	}
	s.Server.Options.Config = "cluster-cidr: 10.42.0.0/16"
	s.Server.Restart(t)
	r.mustServeTheLAN(t)
	r.mustServeItself(t)
	mustMention(t, s.Server.Run(t, "nft list table inet skerry"), "10.42.0.0/16")
}
