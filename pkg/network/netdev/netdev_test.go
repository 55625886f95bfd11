package netdev

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/safchain/ethtool"

	"skerry/tests/lab/netns"
)

func TestKernelApplyTouchesOnlyItsOwn(t *testing.T) {
	netns.Isolated(t, func(t *testing.T, ns *netns.Namespace) {
		ns.Run(t, `ip link add eth0 up type veth peer name other; ip link set other up; ip address add 192.168.1.10/24 dev eth0
			ip route add 10.42.9.0/24 via 192.168.1.9 proto bird; ip route add 10.0.0.0/8 via 192.168.1.1; ip route add 10.42.0.7 dev eth0`)
		const dump = "ip route; ip rule; ip -brief link"
		before := ns.Run(t, dump)
		pods := []netip.Prefix{netip.MustParsePrefix("10.42.0.0/16")}
		empty := State{Cluster: pods, Local: []netip.Prefix{netip.MustParsePrefix("10.42.0.0/24")}}
		full := empty
		full.VPNMark, full.Routes = Mark{0x80000, 0xff0000}, []Route{
			{Dst: pods[0]}, {Dst: netip.MustParsePrefix("198.51.100.1/32"), Device: "eth0", Via: netip.MustParseAddr("192.168.1.11")},
		}
		full.Devices = []Device{{Name: "flannel.1", MTU: 1450, VXLAN: &VXLAN{VNI: 1, Port: 8472, Local: netip.IPv4Unspecified(), MAC: MAC{2, 1}, SoftChecksum: true}}}
		apply := func(state State) {
			if _, err := Apply(state); err != nil {
				t.Fatal(err)
			}
		}
		apply(full)
		apply(full)
		if rules := ns.Run(t, "ip rule"); strings.Count(rules, "to 10.42.0.0/16 fwmark 0x80000/0xff0000 unreachable") != 1 {
			t.Errorf("the rules are\n%s", rules)
		}
		tool, err := ethtool.NewEthtool()
		if err != nil {
			t.Fatal(err)
		}
		defer tool.Close()
		if features, err := tool.Features("flannel.1"); err != nil || features["tx-checksum-ip-generic"] {
			t.Errorf("checksum offload is still on (%v)", err)
		}
		if apply(empty); ns.Run(t, dump) != before {
			t.Errorf("the host went from\n%s\nto\n%s", before, ns.Run(t, dump))
		}
	})
}
