package lab

import (
	"fmt"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// VPN is a mesh as Tailscale or WireGuard makes one. Each host has a TUN device with an MTU of
// 1280 and single addresses, and may send only from those. Its packets cross no LAN.
type VPN struct {
	Ranges []netip.Prefix

	device  string
	joined  atomic.Int32
	devices sync.Map // netip.Addr to *os.File
}

// VPN makes a VPN whose hosts' devices have the given name.
func (l *Lab) VPN(t T, device string, ranges ...string) *VPN {
	t.Helper()
	v := &VPN{Ranges: parseRanges(t, ranges), device: device}
	l.onClose(func() {
		for _, tun := range v.devices.Range {
			_ = tun.(*os.File).Close() // A device with two addresses is closed twice.
		}
	})
	return v
}

// Join brings the VPN up on a host, until it loses power, and returns its addresses there.
func (v *VPN) Join(t T, host *Host) Addrs {
	t.Helper()
	var tun *os.File
	must(t, host.Net().Do(func() (err error) {
		tun, err = openTUN(v.device)
		return err
	}))
	addrs := numbered(v.Ranges, int(v.joined.Add(1)))
	script := "ip link set " + v.device + " mtu 1280 up"
	for i, addr := range addrs {
		v.devices.Store(addr, tun)
		script += fmt.Sprintf("\nip address add %s dev %s\nip route add %s dev %[2]s", addr, v.device, v.Ranges[i])
	}
	host.Net().Run(t, script)
	go v.carry(tun, addrs)
	return addrs
}

func openTUN(name string) (*os.File, error) {
	request, err := unix.NewIfreq(name)
	if err != nil {
		return nil, err
	}
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("opening /dev/net/tun: %w", err)
	}
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		_ = unix.Close(fd) // Nothing was written.
		return nil, fmt.Errorf("making %s: %w", name, err)
	}
	return os.NewFile(uintptr(fd), name), nil
}

// carry delivers one host's packets until its device is closed.
func (v *VPN) carry(tun *os.File, own Addrs) {
	packet := make([]byte, 1<<16)
	for {
		n, err := tun.Read(packet)
		if err != nil {
			return
		}
		source, destination := packetAddrs(packet[:n])
		if peer, ok := v.devices.Load(destination); ok && source == own.Like(source) {
			_, _ = peer.(*os.File).Write(packet[:n]) // The peer may be off.
		}
	}
}

func packetAddrs(packet []byte) (source, destination netip.Addr) {
	switch {
	case len(packet) >= 20 && packet[0]>>4 == 4:
		return netip.AddrFrom4([4]byte(packet[12:])), netip.AddrFrom4([4]byte(packet[16:]))
	case len(packet) >= 40 && packet[0]>>4 == 6:
		return netip.AddrFrom16([16]byte(packet[8:])), netip.AddrFrom16([16]byte(packet[24:]))
	}
	return source, destination
}
