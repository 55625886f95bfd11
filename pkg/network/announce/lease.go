package announce

import (
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"skerry/pkg/network/host"
	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/sysctl"
)

// lease is a floating address on a device, which the kernel removes unless it is renewed.
type lease struct {
	device string
	index  int
	prefix netip.Prefix
}

// leasesIn returns the leases that the host has on any of the addresses.
func leasesIn(facts host.Facts, addresses []Address) []lease {
	var leases []lease
	for _, device := range facts.Interfaces {
		for _, own := range device.Addrs {
			if own.Deprecated && slices.ContainsFunc(addresses, func(a Address) bool { return a.Addr == own.Prefix.Addr() }) {
				leases = append(leases, lease{device.Name, device.Index, own.Prefix})
			}
		}
	}
	return leases
}

func (l lease) netlink() *netlink.Addr {
	return &netlink.Addr{LinkIndex: l.index, IPNet: ipfamily.IPNet(l.prefix)}
}

func (l lease) renew(term time.Duration) error {
	addr := l.netlink()
	addr.ValidLft = int(term.Seconds()) // and a preferred lifetime of zero
	if l.prefix.Addr().Is6() {
		addr.Flags = unix.IFA_F_NODAD | unix.IFA_F_NOPREFIXROUTE
	}
	return netlink.AddrReplace(nil, addr)
}

func (l lease) release(facts host.Facts) error {
	if l.promoted(facts) {
		// Otherwise the host's own address, which came later, would go with this one.
		if err := sysctl.Ensure(sysctl.OfInterface("ipv4", l.device, "promote_secondaries"), "1"); err != nil {
			return err
		}
	}
	err := netlink.AddrDel(nil, l.netlink())
	if errors.Is(err, unix.EADDRNOTAVAIL) || errors.Is(err, unix.ENODEV) || errors.Is(err, unix.ENXIO) {
		return nil
	}
	return err
}

func (l lease) find(facts host.Facts) (host.Addr, bool) {
	device, _ := facts.Interface(l.device)
	i := slices.IndexFunc(device.Addrs, func(a host.Addr) bool { return a.Prefix == l.prefix })
	if i < 0 {
		return host.Addr{}, false
	}
	return device.Addrs[i], true
}

// promoted reports whether the address has become the first of its subnet, and so the host's
// source, as happens when the host is given a new address.
func (l lease) promoted(facts host.Facts) bool {
	addr, present := l.find(facts)
	return present && l.prefix.Addr().Is4() && !l.prefix.IsSingleIP() && !addr.Secondary
}
