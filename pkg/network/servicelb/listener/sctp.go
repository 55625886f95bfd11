package listener

import (
	"errors"
	"io"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"skerry/pkg/atomicfile"
)

// bindSCTP reserves a port, and takes no connections. Where the kernel's SCTP is not loaded there
// is nothing to reserve it from, and opening a socket would load it, which breaks userspace stacks.
func bindSCTP(address netip.AddrPort) (io.Closer, error) {
	if !atomicfile.Exists("/proc/net/sctp") {
		return io.NopCloser(nil), nil // With no SCTP in the kernel, no program can have the port.
	}
	family, port := unix.AF_INET6, int(address.Port())
	var local unix.Sockaddr = &unix.SockaddrInet6{Addr: address.Addr().As16(), Port: port}
	if address.Addr().Is4() {
		family, local = unix.AF_INET, &unix.SockaddrInet4{Addr: address.Addr().As4(), Port: port}
	}
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, unix.IPPROTO_SCTP)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "sctp")
	if err := errors.Join(unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_FREEBIND, 1), unix.Bind(fd, local)); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
