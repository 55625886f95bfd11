package overlay

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/config"
	"skerry/tests/lab"
)

var backends = []config.Backend{config.BackendVXLAN, config.BackendHostGW, config.BackendWireGuard}

const lan4, lan6 = "192.168.1.0/24", "fd00:1::/64"

func forEachBackend(t *testing.T, test func(*testing.T, config.Backend)) {
	t.Parallel()
	for _, backend := range backends {
		t.Run(string(backend), func(t *testing.T) { test(t, backend) })
	}
}

func (r *rig) pairOn(lan *lab.LAN) (a, b *node) {
	a, b = r.join(r.Host(r.t, "a", lan), config.Network{}), r.join(r.Host(r.t, "b", lan), config.Network{})
	r.connected("at first")
	return a, b
}

func TestKernelPodFamiliesDoNotDependOnTheUnderlay(t *testing.T) {
	forEachBackend(t, func(t *testing.T, backend config.Backend) {
		for name, c := range map[string]struct {
			pods []netip.Prefix
			lan  []string
		}{
			"4over4": {[]netip.Prefix{pods4}, []string{lan4}}, "6over6": {[]netip.Prefix{pods6}, []string{lan6}},
			"bothOver4": {[]netip.Prefix{pods6, pods4}, []string{lan4}}, "bothOver6": {dualStack, []string{lan6}},
		} {
			t.Run(name, func(t *testing.T) {
				r := newRig(t, backend, c.pods...)
				a, b := r.pairOn(r.LAN(t, c.lan...))
				withoutLoss(a, b, b.restartAndConverge)
			})
		}
	})
}

func TestKernelVXLANChoosesAFamilyForEachPeer(t *testing.T) {
	r := newRig(t, config.BackendVXLAN, dualStack...)
	lan := r.LAN(t, lan4, lan6)
	both := r.join(r.Host(t, "both", lan), config.Network{})
	four, six := r.Host(t, "four", lan), r.Host(t, "six", lan)
	only4 := r.join(four, config.Network{NodeIPs: four.Addrs()[:1]})
	only6 := r.join(six, config.Network{NodeIPs: six.Addrs()[1:]})
	r.connected("over IPv4", both, only4)
	r.connected("over IPv6", both, only6)
	only4.reports(corev1.ConditionTrue, "six", "family")
}

func TestKernelRepairsItself(t *testing.T) {
	forEachBackend(t, func(t *testing.T, backend config.Backend) {
		r := newRig(t, backend, dualStack...)
		a, b := r.pairOn(r.LAN(t, lan4, lan6))
		a.Run(t, "ip route delete 10.42.1.0/24; ip route delete fd00:42:0:1::/64")
		r.connected("after routes were deleted")
		if backend == config.BackendVXLAN {
			a.Run(t, "ip neighbour flush dev flannel.1 nud permanent")
			r.connected("after neighbours were deleted")
		}
		a.Run(t, "ip link delete flannel.1 || ip link delete flannel-wg || true")
		r.connected("after the device was deleted")
		a.NICs[0].Delete(t)
		a.NICs[0].Create(t)
		r.connected("after the parent was made again")
		b.NICs[0].Renumber(t)
		a.NICs[0].ForgetNeighbours(t)
		r.connected("after an address changed")
		withoutLoss(a, b, func() {
			a.Run(t, "ip address add 192.168.1.200/24 dev eth0; ip address add 172.20.0.1/24 dev eth0")
			a.restartAndConverge()
		})
	})
}

func TestKernelForgetsANodeThatLeftWhileItWasDown(t *testing.T) {
	forEachBackend(t, func(t *testing.T, backend config.Backend) {
		r := newRig(t, backend, dualStack...)
		a, b := r.pairOn(r.LAN(t, lan4, lan6))
		a.process.Stop(t)
		b.process.Stop(t)
		if err := os.Remove(filepath.Join(r.api, "b.json")); err != nil {
			t.Fatal(err)
		}
		a.start()
		const everything = "ip route; ip -6 route; ip neighbour show nud permanent; bridge fdb"
		for _, trace := range []string{"10.42.1.0", "fd00:42:0:1::", "dst " + b.IP().String()} {
			a.shows(everything, trace, false)
		}
	})
}

func TestKernelChangingTheBackendLeavesNothingOfTheOld(t *testing.T) {
	r := newRig(t, config.BackendVXLAN, dualStack...)
	a, b := r.pairOn(r.LAN(t, lan4, lan6))
	const everything = "ip link; ip route; ip -6 route; ps ax"
	traces := map[config.Backend]string{
		config.BackendVXLAN: "flannel.1", config.BackendHostGW: "via " + b.IP().String(), config.BackendWireGuard: "flannel-wg",
	}
	for _, next := range []config.Backend{config.BackendHostGW, config.BackendWireGuard, config.BackendVXLAN, config.BackendHostGW, config.BackendNone} {
		old := r.cluster.Backend
		r.cluster.Backend = next
		a.restart()
		b.restart()
		a.shows(everything, traces[old], false)
		if next != config.BackendNone {
			r.connected("by " + string(next))
		}
	}
	a.shows("ip route; ip -6 route", "unreachable", false)

	// From now on the names and the routes are another CNI's.
	a.Run(t, "ip link add flannel.1 type vxlan id 1 dstport 8472; ip route add 10.42.7.0/24 via 192.168.1.7")
	a.restartAndConverge()
	a.Run(t, "ip link show flannel.1; ip route delete 10.42.7.0/24")
}

func TestKernelExternalAddressesNeedNoHairpin(t *testing.T) {
	r := newRig(t, config.BackendVXLAN, dualStack...)
	r.cluster.FlannelExternalIP = true
	internet := r.LAN(t, "203.0.113.0/24")
	// Both sites use one range, so that a peer's inside address is also some neighbour's.
	for _, site := range []string{"home", "cloud"} {
		lan := r.LAN(t, lan4)
		router := r.Router(t, site, lan, internet, lab.PortPreservingNAT)
		for i := range 2 {
			host := r.Host(t, fmt.Sprint(site, i), lan)
			r.join(host, config.Network{ExternalIPs: router.OneToOne(t, host)})
		}
	}
	// This one holds its external address itself.
	public := r.Host(t, "public", internet, r.LAN(t, "10.0.0.0/24"))
	r.join(public, config.Network{NodeIPs: public.NICs[1].Addrs, ExternalIPs: public.Addrs()})
	r.connected("across sites")
	a, b := r.nodes[0], r.nodes[1]
	withoutLoss(a, b, b.restartAndConverge)

	r.cluster.FlannelExternalIP = false
	a.restart()
	a.shows("bridge fdb show dev flannel.1", "203.0.113.", false)
	lab.Eventually(t, "the annotations to go", func() error {
		return lab.Expect(len(a.object().Annotations) == 0, "they are %v", a.object().Annotations)
	})
}

func TestKernelTCPCrossesANarrowHopThatDropsICMP(t *testing.T) {
	t.Parallel()
	for _, backend := range []config.Backend{config.BackendVXLAN, config.BackendWireGuard} {
		for name, lans := range map[string][2]string{"IPv4": {lan4, "192.168.2.0/24"}, "IPv6": {lan6, "fd00:2::/64"}} {
			t.Run(string(backend)+"/"+name, func(t *testing.T) {
				r := newRig(t, backend, dualStack...)
				near, far := r.LAN(t, lans[0]), r.LAN(t, lans[1])
				hostA, hostB := r.Host(t, "a", near), r.Host(t, "b", far)
				r.Router(t, "router", far, near, lab.NoNAT).Narrow(t, 1300)
				a, b := r.join(hostA, config.Network{}), r.join(hostB, config.Network{})
				r.connected("across the hop")
				a.shows("ip route show 10.42.1.0/24", "mtu 12", true)
				withoutLoss(a, b, a.restartAndConverge)
				a.Run(t, "ip route show 10.42.1.0/24 | grep 'mtu 12'")
			})
		}
	}
}

func TestKernelNamesAPeerThatDoesNotAnswer(t *testing.T) {
	forEachBackend(t, func(t *testing.T, backend config.Backend) {
		r := newRig(t, backend, pods4)
		a, b := r.pairOn(r.LAN(t, lan4))
		b.NICs[0].Unplug(t)
		where := map[config.Backend]string{config.BackendVXLAN: ":8472", config.BackendWireGuard: ":51820", config.BackendHostGW: " on eth0"}
		a.reports(corev1.ConditionTrue, "b (", b.IP().String()+where[backend])
		b.NICs[0].Plug(t)
		a.reports(corev1.ConditionFalse)
	})
}

func TestKernelHonoursFlannelConf(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ backend, command, shows string }{
		"vxlan":     {`"Type":"vxlan","VNI":7,"Port":4789,"MTU":1400`, "ip -d link show flannel.7 | grep -A2 'mtu 1350'", "dstport 4789"},
		"direct":    {`"Type":"vxlan","DirectRouting":true`, "ip route show 10.42.1.0/24", "dev eth0"},
		"wireguard": {`"Type":"wireguard","ListenPort":4500,"PSK":"` + strings.Repeat("B", 42) + `A="`, "ss -uln", ":4500"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, config.BackendVXLAN, dualStack...)
			lan := r.LAN(t, lan4)
			for _, name := range []string{"a", "b"} {
				host := r.Host(t, name, lan)
				host.WriteFile(t, "/etc/net-conf.json", `{"Network":"10.42.0.0/16","Backend":{`+c.backend+`}}`)
				r.join(host, config.Network{FlannelConf: "/etc/net-conf.json"})
			}
			r.connected("as the file says")
			r.nodes[0].shows(c.command, c.shows, true)
		})
	}
}
