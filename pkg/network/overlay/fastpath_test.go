package overlay

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/safchain/ethtool"

	"skerry/pkg/config"
	"skerry/tests/lab"
	"skerry/tests/lab/bounded"
)

const echoPort, trips = 7, 400

// converse connects this node's pod to an echo server in the other's.
func (n *node) converse(other *node, addr netip.Addr) net.Conn {
	t := n.rig.t
	listener := other.pod.Net().Listen(t, "tcp", fmt.Sprintf(":%d", echoPort))
	defer func() { _ = listener.Close() }()
	near, err := n.pod.Net().DialContext(t.Context(), "tcp", lab.At(addr, echoPort))
	if err != nil {
		t.Fatal(err)
	}
	far := bounded.Accept(t, listener)
	go func() {
		_, _ = io.Copy(far, far) // It ends with the test.
		_ = far.Close()
	}()
	t.Cleanup(func() { _ = near.Close() })
	return near
}

func exchange(conn net.Conn, size int, timeout time.Duration) error {
	_ = conn.SetDeadline(time.Now().Add(timeout))
	go func() { _, _ = conn.Write(make([]byte, size)) }() // The read fails too.
	_, err := io.CopyN(io.Discard, conn, int64(size))
	return err
}

// filtered makes round trips, and returns how many of their packets this node's firewall saw.
func (n *node) filtered(conn net.Conn) int {
	t := n.rig.t
	n.Run(t, `nft 'add table inet watch; delete table inet watch; add table inet watch
		add chain inet watch forward { type filter hook forward priority 0; }; add rule inet watch forward meta l4proto tcp counter'`)
	for range trips {
		if err := exchange(conn, 1, 20*time.Second); err != nil {
			t.Fatal(err)
		}
	}
	return n.count(`nft list table inet watch | sed -n 's/.* packets \([0-9]*\) .*/\1/p'`)
}

func (n *node) count(script string) int {
	number, err := strconv.Atoi(strings.TrimSpace(n.Run(n.rig.t, script)))
	if err != nil {
		n.rig.t.Fatal(err)
	}
	return number
}

// Each direction alone is half of the packets, so fewer than that shows both on the fast path.
func (n *node) carriesFast(conn net.Conn) {
	n.rig.t.Helper()
	lab.Eventually(n.rig.t, "the fast path of "+n.Name, func() error {
		seen := n.filtered(conn)
		return lab.Expect(seen < trips, "its firewall saw %d packets of %d", seen, 2*trips)
	})
}

func (n *node) passesTheBridge(conn net.Conn) {
	t := n.rig.t
	sent := func() int { return n.count("cat /sys/class/net/cni0/statistics/tx_packets") }
	lab.Eventually(t, "packets to go past the bridge of "+n.Name, func() error {
		before := sent()
		n.filtered(conn)
		seen := sent() - before
		return lab.Expect(seen < trips/2, "it sent %d of %d", seen, trips)
	})
}

func (n *node) filtersAll(conn net.Conn) {
	n.rig.t.Helper()
	if seen := n.filtered(conn); seen < 2*trips {
		n.rig.t.Fatalf("the firewall of %s saw %d packets of %d", n.Name, seen, 2*trips)
	}
}

func (n *node) comesToFilterAll(conn net.Conn) {
	n.rig.t.Helper()
	lab.Eventually(n.rig.t, "the ordinary path of "+n.Name, func() error {
		seen := n.filtered(conn)
		return lab.Expect(seen >= 2*trips, "its firewall saw %d packets of %d", seen, 2*trips)
	})
	n.filtersAll(conn)
}

func TestKernelEstablishedConnectionsTakeTheFastPath(t *testing.T) {
	forEachBackend(t, func(t *testing.T, backend config.Backend) {
		r := newRig(t, backend, dualStack...)
		a, b := r.pairOn(r.LAN(t, lan4, lan6))
		for _, addr := range b.podAddrs {
			conn := a.converse(b, addr)
			a.carriesFast(conn)
			b.carriesFast(conn)
			b.passesTheBridge(conn)
			tracked := fmt.Sprintf("conntrack -L -p tcp -d %s --dport %d", addr, echoPort)
			a.shows(tracked, "ESTABLISHED", true)
			// This leaves tracking far behind, and it must still see the end.
			if err := errors.Join(exchange(conn, 20<<20, time.Minute), conn.Close()); err != nil {
				t.Fatal(err)
			}
			a.shows(tracked, "ESTABLISHED", false)
		}
	})
}

func TestKernelTheFastPathFollowsPodsAndDevices(t *testing.T) {
	r := newRig(t, config.BackendVXLAN, pods4)
	a, b := r.pairOn(r.LAN(t, lan4))
	conn := a.converse(b, b.podAddrs[0])
	b.passesTheBridge(conn)
	b.Run(t, "nft list ruleset >/run/saved && nft --check --file /run/saved")

	b.pod.Net().Run(t, "echo 1 >/proc/sys/net/ipv4/conf/eth0/arp_notify; ip link set eth0 address 02:00:00:00:42:42")
	b.passesTheBridge(conn)

	// This is how a pod's bandwidth is limited.
	port := strings.TrimSpace(b.Run(t, "ls /sys/class/net/cni0/brif"))
	b.Run(t, "tc qdisc add dev "+port+" root tbf rate 10gbit burst 1mb latency 25ms; tc qdisc add dev "+port+" ingress")
	b.comesToFilterAll(conn)
	b.Run(t, "tc qdisc del dev "+port+" root; tc qdisc del dev "+port+" ingress")
	b.carriesFast(conn)

	err := b.Net().Do(func() error {
		tool, err := ethtool.NewEthtool()
		if err != nil {
			return err
		}
		defer tool.Close()
		return tool.Change("flannel.1", map[string]bool{"rx-gro": false})
	})
	if err != nil {
		t.Fatal(err)
	}
	b.passesTheBridge(conn)
	if err := exchange(conn, 20<<20, time.Minute); err != nil {
		t.Fatal(err)
	}
}

func TestKernelTheOrdinaryPathRulesOverTheFastOne(t *testing.T) {
	r := newRig(t, config.BackendVXLAN, pods4)
	a, b := r.pairOn(r.LAN(t, lan4))
	conn := a.converse(b, b.podAddrs[0])
	a.carriesFast(conn)

	a.Run(t, fmt.Sprintf(`nft 'add table ip service; add chain ip service prerouting { type nat hook prerouting priority -100; }
		add rule ip service prerouting ip daddr 10.42.1.99 dnat to %s'`, b.podAddrs[0]))
	a.filtersAll(a.converse(b, netip.MustParseAddr("10.42.1.99")))

	b.Run(t, "nft flush ruleset")
	b.shows("nft list tables", "skerry-fast", true)
	b.carriesFast(conn)

	a.spec.Network.DisableFastPath = true
	a.restart()
	a.shows("nft list tables", "skerry-fast", false)
	a.comesToFilterAll(conn)

	for _, place := range [][2]string{{"inet", "forward"}, {"bridge", "postrouting"}} {
		conn := a.converse(b, b.podAddrs[0])
		b.carriesFast(conn)
		b.Run(t, fmt.Sprintf("nft 'add table %s deny; add chain %[1]s deny everything { type filter hook %s priority 0; policy drop; }'", place[0], place[1]))
		lab.Eventually(t, "a new rule to stop the connection", func() error {
			err := exchange(conn, 1, 3*time.Second)
			return lab.Expect(errors.Is(err, os.ErrDeadlineExceeded), "it gives %v", err)
		})
		b.Run(t, "nft delete table "+place[0]+" deny")
	}
}
