package netns_test

import (
	"net"
	"net/netip"
	"strings"
	"testing"

	"skerry/tests/lab/bounded"
	"skerry/tests/lab/netns"
)

func TestKernelVethCarriesBothFamilies(t *testing.T) {
	a, b := netns.New(t), netns.New(t)
	netns.Veth(t,
		netns.End{NS: a, Name: "eth0", Addrs: []string{"10.0.0.1/24", "fd00::1/64"}},
		netns.End{NS: b, Name: "eth0", Addrs: []string{"10.0.0.2/24", "fd00::2/64"}})
	listener := b.Listen(t, "tcp", ":80")
	for address, want := range map[string]string{"10.0.0.2:80": "10.0.0.1", "[fd00::2]:80": "fd00::1"} {
		client, err := a.DialContext(t.Context(), "tcp", address)
		if err != nil {
			t.Fatal(err)
		}
		server := bounded.Accept(t, listener)
		if got := netip.MustParseAddrPort(server.RemoteAddr().String()).Addr().String(); got != want {
			t.Errorf("%s saw %s, want %s", address, got, want)
		}
		_, _ = client.Close(), server.Close()
	}
	if out := a.Run(t, "ip -brief address"); !strings.Contains(out, "10.0.0.1/24") {
		t.Errorf("a command saw other addresses:\n%s", out)
	}
}

func TestKernelIsolatedHoldsEveryGoroutine(t *testing.T) {
	netns.Isolated(t, func(t *testing.T, ns *netns.Namespace) {
		netns.Veth(t, netns.End{NS: ns, Name: "inside"}, netns.End{NS: netns.New(t), Name: "eth0"})
		seen := make(chan error, 1)
		go func() {
			_, err := net.InterfaceByName("inside")
			seen <- err
		}()
		if err := bounded.Receive(t, "the goroutine", seen); err != nil {
			t.Error(err)
		}
		if out := ns.Run(t, "ls /sys/class/net"); !strings.Contains(out, "inside") {
			t.Errorf("/sys shows another namespace's links:\n%s", out)
		}
	})
}
