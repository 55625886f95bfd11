package overlay

import (
	"encoding/hex"
	"fmt"
	"net"
	"net/netip"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"skerry/tests/lab"
	"skerry/tests/lab/bounded"
	"skerry/tests/lab/netns"
)

var podMTUs = map[string]int{"vxlan": 1450, "host-gw": 1500, "wireguard-native": 1420}

// linkByHand joins two pods as a backend does, on hosts that have no rules and track no connections.
func linkByHand(b *testing.B, l *lab.Lab, lan *lab.LAN, backend string) link {
	hosts := []*lab.Host{l.Host(b, backend+"-0", lan), l.Host(b, backend+"-1", lan)}
	pods := []*netns.Namespace{netns.New(b), netns.New(b)}
	var keys [2]wgtypes.Key
	keys[0][1], keys[1][1] = 1, 2
	for i, host := range hosts {
		peer, mtu := hosts[1-i].IP(), podMTUs[backend]
		netns.Veth(b, netns.End{NS: pods[i], Name: "eth0", Addrs: []string{fmt.Sprintf("10.42.%d.2/24", i)}}, netns.End{NS: host.Net(), Name: "veth0"})
		pods[i].Run(b, fmt.Sprintf("ip link set eth0 mtu %d; ip route add default via 10.42.%d.1", mtu, i))
		host.Run(b, fmt.Sprintf(`echo 1 >/proc/sys/net/ipv4/ip_forward
			for setting in /proc/sys/net/bridge/bridge-nf-call-*; do [ ! -e "$setting" ] || echo 0 >"$setting"; done
			ip link add cni0 up type bridge; ip link set veth0 mtu %d master cni0; ip address add 10.42.%d.1/24 dev cni0`, mtu, i))
		switch backend {
		case "vxlan":
			host.Run(b, fmt.Sprintf(`ip link add vx up address 02:00:00:00:01:0%d type vxlan id 1 local %s dev eth0 dstport 8472 nolearning
				bridge fdb add 02:00:00:00:01:0%[3]d dev vx dst %[4]s
				ip neighbour add 10.42.%[3]d.0 lladdr 02:00:00:00:01:0%[3]d dev vx
				ip route add 10.42.%[3]d.0/24 via 10.42.%[3]d.0 dev vx onlink`, i, host.IP(), 1-i, peer))
		case "host-gw":
			host.Run(b, fmt.Sprintf("ip route add 10.42.%d.0/24 via %s", 1-i, peer))
		default:
			public := keys[1-i].PublicKey()
			startStockWireGuard(b, host, fmt.Sprintf("private_key=%s\nlisten_port=51820\npublic_key=%s\nendpoint=%s:51820\nallowed_ip=10.42.%d.0/24",
				hex.EncodeToString(keys[i][:]), hex.EncodeToString(public[:]), peer, 1-i))
			host.Run(b, fmt.Sprintf("ip link set wg0 up; ip route add 10.42.%d.0/24 dev wg0", 1-i))
		}
	}
	return link{from: pods[0], to: pods[1], addr: netip.MustParseAddr("10.42.1.2")}
}

func startStockWireGuard(b *testing.B, host *lab.Host, settings string) {
	program := filepath.Join(b.TempDir(), "wireguard-go")
	build := exec.Command("go", "build", "-o", program, "golang.zx2c4.com/wireguard")
	if out, err := bounded.Output(build); err != nil {
		b.Fatalf("building wireguard-go: %v\n%s", err, out)
	}
	host.Start(b, program, "-f", "wg0")
	lab.Eventually(b, "wireguard-go to take its settings", func() error {
		conn, err := net.Dial("unix", fmt.Sprintf("/proc/%d/root/run/wireguard/wg0.sock", host.InitPID()))
		if err != nil {
			return err
		}
		defer func() { _ = conn.Close() }()
		_, _ = fmt.Fprint(bounded.Conn(conn), "set=1\n"+settings+"\n\n")
		answer := make([]byte, 64)
		n, err := conn.Read(answer)
		return lab.Expect(strings.HasPrefix(string(answer[:n]), "errno=0"), "it answers %q (%v)", answer[:n], err)
	})
}
