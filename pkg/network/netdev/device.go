package netdev

import (
	"bytes"
	"errors"
	"net"
	"net/netip"
	"regexp"
	"slices"

	"github.com/safchain/ethtool"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"skerry/pkg/network/ipfamily"
)

// overlayName matches the devices of every backend, those that k3s leaves included.
var overlayName = regexp.MustCompile(`^flannel((-v6)?\.\d+|-wg(-v6)?)$`)

// removeOtherDevices returns the host's remaining devices by name.
func removeOtherDevices(wanted []Device) (map[string]netlink.Link, error) {
	all, err := netlink.LinkList()
	if err != nil {
		return nil, describe(err, "list devices")
	}
	links := map[string]netlink.Link{}
	for _, link := range all {
		name := link.Attrs().Name
		i := slices.IndexFunc(wanted, func(d Device) bool { return d.Name == name })
		if !overlayName.MatchString(name) || i >= 0 && wanted[i].VXLAN.accepts(link) {
			links[name] = link
		} else if err := netlink.LinkDel(link); err != nil {
			return nil, describe(err, "remove device %s", name)
		}
	}
	return links, nil
}

// accepts reports whether link has the settings that only a new device can be given.
func (v *VXLAN) accepts(link netlink.Link) bool {
	if v == nil {
		return true
	}
	have, ok := link.(*netlink.Vxlan)
	if !ok {
		return false
	}
	local := ipfamily.AddrOf(have.SrcAddr)
	return have.VxlanId == v.VNI && have.Port == int(v.Port) && have.GBP == v.GBP && have.VtepDevIndex == 0 &&
		(local == v.Local || !local.IsValid() && v.Local.IsUnspecified())
}

func applyDevice(want Device, link netlink.Link) (netlink.Link, error) {
	if link == nil {
		var err error
		if link, err = create(want); err != nil {
			return nil, err
		}
	}
	return link, errors.Join(Adjust(link, want), SetAddrs(link, want.Addrs, want.LinkScope))
}

// Adjust gives link the MTU, MAC and checksum setting of want, and brings it up.
func Adjust(link netlink.Link, want Device) error {
	var errs []error
	have := link.Attrs()
	if have.MTU != want.MTU {
		errs = append(errs, describe(netlink.LinkSetMTU(link, want.MTU), "set MTU %d", want.MTU))
	}
	if v := want.VXLAN; v != nil && !bytes.Equal(have.HardwareAddr, v.MAC[:]) {
		errs = append(errs, describe(netlink.LinkSetHardwareAddr(link, v.MAC[:]), "set its MAC"))
	}
	if v := want.VXLAN; v != nil && v.SoftChecksum {
		errs = append(errs, stopChecksumOffload(have.Name))
	}
	if have.Flags&net.FlagUp == 0 {
		errs = append(errs, describe(netlink.LinkSetUp(link), "bring it up"))
	}
	return errors.Join(errs...)
}

func create(want Device) (netlink.Link, error) {
	if v := want.VXLAN; v != nil {
		attrs := netlink.NewLinkAttrs()
		attrs.Name, attrs.MTU, attrs.HardwareAddr = want.Name, want.MTU, v.MAC[:]
		link := &netlink.Vxlan{LinkAttrs: attrs, VxlanId: v.VNI, Port: int(v.Port), SrcAddr: v.Local.AsSlice(), GBP: v.GBP}
		if err := netlink.LinkAdd(link); err != nil {
			return nil, describe(err, "create it")
		}
	}
	return netlink.LinkByName(want.Name)
}

// stopChecksumOffload has a device compute checksums itself.
func stopChecksumOffload(device string) (err error) {
	defer func() { err = describe(err, "turn checksum offload off") }()
	const feature = "tx-checksum-ip-generic"
	tool, err := ethtool.NewEthtool()
	if err != nil {
		return err
	}
	defer tool.Close()
	features, err := tool.Features(device)
	if err != nil || !features[feature] {
		return err
	}
	return tool.Change(device, map[string]bool{feature: false})
}

// SetAddrs gives link these addresses, and removes its others that are not link-local. linkScope is as in Device.
func SetAddrs(link netlink.Link, want []netip.Prefix, linkScope netip.Addr) error {
	have, err := netlink.AddrList(link, netlink.FAMILY_ALL)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return describe(err, "list addresses")
	}
	var errs []error
	missing := slices.Clone(want)
	for _, addr := range have {
		prefix := ipfamily.PrefixOf(addr.IPNet)
		scoped := prefix.Addr() != linkScope || addr.Scope == unix.RT_SCOPE_LINK
		if i := slices.Index(missing, prefix); i >= 0 && scoped {
			missing = slices.Delete(missing, i, i+1)
		} else if !prefix.Addr().IsLinkLocalUnicast() {
			errs = append(errs, describe(netlink.AddrDel(link, &addr), "remove address %s", prefix))
		}
	}
	for _, prefix := range missing {
		addr := &netlink.Addr{IPNet: ipfamily.IPNet(prefix), Flags: unix.IFA_F_NODAD}
		if prefix.Addr() == linkScope {
			addr.Scope = unix.RT_SCOPE_LINK
		}
		errs = append(errs, describe(netlink.AddrReplace(link, addr), "add address %s", prefix))
	}
	return errors.Join(errs...)
}

func applyNeighbours(link netlink.Link, wanted []Neighbour) (incomplete bool, err error) {
	if link.Type() != "vxlan" {
		return false, nil
	}
	index := link.Attrs().Index
	have, err := listNeighbours(index)
	if err != nil {
		return false, describe(err, "list neighbours")
	}
	var errs []error
	var missing []Neighbour
	for _, want := range wanted {
		delegated := want.Delegated
		want.Delegated = false
		if !have[want] && delegated {
			incomplete = true
		} else if !have[want] {
			missing = append(missing, want)
		}
		delete(have, want)
	}
	for stale := range have {
		errs = append(errs, describe(netlink.NeighDel(stale.entry(index)), "remove neighbour %s", stale.Addr))
	}
	for _, want := range missing {
		errs = append(errs, describe(netlink.NeighSet(want.entry(index)), "add neighbour %s", want.Addr))
	}
	return incomplete, errors.Join(errs...)
}

func listNeighbours(index int) (map[Neighbour]bool, error) {
	have := map[Neighbour]bool{}
	for _, family := range []int{unix.AF_UNSPEC, unix.AF_BRIDGE} {
		entries, err := netlink.NeighList(index, family)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			if entry.State&netlink.NUD_PERMANENT != 0 && len(entry.HardwareAddr) == len(MAC{}) && entry.IP != nil {
				have[Neighbour{Forwarding: entry.Family == unix.AF_BRIDGE, MAC: MAC(entry.HardwareAddr), Addr: ipfamily.AddrOf(entry.IP)}] = true
			}
		}
	}
	return have, nil
}

func (n Neighbour) entry(index int) *netlink.Neigh {
	entry := &netlink.Neigh{LinkIndex: index, State: netlink.NUD_PERMANENT, IP: n.Addr.AsSlice(), HardwareAddr: n.MAC[:]}
	if n.Forwarding {
		entry.Family, entry.Flags = unix.AF_BRIDGE, netlink.NTF_SELF
	}
	return entry
}

// Find returns the named device, or nil if there is none.
func Find(name string) (netlink.Link, error) {
	link, err := netlink.LinkByName(name)
	if _, missing := errors.AsType[netlink.LinkNotFoundError](err); missing {
		return nil, nil
	}
	return link, err
}

// Remove deletes the named device, if there is one.
func Remove(name string) error {
	link, err := Find(name)
	if link == nil {
		return err
	}
	return netlink.LinkDel(link)
}
