package overlay

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"skerry/pkg/config"
	"skerry/pkg/network/overlay/wireguard"
	"skerry/pkg/network/plan"
	"skerry/pkg/nodemeta"
	"skerry/tests/lab"
)

type advert struct {
	PublicKey string
	Indirect  []string
}

func (n *node) advert() (a advert) {
	_ = json.Unmarshal([]byte(n.object().Annotations[string(nodemeta.WireGuard)]), &a) // There is none at first.
	return a
}

// relays waits until exactly these nodes are not reached directly.
func (n *node) relays(names ...string) {
	n.rig.t.Helper()
	lab.Eventually(n.rig.t, fmt.Sprintf("%s to need a relay for %v", n.Name, names), func() error {
		return lab.Expect(slices.Equal(n.advert().Indirect, names), "it does for %v", n.advert().Indirect)
	})
}

// behind starts a node behind a NAT of its own. All such sites use one range.
func (r *rig) behind(name string, internet *lab.LAN, translation lab.Translation) (*node, *lab.Router) {
	lan := r.LAN(r.t, lan4)
	router := r.Router(r.t, name+"-router", lan, internet, translation)
	return r.join(r.Host(r.t, name, lan), config.Network{}), router
}

func TestKernelWireGuardJoinsEveryPairingOfNATs(t *testing.T) {
	r := newRig(t, config.BackendWireGuard, dualStack...)
	internet := r.LAN(t, "203.0.113.0/24")
	server := r.join(r.Host(t, "server", internet), config.Network{})
	public := r.join(r.Host(t, "public", internet), config.Network{})
	keeps1, router := r.behind("keeps1", internet, lab.PortPreservingNAT)
	keeps2, _ := r.behind("keeps2", internet, lab.PortPreservingNAT)
	random1, randomRouter := r.behind("random1", internet, lab.PortRandomisingNAT)
	random2, _ := r.behind("random2", internet, lab.PortRandomisingNAT)
	neighbour := r.join(r.Host(t, "random1b", random1.NICs[0].LAN), config.Network{})
	converged := func(what string) {
		r.connected(what)
		keeps1.relays("random1", "random1b", "random2")
		random1.relays("keeps1", "keeps2", "random2")
		public.relays()
	}
	converged("at first")
	withoutLoss(random1, random2, func() {
		random1.restartAndConverge()
		server.restartAndConverge()
	})

	router.ChangePublicAddress(t)
	randomRouter.ChangePublicAddress(t)
	converged("after public addresses changed")

	server.PowerOff(t)
	r.connected("through the other public node", public, keeps1, keeps2, random1, random2, neighbour)
	public.PowerOff(t)
	r.connected("through their NATs, with no relay left", keeps1, keeps2)
	r.connected("over their LAN, with no relay left", random1, neighbour)
}

func TestKernelWireGuardLeavesARelayWhenItCan(t *testing.T) {
	t.Parallel()
	for name, podRange := range map[string]netip.Prefix{"IPv4": pods4, "IPv6": pods6} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, config.BackendWireGuard, podRange)
			lan := r.LAN(t, lan6)
			server := r.join(r.Host(t, "server", lan), config.Network{})
			a, b := r.pairOn(lan)
			// A fault in one direction only must move both ends.
			a.Run(t, fmt.Sprintf("ip6tables-nft -I INPUT -p udp -s %s -j DROP", b.IP()))
			a.relays("b")
			r.connected("through the relay")
			a.Run(t, "ip6tables-nft -D INPUT -p udp -s "+b.IP().String()+" -j DROP")
			a.relays()
			server.PowerOff(t)
			r.connected("directly again", a, b)
		})
	}
}

func TestKernelWireGuardNeedsNoPings(t *testing.T) {
	r := newRig(t, config.BackendWireGuard, pods4)
	lan := r.LAN(t, lan4)
	server := r.join(r.Host(t, "server", lan), config.Network{})
	host := r.Host(t, "quiet", lan)
	host.Run(t, "echo 1 >/proc/sys/net/ipv4/icmp_echo_ignore_all")
	quiet := r.join(host, config.Network{})
	r.connected("at first")
	withoutLoss(server, quiet, func() { server.reports("True", "quiet") })
}

// One node finds the embedded device running. The other has the kernel's, where there is one.
func TestKernelWireGuardKindsMixAndKeysLast(t *testing.T) {
	r := newRig(t, config.BackendWireGuard, pods4)
	lan := r.LAN(t, lan4)
	a, host := r.join(r.Host(t, "a", lan), config.Network{}), r.Host(t, "b", lan)
	embedded := host.Start(t, r.program(), wireguard.CommandName, plan.WireGuardDevice)
	embedded.WaitFor(t, "ready")
	b := r.join(host, config.Network{})
	r.connected("at first")
	_, err := a.Exec("ip", "link", "add", "trial", "type", "wireguard")
	kind := map[bool]string{true: "wireguard ", false: "tun type"}[err == nil]
	a.shows("ip -d link show flannel-wg", kind, true)
	b.shows("ip -d link show flannel-wg", "tun type", true)
	t.Logf("the first node's device is of the kind %q", kind)

	key := b.advert().PublicKey
	embedded.Kill(t)
	r.connected("after the process was killed")
	b.Reboot(t)
	b.start()
	b.attachPod()
	r.connected("after a reboot")
	if after := b.advert().PublicKey; key == "" || after != key {
		t.Errorf("the key was %q and is %q", key, after)
	}
	if mode := b.Run(t, "stat -c %a /var/lib/overlay/wireguard.key"); mode != "600\n" {
		t.Errorf("the key's mode is %s", mode)
	}
}
