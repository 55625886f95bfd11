package listener

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/network/servicelb/model"
)

// Grace is how long a port must be free before it is taken, so that its holder can restart. It
// has a second to spare, because a holder is looked for once a second.
const Grace = 16 * time.Second

const freeLimit, freePoll = 2 * time.Second, 5 * time.Millisecond

// Server takes what reaches a socket, until that is closed.
type Server interface {
	ServeStream(model.Socket, net.Listener)
	ServePackets(model.Socket, *net.UDPConn)
}

// Hold is a port that something else has, or has had of late. Its JSON form is a stored format.
type Hold struct {
	// Socket's address is unspecified if it stands for every address of its family.
	model.Socket
	Holder model.Holder `json:"holder"`

	inode uint32
	until time.Time
}

func covers(bound, addr netip.Addr) bool {
	return bound == addr || bound.IsUnspecified() && bound.Is4() == addr.Is4()
}

// Set is a node's sockets. It is not safe for concurrent use.
type Set struct {
	server Server
	bound  map[model.Socket]io.Closer
	// everywhere are the sockets that each hold a port on all addresses.
	everywhere map[model.Port]descriptor
	holds      map[model.Port][]Hold
}

// NewSet returns an empty set.
func NewSet(server Server) *Set {
	return &Set{server: server, bound: map[model.Socket]io.Closer{}, everywhere: map[model.Port]descriptor{}, holds: map[model.Port][]Hold{}}
}

// Expect leaves ports to the holders of an earlier run, until a time.
func (s *Set) Expect(holds []Hold, until time.Time) {
	for _, hold := range holds {
		hold.until = until
		s.note(hold)
	}
}

// Holds returns what Expect takes.
func (s *Set) Holds() []Hold {
	all := []Hold{}
	for _, holds := range s.holds {
		all = append(all, holds...)
	}
	slices.SortFunc(all, func(a, b Hold) int {
		return cmp.Or(a.AddrPort().Compare(b.AddrPort()), cmp.Compare(a.Protocol, b.Protocol))
	})
	return all
}

// Sync closes the sockets that are not wanted, binds those that are free, and returns who has the
// others. It never probes a held port by binding it, which could make its holder's restart fail.
func (s *Set) Sync(sockets model.Sockets, reserved []model.Reservation, now time.Time) map[model.Socket]model.Holder {
	byPort := map[model.Port][]model.Reservation{}
	for _, r := range reserved {
		byPort[r.Port] = append(byPort[r.Port], r)
	}
	wanted, wide := s.sortOut(sockets, byPort)
	keep := make(map[model.Socket]bool, len(wanted))
	var unbound []model.Socket
	isReserved := map[model.Socket]bool{}
	for _, at := range wanted {
		keep[at] = s.bound[at] != nil
		for _, r := range byPort[at.Port] {
			if covers(r.Addr, at.Addr) {
				s.note(Hold{Socket: r.Socket, Holder: r.Holder, until: now.Add(Grace)})
				keep[at], isReserved[at] = false, true
			}
		}
		if !keep[at] {
			unbound = append(unbound, at)
		}
	}
	closed := map[model.Socket]bool{}
	for at, closer := range s.bound {
		if !keep[at] {
			_ = closer.Close() // It holds no data.
			delete(s.bound, at)
			closed[at] = true
		}
	}
	s.releaseEverywhere(wide, closed)
	awaitFree(closed)
	unbound = append(unbound, s.holdEverywhere(wide, sockets.Wide)...)
	// A reservation names its holder better than the process does.
	s.findHolders(slices.DeleteFunc(slices.Clone(unbound), func(at model.Socket) bool { return isReserved[at] }), now)
	s.forget(now)

	held := map[model.Socket]model.Holder{}
	for _, at := range unbound {
		if i := slices.IndexFunc(s.holds[at.Port], func(h Hold) bool { return covers(h.Addr, at.Addr) }); i >= 0 {
			held[at] = s.holds[at.Port][i].Holder
		} else if err := s.bind(at); err != nil {
			held[at] = unknownHolder(err)
			s.note(Hold{Socket: at, Holder: held[at], until: now.Add(Grace)})
		}
	}
	return held
}

// Close closes every socket.
func (s *Set) Close() { s.Sync(model.Sockets{}, nil, time.Time{}) }

// awaitFree waits until closed sockets have left their ports. A child process that is being started
// has a copy of every descriptor until it has run its program, and would pass for a holder.
func awaitFree(closed map[model.Socket]bool) {
	isClosed := func(found Hold) bool { return closed[found.Socket] }
	for deadline := time.Now().Add(freeLimit); len(closed) > 0 && time.Now().Before(deadline); time.Sleep(freePoll) {
		if !slices.ContainsFunc(slices.Concat(listening(corev1.ProtocolTCP), listening(corev1.ProtocolUDP)), isClosed) {
			return
		}
	}
}

func unknownHolder(err error) model.Holder {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = errno
	}
	return model.Holder{Name: fmt.Sprintf("something unknown: %v", err)}
}

func (s *Set) note(hold Hold) {
	holds := s.holds[hold.Port]
	if i := slices.IndexFunc(holds, func(h Hold) bool { return h.Addr == hold.Addr }); i >= 0 {
		holds[i] = hold
	} else {
		s.holds[hold.Port] = append(holds, hold)
	}
}

func (s *Set) forget(now time.Time) {
	for port, holds := range s.holds {
		if s.holds[port] = slices.DeleteFunc(holds, func(h Hold) bool { return h.until.Before(now) }); len(s.holds[port]) == 0 {
			delete(s.holds, port)
		}
	}
}

func (s *Set) findHolders(unbound []model.Socket, now time.Time) {
	addrs, protocols := map[model.Port][]netip.Addr{}, map[corev1.Protocol]bool{}
	for _, at := range unbound {
		addrs[at.Port], protocols[at.Protocol] = append(addrs[at.Port], at.Addr), true
	}
	owners := map[uint32]model.Holder{}
	for _, holds := range s.holds {
		for _, hold := range holds {
			if hold.inode != 0 {
				owners[hold.inode] = hold.Holder
			}
		}
	}
	for protocol := range protocols {
		for _, found := range listening(protocol) {
			if !slices.ContainsFunc(addrs[found.Port], func(addr netip.Addr) bool { return covers(found.Addr, addr) }) {
				continue
			}
			if _, known := owners[found.inode]; !known {
				owners[found.inode] = ownerOf(found.inode)
			}
			found.Holder, found.until = owners[found.inode], now.Add(Grace)
			s.note(found)
		}
	}
}

// anyAddress lets a socket be bound to a NAT's address or a floating one, which the host lacks.
var anyAddress = net.ListenConfig{Control: func(_, _ string, conn syscall.RawConn) error {
	var err error
	controlErr := conn.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_FREEBIND, 1) })
	return errors.Join(controlErr, err)
}}

func (s *Set) bind(at model.Socket) error {
	address := at.AddrPort().String()
	switch at.Protocol {
	case corev1.ProtocolTCP:
		config := anyAddress
		config.SetMultipathTCP(false)
		listener, err := config.Listen(context.Background(), "tcp", address)
		if err != nil {
			return err
		}
		s.bound[at] = listener
		go s.server.ServeStream(at, listener)
	case corev1.ProtocolUDP:
		conn, err := anyAddress.ListenPacket(context.Background(), "udp", address)
		if err != nil {
			return err
		}
		s.bound[at] = conn
		go s.server.ServePackets(at, conn.(*net.UDPConn))
	default:
		closer, err := bindSCTP(at.AddrPort())
		if err != nil {
			return err
		}
		s.bound[at] = closer
	}
	return nil
}
