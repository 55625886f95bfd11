package netns

import (
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// End is one end of a veth pair.
type End struct {
	NS   *Namespace
	Name string
	// Addrs are addresses with their prefix lengths, such as "10.0.0.1/24" and "fd00::1/64".
	Addrs []string
	// MAC is random when left out.
	MAC net.HardwareAddr
}

// Veth joins two namespaces and returns when the link carries packets.
func Veth(t T, a, b End) {
	t.Helper()
	err := a.NS.Do(func() error {
		attrs := netlink.NewLinkAttrs()
		attrs.Name, attrs.HardwareAddr = a.Name, a.MAC
		pair := netlink.NewVeth(attrs)
		pair.PeerName, pair.PeerHardwareAddr, pair.PeerNamespace = b.Name, b.MAC, netlink.NsFd(b.NS.Fd())
		return netlink.LinkAdd(pair)
	})
	for _, step := range []func(End) error{End.configure, End.awaitCarrier} {
		for _, end := range []End{a, b} {
			if err == nil {
				err = end.NS.Do(func() error { return step(end) })
			}
		}
	}
	if err != nil {
		t.Fatalf("joining %s and %s: %v", a.Name, b.Name, err)
	}
}

func (e End) configure() error {
	link, err := netlink.LinkByName(e.Name)
	if err != nil {
		return err
	}
	for _, text := range e.Addrs {
		prefix, err := netip.ParsePrefix(text)
		if err != nil {
			return err
		}
		ip := prefix.Addr()
		addr := &netlink.Addr{IPNet: &net.IPNet{IP: ip.AsSlice(), Mask: net.CIDRMask(prefix.Bits(), ip.BitLen())}}
		if ip.Is6() {
			addr.Flags = unix.IFA_F_NODAD
		}
		if err := netlink.AddrAdd(link, addr); err != nil {
			return fmt.Errorf("adding %s: %w", text, err)
		}
	}
	return netlink.LinkSetUp(link)
}

// awaitCarrier waits for the kernel, which marks a link as up in the background and drops its
// packets until then.
func (e End) awaitCarrier() error {
	for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		link, err := netlink.LinkByName(e.Name)
		if err != nil || link.Attrs().OperState == netlink.OperUp {
			return err
		}
	}
	return fmt.Errorf("%s has no carrier", e.Name)
}
