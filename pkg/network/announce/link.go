package announce

import (
	"bytes"
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/mdlayher/arp"
	"github.com/mdlayher/ndp"
	"golang.org/x/net/ipv6"
)

// protocol is ARP or NDP on one device. The kernel answers questions; this asks and listens.
type protocol interface {
	// probe asks who has addr. It may go to the last holder alone, if one is given.
	probe(addr netip.Addr, holder net.HardwareAddr) error
	announce(addr netip.Addr) error
	// read returns the next address that a machine says it has.
	read() (netip.Addr, net.HardwareAddr, error)
	SetWriteDeadline(time.Time) error
	Close() error
}

// link is a protocol and what has been heard on it.
type link struct {
	protocol
	mac  net.HardwareAddr
	stop context.CancelFunc

	mu    sync.Mutex
	heard map[netip.Addr]net.HardwareAddr
}

func openLink(s segment) (*link, error) {
	device, err := net.InterfaceByIndex(s.device.Index)
	if err != nil {
		return nil, err
	}
	open := openNDP
	if s.Range.Addr().Is4() {
		open = openARP
	}
	p, err := open(device)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	l := &link{protocol: p, mac: s.MAC, stop: stop, heard: map[netip.Addr]net.HardwareAddr{}}
	go l.listen(ctx)
	return l, nil
}

func (l *link) listen(ctx context.Context) {
	const mostHeard = 1 << 14 // in one round
	for ctx.Err() == nil {
		addr, mac, err := l.read()
		if err != nil {
			time.Sleep(time.Millisecond) // a malformed packet, or the device is down
			continue
		}
		l.mu.Lock()
		if !bytes.Equal(mac, l.mac) && len(mac) == len(l.mac) && len(l.heard) < mostHeard {
			l.heard[addr] = mac
		}
		l.mu.Unlock()
	}
}

// drain returns who has spoken for which address since the last call.
func (l *link) drain() map[netip.Addr]net.HardwareAddr {
	l.mu.Lock()
	defer l.mu.Unlock()
	heard := l.heard
	l.heard = map[netip.Addr]net.HardwareAddr{}
	return heard
}

// close does not wait, because the kernel takes tens of milliseconds to close a packet socket.
func (l *link) close() {
	l.stop()
	go func() { _ = l.Close() }() // It holds no data.
}

var broadcast = net.HardwareAddr{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}

type arpProtocol struct{ *arp.Client }

func openARP(device *net.Interface) (protocol, error) {
	client, err := arp.Dial(device)
	return arpProtocol{client}, err
}

// probe sends from no address, as in RFC 5227, so that it changes nobody's neighbour table.
func (a arpProtocol) probe(addr netip.Addr, holder net.HardwareAddr) error {
	if holder == nil {
		holder = broadcast
	}
	return a.request(netip.IPv4Unspecified(), addr, holder)
}

func (a arpProtocol) announce(addr netip.Addr) error { return a.request(addr, addr, broadcast) }

func (a arpProtocol) request(sender, target netip.Addr, to net.HardwareAddr) error {
	packet, err := arp.NewPacket(arp.OperationRequest, a.HardwareAddr(), sender, make(net.HardwareAddr, 6), target)
	if err != nil {
		return err
	}
	return a.WriteTo(packet, to)
}

func (a arpProtocol) read() (netip.Addr, net.HardwareAddr, error) {
	packet, _, err := a.Read()
	if err != nil {
		return netip.Addr{}, nil, err
	}
	return packet.SenderIP, packet.SenderHardwareAddr, nil
}

type ndpProtocol struct {
	*ndp.Conn
	mac net.HardwareAddr
}

func openNDP(device *net.Interface) (protocol, error) {
	conn, _, err := ndp.Listen(device, ndp.LinkLocal)
	if err != nil {
		return nil, err
	}
	var filter ipv6.ICMPFilter
	filter.SetAll(true)
	filter.Accept(ipv6.ICMPTypeNeighborAdvertisement)
	if err := conn.SetICMPFilter(&filter); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return ndpProtocol{conn, device.HardwareAddr}, nil
}

func (n ndpProtocol) probe(addr netip.Addr, _ net.HardwareAddr) error {
	group, err := ndp.SolicitedNodeMulticast(addr)
	if err != nil {
		return err
	}
	return n.WriteTo(&ndp.NeighborSolicitation{
		TargetAddress: addr,
		Options:       []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Source, Addr: n.mac}},
	}, nil, group)
}

func (n ndpProtocol) announce(addr netip.Addr) error {
	return n.WriteTo(&ndp.NeighborAdvertisement{
		Override:      true,
		TargetAddress: addr,
		Options:       []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Target, Addr: n.mac}},
	}, nil, netip.IPv6LinkLocalAllNodes())
}

func (n ndpProtocol) read() (netip.Addr, net.HardwareAddr, error) {
	for {
		message, _, _, err := n.ReadFrom()
		if err != nil {
			return netip.Addr{}, nil, err
		}
		advertisement, ok := message.(*ndp.NeighborAdvertisement)
		if !ok {
			continue
		}
		for _, option := range advertisement.Options {
			if target, ok := option.(*ndp.LinkLayerAddress); ok {
				return advertisement.TargetAddress.WithZone(""), target.Addr, nil
			}
		}
	}
}
