// Package overlay measures traffic between pods on two nodes, beside the same link made by hand.
package overlay

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"skerry/pkg/network/fastpath"
	"skerry/tests/lab"
	"skerry/tests/lab/bounded"
	"skerry/tests/lab/netns"
)

// Many short rounds, with the two links in turn, let a busy machine slow both alike. A stream's
// rate varies most, with where the scheduler puts its ends.
const (
	rounds, streamRounds = 151, 601
	roundTime            = 80 * time.Millisecond
)

// link is two pods' networks, and the address of the second.
type link struct {
	from, to *netns.Namespace
	addr     netip.Addr
}

func BenchmarkPodToPod(b *testing.B) {
	l := lab.New(b)
	lan := l.LAN(b, "192.168.1.0/24")
	c := lab.StartServer(b, l.Host(b, "server", lan), lab.Options{})
	agent := c.Join(b, l.Host(b, "agent", lan), lab.Options{})
	c.WaitReady(b)
	ns := c.Namespace(b)
	ns.Pod(b, "client", agent)
	target := ns.Pod(b, "target", c.Server)
	client := agent.Enter(b, "client")
	skerry := link{from: client.Net, to: c.Server.Enter(b, "target").Net, addr: target.Addrs[0]}

	for i, backend := range []string{"vxlan", "host-gw", "wireguard-native"} {
		if i > 0 {
			c.Server.Options.Config = "flannel-backend: " + backend
			c.Server.Restart(b)
			agent.Restart(b)
		}
		lab.Eventually(b, "the pods to talk by "+backend, func() error {
			route := agent.Run(b, "ip route get "+skerry.addr.String())
			device := map[string]string{"vxlan": "flannel.1", "host-gw": "eth0", "wireguard-native": "flannel-wg"}[backend]
			return errors.Join(lab.Expect(strings.Contains(route, device), "the route is %s", route), client.Download(target.Addrs.At(lab.Port), 100_000),
				onFastPath(agent, device), onFastPath(c.Server, device))
		})
		byHand := linkByHand(b, l, lan, backend)
		measure := func(name string, streams int) {
			b.Run(name+"/throughput", func(b *testing.B) { compare(b, skerry, byHand, streams, "Gbit/s", stream) })
			b.Run(name+"/latency", func(b *testing.B) { compare(b, skerry, byHand, rounds, "round-trips/s", pingPong) })
		}
		measure(backend, streamRounds)
		// This is what `disable-fast-path` gives.
		for _, node := range c.Nodes {
			node.Skerry.Stop(b)
			if err := node.Net().Do(fastpath.Remove); err != nil {
				b.Fatal(err)
			}
			node.Run(b, "for chain in vxlan-arriving vxlan-leaving; do nft delete chain inet skerry $chain 2>/dev/null || :; done")
		}
		measure(backend+"-ordinary-path", rounds)
	}
}

func onFastPath(node *lab.Node, device string) error {
	rules, err := node.Exec("nft", "list table inet skerry-fast")
	return errors.Join(err, lab.Expect(strings.Contains(rules, device), "the fast path's rules are %s", rules))
}

// compare reports the medians, and the median of the rounds' ratios. More is better in each.
func compare(b *testing.B, skerry, byHand link, rounds int, unit string, measure func(near, far net.Conn) (float64, error)) {
	var rates [2][]float64
	var ratios []float64
	for round := range rounds {
		for turn := range 2 {
			which := (round + turn) % 2
			near, far := []link{skerry, byHand}[which].connect(b)
			rate, err := measure(near, far)
			if err := errors.Join(err, near.Close(), far.Close()); err != nil {
				b.Fatal(err)
			}
			rates[which] = append(rates[which], rate)
		}
		ratios = append(ratios, rates[0][round]/rates[1][round])
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(quantile(rates[0], 2), unit)
	b.ReportMetric(quantile(rates[1], 2), "by-hand-"+unit)
	b.ReportMetric(quantile(ratios, 1), "ratio-q1")
	b.ReportMetric(quantile(ratios, 2), "ratio")
	b.ReportMetric(quantile(ratios, 3), "ratio-q3")
}

func quantile(values []float64, quarter int) float64 {
	return slices.Sorted(slices.Values(values))[len(values)*quarter/4]
}

func (l link) connect(b *testing.B) (near, far net.Conn) {
	listener := l.to.Listen(b, "tcp4", lab.At(l.addr, 0))
	defer func() { _ = listener.Close() }()
	ctx, cancel := context.WithTimeout(b.Context(), 20*time.Second)
	defer cancel()
	near, err := l.from.DialContext(ctx, "tcp4", listener.Addr().String())
	if err != nil {
		b.Fatal(err)
	}
	return bounded.Conn(near), bounded.Conn(bounded.Accept(b, listener))
}

func stream(near, far net.Conn) (float64, error) {
	go func() {
		for block := make([]byte, 128<<10); ; {
			if _, err := near.Write(block); err != nil {
				return
			}
		}
	}()
	block, received, start := make([]byte, 128<<10), 0, time.Now()
	for time.Since(start) < roundTime {
		n, err := far.Read(block)
		if err != nil {
			return 0, err
		}
		received += n
	}
	return float64(received) * 8 / 1e9 / time.Since(start).Seconds(), nil
}

func pingPong(near, far net.Conn) (float64, error) {
	go func() {
		for message := make([]byte, 1); ; {
			if _, err := far.Read(message); err != nil {
				return
			}
			_, _ = far.Write(message) // The read fails too.
		}
	}()
	message, trips, start := make([]byte, 1), 0, time.Now()
	for ; time.Since(start) < roundTime; trips++ {
		_, _ = near.Write(message) // The read fails too.
		if _, err := io.ReadFull(near, message); err != nil {
			return 0, err
		}
	}
	return float64(trips) / time.Since(start).Seconds(), nil
}
