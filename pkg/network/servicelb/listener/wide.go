package listener

import (
	"errors"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/network/servicelb/model"
)

// descriptor is a socket that Go's runtime does not know, and so costs no memory.
type descriptor int

// sortOut returns the sockets that are bound one by one, and the ports that nothing else has on any address.
func (s *Set) sortOut(sockets model.Sockets, reserved map[model.Port][]model.Reservation) ([]model.Socket, map[model.Port]bool) {
	single, wide := slices.Clip(sockets.Narrow), map[model.Port]bool{}
	for _, at := range sockets.Wide {
		wide[at.Port] = at.Protocol != corev1.ProtocolSCTP && len(reserved[at.Port])+len(s.holds[at.Port]) == 0
	}
	for _, at := range sockets.Narrow {
		delete(wide, at.Port)
	}
	for _, at := range sockets.Wide {
		if !wide[at.Port] {
			single = append(single, at)
		}
	}
	return single, wide
}

func (s *Set) releaseEverywhere(wide map[model.Port]bool, closed map[model.Socket]bool) {
	for port, socket := range s.everywhere {
		if !wide[port] {
			_ = unix.Close(int(socket)) // It holds no data.
			delete(s.everywhere, port)
			closed[model.Socket{Addr: netip.IPv4Unspecified(), Port: port}] = true
		}
	}
}

// holdEverywhere returns those of sockets whose port it could not get.
func (s *Set) holdEverywhere(wide map[model.Port]bool, sockets []model.Socket) (left []model.Socket) {
	for _, at := range sockets {
		if _, held := s.everywhere[at.Port]; held || !wide[at.Port] {
			continue
		}
		if socket, err := bindEverywhere(at.Port); err == nil {
			s.everywhere[at.Port] = socket
		} else {
			left = append(left, at)
		}
	}
	return left
}

// bindEverywhere returns a socket that drops whatever reaches it: the kernel's rules take the clients before.
func bindEverywhere(port model.Port) (descriptor, error) {
	kind := unix.SOCK_DGRAM
	if port.Protocol == corev1.ProtocolTCP {
		kind = unix.SOCK_STREAM
	}
	var local unix.Sockaddr = &unix.SockaddrInet6{Port: int(port.Number)}
	fd, err := unix.Socket(unix.AF_INET6, kind|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		_ = unix.SetsockoptInt(fd, unix.SOL_IPV6, unix.IPV6_V6ONLY, 0) // It is Linux's default too.
	} else if fd, err = unix.Socket(unix.AF_INET, kind|unix.SOCK_CLOEXEC, 0); err == nil {
		local = &unix.SockaddrInet4{Port: int(port.Number)}
	} else {
		return 0, err
	}
	dropAll := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}}
	err = errors.Join(unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &dropAll), unix.Bind(fd, local))
	if err == nil && kind == unix.SOCK_STREAM {
		err = unix.Listen(fd, 0)
	}
	if err != nil {
		return 0, errors.Join(err, unix.Close(fd))
	}
	return descriptor(fd), nil
}
