package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/safchain/ethtool"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/tests/lab"
)

const (
	repairLimit = 10 * time.Second
	// networkState shows every trace that a backend leaves.
	networkState = "ip -d link; ip route; ip -6 route; bridge fdb; ps ax"
)

// The backends take turns in one cluster, whose pods live through all of it.
func TestEachBackendRepairsItselfAndLeavesNoTrace(t *testing.T) {
	s := newSite(t, homeIPv4, homeIPv6)
	s.Cluster = lab.StartServer(t, s.Lab.Host(t, "server", s.Home), lab.Options{Config: dualStack})
	s.Agent = s.Join(t, s.Lab.Host(t, "agent", s.Home), lab.Options{})
	m := startMesh(t, s.Cluster)

	oldTraces := ""
	for _, c := range []struct{ backend, device, traces string }{
		{"vxlan", "flannel.1", `flannel\.1`},
		{"wireguard-native", "flannel-wg", "flannel-wg"},
		{"host-gw", "", `10\.42\.\d+\.0/24 via|fd00:42:.* via`},
	} {
		passed := t.Run(c.backend, func(t *testing.T) {
			if oldTraces != "" {
				reconfigure(t, s.Cluster, dualStack+"flannel-backend: "+c.backend)
			}
			for _, node := range s.Nodes {
				mustShow(t, node.Host, networkState, c.traces, true)
				if oldTraces != "" {
					mustShow(t, node.Host, networkState, oldTraces, false)
				}
			}
			m.mustTalk(t, "at first")
			mustLoseNothing(t, m.pods[0], m.pods[1], func() { s.Agent.Restart(t) })
			clientAddressMatrix(t, s, s.Server, s.Agent)
			mustRepairItself(t, m, s.Agent, c.device)
			if c.backend == "host-gw" {
				mustNameANodeOffTheLink(t, s)
			}
		})
		if oldTraces = c.traces; !passed {
			return
		}
	}
	t.Run("none", func(t *testing.T) {
		reconfigure(t, s.Cluster, dualStack+"flannel-backend: none")
		for _, node := range s.Nodes {
			mustShow(t, node.Host, networkState, oldTraces+"|flannel|cni0|unreachable", false)
		}
		mustTakeAnotherCNI(t, s)
	})
}

func mustRepairItself(t *testing.T, m podMesh, agent *lab.Node, device string) {
	t.Helper()
	for _, node := range m.cluster.Nodes {
		for _, podRange := range m.cluster.PodRanges(t, node) {
			agent.Run(t, "ip route delete "+podRange.String())
		}
		m.mustTalkWithin(t, repairLimit, "after the routes to the pods of "+node.Name+" were deleted")
	}
	if device != "" {
		agent.Run(t, "ip link delete "+device)
		m.mustTalkWithin(t, repairLimit, "after the device was deleted")
	}
	agent.NICs[0].Delete(t)
	agent.NICs[0].Create(t)
	m.mustTalkWithin(t, repairLimit, "after the parent was made again")
	agent.NICs[0].Renumber(t)
	m.cluster.Server.NICs[0].ForgetNeighbours(t)
	m.mustTalkWithin(t, repairLimit, "after the address changed")
	mustHaveItsOwnAddresses(t, &site{Cluster: m.cluster}, ringMember{Node: agent})

	// The repair of a route that carries no test traffic shows that the new address has been seen.
	const devices = "ip -d -o link | grep -E 'flannel|cni0:' | cut -c1-60; bridge fdb | grep flannel || true"
	before := agent.Run(t, devices)
	mustLoseNothing(t, m.pods[0], m.pods[1], func() {
		agent.Run(t, "ip address add 192.168.1.5/24 dev eth0; ip route delete unreachable 10.42.0.0/16")
		mustShow(t, agent.Host, "ip route", "unreachable 10.42.0.0/16", true)
	})
	if after := agent.Run(t, devices); after != before {
		t.Errorf("an unrelated address changed\n%s\nto\n%s", before, after)
	}
	mustHaveItsOwnAddresses(t, &site{Cluster: m.cluster}, ringMember{Node: agent})
	agent.Run(t, "ip address delete 192.168.1.5/24 dev eth0")
}

func mustNameANodeOffTheLink(t *testing.T, s *site) {
	far := s.Lab.LAN(t, "192.168.2.0/24")
	s.Lab.Router(t, "far-router", far, s.Home, lab.NoNAT)
	node := s.Join(t, s.Lab.Host(t, "far", far), lab.Options{})
	s.Server.Skerry.WaitFor(t, "flannel-backend is host-gw, but node far (192.168.2.10) is not on the link of eth0; set flannel-backend to vxlan")
	node.Skerry.WaitFor(t, "flannel-backend is host-gw, but node server")
}

func bridgeConflist(bridge, subnet string) string {
	return fmt.Sprintf(`{"name":"own","cniVersion":"1.0.0","plugins":[
		{"type":"bridge","bridge":%q,"isDefaultGateway":true,"mtu":1333,"ipam":{"type":"host-local","subnet":%q}}]}`, bridge, subnet)
}

// mustTakeAnotherCNI configures one as its DaemonSet would, in the usual directory.
func mustTakeAnotherCNI(t *testing.T, s *site) {
	s.Agent.WriteFile(t, "/etc/cni/net.d/10-own.conflist", bridgeConflist("own0", "10.42.200.0/24"))
	pod := s.Namespace(t).Pod(t, "own", s.Agent)
	mustMention(t, pod.Addrs.String(), `^10\.42\.200\.`)
	lab.Reach(t, s.Agent, "tcp", pod.Addrs.At(lab.Port))
}

// The nodes have their default routes on one LAN, and are told to use another.
func TestOverlayKeysAndAStartWithNoServer(t *testing.T) {
	onlyInTheLongRun(t)
	t.Parallel()
	l := lab.New(t)
	backplane, uplink := l.LAN(t, "172.20.0.0/24"), l.LAN(t, homeIPv4)
	const netConf = "/etc/skerry/net-conf.json"
	hosts := map[string]*lab.Host{}
	for _, name := range []string{"server", "agent", "custom"} {
		hosts[name] = l.Host(t, name, uplink, backplane)
		hosts[name].WriteFile(t, netConf, `{"Network":"10.42.0.0/16","Backend":{"Type":"vxlan","VNI":7,"Port":4789}}`)
	}
	own := func(name string) string { return hosts[name].NICs[1].Addrs.String() }
	common := "flannel-conf: " + netConf + "\nflannel-mtu: 1400\n"
	c := lab.StartServer(t, hosts["server"], lab.Options{Config: common + "node-ip: " + own("server")})
	c.URL = "https://" + own("server") + ":6443"
	c.WaitReady(t)
	hosts["custom"].WriteFile(t, "/etc/skerry/own.conflist", bridgeConflist("cni0", "10.42.200.0/24"))
	custom := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "custom"}, Spec: corev1.NodeSpec{PodCIDR: "10.42.200.0/24"}}
	if _, err := c.CoreV1().Nodes().Create(t.Context(), custom, metav1.CreateOptions{}); err != nil {
		t.Fatal(err)
	}
	c.WaitReady(t, c.Join(t, hosts["custom"], lab.Options{Config: common + "flannel-iface: eth1\nflannel-cni-conf: /etc/skerry/own.conflist"}))
	agent := c.Join(t, hosts["agent"], lab.Options{Config: common + "flannel-iface: eth1"})
	m := startMesh(t, c)
	for _, host := range hosts {
		host.NICs[0].Unplug(t)
	}
	m.mustTalk(t, "with only the backplane")
	for i, pod := range m.pods {
		mustShow(t, pod.node.Host, "ip -d link show flannel.7", "(?s)mtu 1400.*local "+own(pod.node.Name)+" .*dstport 4789", true)
		mustMention(t, pod.Net.Run(t, "ip link show eth0"), []string{"mtu 1400", "mtu 1333", "mtu 1400"}[i])
	}

	t.Run("reboot with the server down and no default route", func(t *testing.T) {
		static := lab.ProbePod("static", nil)
		static.APIVersion, static.Kind = "v1", "Pod"
		manifest, err := json.Marshal(static)
		if err != nil {
			t.Fatal(err)
		}
		agent.WriteFile(t, lab.DataDir+"/agent/pod-manifests/static.json", string(manifest))
		agent.Enter(t, "static-agent")
		c.Server.Skerry.Stop(t)
		agent.Reboot(t)
		agent.Run(t, "ip route delete default")
		agent.Up(t)
		inside, peer := agent.Enter(t, "static-agent"), m.pods[1]
		answer := lab.Reach(t, inside, "tcp", peer.addrs.At(lab.Port))
		lab.Reach(t, peer, "tcp", lab.At(answer.Client, lab.Port))

		c.Server.Up(t)
		c.WaitAPI(t)
		c.WaitReady(t)
		back := enterPod(t, agent, c.Namespace(t).Pod(t, "after", agent))
		podMesh{cluster: c, pods: []meshPod{m.pods[0], back}}.mustTalk(t, "once the server is back")
		podMesh{cluster: c, pods: []meshPod{back}}.mustReachTheAPI(t)
	})
}

// Both sites use one private range, neither router hairpins, and the cloud's drops large packets.
func TestExternalAddressesJoinSitesAcrossANarrowHop(t *testing.T) {
	onlyInTheLongRun(t)
	t.Parallel()
	l := lab.New(t)
	internet, home, away := l.LAN(t, "203.0.113.0/24"), l.LAN(t, homeIPv4), l.LAN(t, homeIPv4)
	homeRouter := l.Router(t, "home-router", home, internet, lab.PortPreservingNAT)
	awayRouter := l.Router(t, "away-router", away, internet, lab.PortPreservingNAT)
	awayRouter.Narrow(t, 1300)
	server, agent, cloud := l.Host(t, "server", home), l.Host(t, "agent", home), l.Host(t, "cloud", away)
	cloud.NICs[0].Renumber(t) // to the agent's address
	serverPublic, cloudPublic := homeRouter.OneToOne(t, server), awayRouter.OneToOne(t, cloud)

	base := dualStack + "flannel-backend: vxlan\nnode-external-ip: " + serverPublic.String() + "\n"
	c := lab.StartServer(t, server, lab.Options{Config: base + "flannel-external-ip: true"})
	c.Join(t, agent, lab.Options{Config: "node-external-ip: " + homeRouter.OneToOne(t, agent).String()})
	c.URL = "https://" + serverPublic.At(6443)
	c.Join(t, cloud, lab.Options{Config: "node-external-ip: " + cloudPublic.String()})
	m := startMesh(t, c)
	m.mustTalk(t, "across sites")
	m.mustReachTheAPI(t)
	mustReportPeers(t, c, c.Server, corev1.ConditionFalse, "")
	mustBalanceTo(t, c, c.Nodes[2], l.Host(t, "client", internet), serverPublic)
	mustMention(t, server.Run(t, "bridge fdb show dev flannel.1"), "dst "+agent.IP().String(), "dst "+cloudPublic.String())

	reconfigure(t, c, base)
	for _, node := range c.Nodes {
		mustShow(t, node.Host, "bridge fdb show dev flannel.1", `203\.0\.113\.`, false)
		c.WaitNode(t, node.Name, "lose the option's annotations", func(n *corev1.Node) error {
			return lab.Expect(n.Annotations["skerry.io/lan-peers"]+n.Annotations["skerry.io/mac"] == "", "it has %v", n.Annotations)
		})
	}
	podMesh{cluster: c, pods: m.pods[:2]}.mustTalk(t, "on their LAN")
	mustReportPeers(t, c, c.Server, corev1.ConditionTrue, `cloud \(UDP `+cloud.IP().String()+`:8472\).*flannel-external-ip`)
}

// The agent's kernel says that it is Linux 2.6, whose offload is known to fail.
func TestOnlyAFaultyNodeTurnsChecksumOffloadOff(t *testing.T) {
	onlyInTheLongRun(t)
	t.Parallel()
	l := lab.New(t)
	home := l.LAN(t, homeIPv4)
	c := lab.StartServer(t, l.Host(t, "server", home), lab.Options{})
	host := l.Host(t, "old", home)
	// containerd refuses these two on such a kernel.
	host.WriteFile(t, containerdEtc+"/config.toml.d/old.toml",
		"[plugins.\"io.containerd.cri.v1.runtime\"]\nenable_unprivileged_ports = false\nenable_unprivileged_icmp = false\n")
	old := c.Join(t, host, lab.Options{Wrapper: []string{"setarch", "--uname-2.6"}})
	startMesh(t, c).mustTalk(t, "with offload off at one end")
	mustBalanceTo(t, c, old, l.Host(t, "client", home), c.Server.Addrs())
	for _, node := range c.Nodes {
		for _, device := range []string{"flannel.1", "skerry-lb"} {
			if on, err := offloadsChecksums(node.Host, device); err != nil || on == (node == old) {
				t.Errorf("%s of %s offloads checksums: %t (%v)", device, node.Name, on, err)
			}
		}
	}
}

func offloadsChecksums(host *lab.Host, device string) (on bool, err error) {
	err = host.Net().Do(func() error {
		tool, err := ethtool.NewEthtool()
		if err != nil {
			return err
		}
		defer tool.Close()
		features, err := tool.Features(device)
		on = features["tx-checksum-ip-generic"]
		return err
	})
	return on, err
}

func TestBadOverlaySettingsAreRefused(t *testing.T) {
	const key = "tskey-auth-s3cret"
	l := lab.New(t)
	host := l.Host(t, "server", l.LAN(t, homeIPv4))
	host.Run(t, "rm -f /usr/*bin/tailscale /usr/local/*bin/tailscale") // from the host's own view of /usr
	host.WriteFile(t, "/etc/skerry/vpn", "name=tailscale,key="+key)
	host.WriteFile(t, "/etc/skerry/net-conf.json", `{"Backend":{"Type":"udp"}}`)
	for _, c := range []struct{ cause, remedy, flags string }{
		{"flannel-backend", "vxlan", "--flannel-backend=carrier-pigeon"},
		{"flannel-backend", "wireguard-native", "--flannel-backend=ipsec"},
		{"flannel-backend host-gw", "vxlan", "--flannel-backend=host-gw --flannel-external-ip"},
		{"flannel-conf.*udp", "correct the file", "--flannel-conf=/etc/skerry/net-conf.json"},
		{"vpn-auth", "joinKey", "--vpn-auth=name=tailscale,key=" + key},
		{"vpn-auth-file", "joinKey", "--vpn-auth-file=/etc/skerry/vpn"},
		{"vpn-auth.*tailscale command", "install Tailscale", "--vpn-auth=name=tailscale,joinKey=" + key},
	} {
		mustRefuse(t, host, c.cause, c.remedy, append([]string{"skerry", "server"}, strings.Fields(c.flags)...)...)
	}
	mustShow(t, host, "cat /var/log/skerry-*.log", key, false)
}
