package cni

import (
	"errors"
	"net/netip"
	"path/filepath"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/plan"
)

// podNamespaces matches the network namespaces that containerd makes.
const podNamespaces = "/var/run/netns/cni-*"

// mendPods puts running pods on the bridge, with the plan's MTU. A bridge drops, without a word,
// what is too large for a port.
func mendPods(bridge netlink.Link, p plan.Plan) error {
	paths, err := filepath.Glob(podNamespaces)
	for _, path := range paths {
		err = errors.Join(err, mendPod(path, bridge, p))
	}
	return err
}

// mendPod passes over a pod that is being made or removed, and one of another network.
func mendPod(path string, bridge netlink.Link, p plan.Plan) error {
	namespace, err := netns.GetFromPath(path)
	if err != nil {
		return nil // It has just been removed.
	}
	defer func() { _ = namespace.Close() }() // It is only a handle.
	pod, err := netlink.NewHandleAt(namespace, unix.NETLINK_ROUTE)
	if err != nil {
		return nil // No namespace is mounted there yet.
	}
	defer pod.Close()
	inside, err := pod.LinkByName("eth0")
	if err != nil {
		return nil // It has no device yet.
	}
	addrs, err := pod.AddrList(inside, netlink.FAMILY_ALL)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return err
	}
	ours := slices.ContainsFunc(addrs, func(addr netlink.Addr) bool { return ipfamily.IPNet(p.PodRanges[0]).Contains(addr.IP) })
	port, err := netlink.LinkByIndex(inside.Attrs().ParentIndex)
	if err != nil || !ours || port.Type() != "veth" {
		return nil // It is another network's.
	}
	return errors.Join(
		pod.LinkSetMTU(inside, p.Overlay.PodMTU),
		netlink.LinkSetMTU(port, p.Overlay.PodMTU),
		netlink.LinkSetMaster(port, bridge),
		netlink.LinkSetHairpin(port, true),
	)
}

// PodNamespace opens the network namespace of the pod that has addr. It finds only those that containerd has made.
func PodNamespace(addr netip.Addr) (netns.NsHandle, bool) {
	paths, _ := filepath.Glob(podNamespaces) // The pattern is well formed.
	for _, path := range paths {
		namespace, err := netns.GetFromPath(path)
		if err != nil {
			continue // It has just been removed.
		}
		if hasAddr(namespace, addr) {
			return namespace, true
		}
		_ = namespace.Close() // It is only a handle.
	}
	return netns.None(), false
}

func hasAddr(namespace netns.NsHandle, addr netip.Addr) bool {
	pod, err := netlink.NewHandleAt(namespace, unix.NETLINK_ROUTE)
	if err != nil {
		return false // No namespace is mounted there yet.
	}
	defer pod.Close()
	addrs, _ := pod.AddrList(nil, netlink.FAMILY_ALL) // The pod is then not found.
	return slices.ContainsFunc(addrs, func(a netlink.Addr) bool { return a.IP.Equal(addr.AsSlice()) })
}
