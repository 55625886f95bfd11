package lab

import (
	"net"
	"net/netip"
	"time"

	"github.com/mdlayher/ndp"

	"skerry/tests/lab/netns"
)

// AdvertiseRouter sends one IPv6 router advertisement, which offers a default route for lifetime.
func AdvertiseRouter(from *netns.Namespace, device string, lifetime time.Duration) error {
	return from.Do(func() error {
		link, err := net.InterfaceByName(device)
		if err != nil {
			return err
		}
		conn, _, err := ndp.Listen(link, ndp.LinkLocal)
		if err != nil {
			return err
		}
		defer func() { _ = conn.Close() }() // The packet has left by then.
		return conn.WriteTo(&ndp.RouterAdvertisement{RouterLifetime: lifetime}, nil, netip.IPv6LinkLocalAllNodes())
	})
}
