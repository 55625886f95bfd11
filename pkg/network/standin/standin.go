// Package standin keeps the device that holds a node's addresses while its host has no network.
package standin

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"skerry/pkg/network/netdev"
	"skerry/pkg/network/plan"
)

// Hold gives the device exactly these addresses. With none it removes the device.
func Hold(addrs []netip.Addr) error {
	if len(addrs) == 0 {
		return Remove()
	}
	// A bridge, because pods need that module anyway, and not every kernel has dummy devices.
	device := &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs()}
	device.Name = plan.StandInDevice
	if err := netlink.LinkAdd(device); err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("create %s: %w", plan.StandInDevice, err)
	}
	if err := errors.Join(netlink.LinkSetUp(device), setAddrs(device, addrs)); err != nil {
		return fmt.Errorf("put %v on %s: %w", addrs, plan.StandInDevice, err)
	}
	return nil
}

func setAddrs(device netlink.Link, wanted []netip.Addr) error {
	current, err := netlink.AddrList(device, netlink.FAMILY_ALL)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return err
	}
	missing := slices.Clone(wanted)
	for _, held := range current {
		if i := slices.IndexFunc(missing, func(addr netip.Addr) bool { return held.IP.Equal(addr.AsSlice()) }); i >= 0 {
			missing = slices.Delete(missing, i, i+1)
		} else if err := netlink.AddrDel(device, &held); err != nil {
			return err
		}
	}
	for _, addr := range missing {
		held := &netlink.Addr{IPNet: netlink.NewIPNet(addr.AsSlice()), Flags: unix.IFA_F_NODAD | unix.IFA_F_NOPREFIXROUTE}
		if err := netlink.AddrReplace(device, held); err != nil {
			return err
		}
	}
	return nil
}

// Remove deletes the device, if it is there.
func Remove() error { return netdev.Remove(plan.StandInDevice) }
