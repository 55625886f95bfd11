package wireguard

import (
	"net"
	"net/netip"
	"slices"
	"time"

	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/plan"
)

func statusesOf(device *wgtypes.Device) map[wgtypes.Key]status {
	statuses := map[wgtypes.Key]status{}
	for _, peer := range device.Peers {
		s := status{handshake: peer.LastHandshakeTime, received: peer.ReceiveBytes, allowed: prefixes(peer.AllowedIPs)}
		if endpoint := peer.Endpoint.AddrPort(); endpoint.IsValid() {
			s.endpoint = netip.AddrPortFrom(endpoint.Addr().Unmap(), endpoint.Port())
		}
		statuses[peer.PublicKey] = s
	}
	return statuses
}

// changes returns the least that makes the device match links. With moved, this node has a new
// address, and peers must forget which source they were sent from.
func changes(device *wgtypes.Device, key wgtypes.Key, o plan.Overlay, links []Link, moved bool) (change wgtypes.Config, needed bool) {
	if device.PublicKey != key.PublicKey() {
		change.PrivateKey = &key
	}
	if device.ListenPort != int(o.Port) {
		change.ListenPort = new(int(o.Port))
	}
	have := map[wgtypes.Key]wgtypes.Peer{}
	for _, peer := range device.Peers {
		have[peer.PublicKey] = peer
	}
	wanted := map[netip.Prefix]bool{}
	for _, link := range links {
		for _, prefix := range link.allowed {
			wanted[prefix] = true
		}
	}
	preshared, _ := wgtypes.ParseKey(o.WireGuard.PresharedKey.Reveal()) // the plan has checked it; zero is none
	keepalive := time.Duration(o.WireGuard.KeepaliveSeconds) * time.Second
	for _, link := range links {
		peer, present := have[link.Key]
		delete(have, link.Key)
		allowed := prefixes(peer.AllowedIPs)
		// Giving a range to one peer takes it from another with no gap. Replacing a list has one.
		stale := slices.ContainsFunc(allowed, func(prefix netip.Prefix) bool { return !wanted[prefix] })
		lacking := slices.ContainsFunc(link.allowed, func(prefix netip.Prefix) bool { return !slices.Contains(allowed, prefix) })
		update := wgtypes.PeerConfig{
			PublicKey: link.Key, PresharedKey: &preshared, PersistentKeepaliveInterval: &keepalive,
			ReplaceAllowedIPs: stale, AllowedIPs: ipNets(link.allowed),
		}
		switch {
		case link.dial.IsValid():
			// Only a new peer shakes hands at once. An old one keeps to its session and its timers.
			if update.Endpoint = net.UDPAddrFromAddrPort(link.dial); present {
				change.Peers = append(change.Peers, wgtypes.PeerConfig{PublicKey: link.Key, Remove: true})
			}
		case moved && present:
			update.Endpoint = peer.Endpoint
		case !stale && !lacking && peer.PresharedKey == preshared && peer.PersistentKeepaliveInterval == keepalive:
			continue
		}
		change.Peers = append(change.Peers, update)
	}
	for gone := range have {
		change.Peers = append(change.Peers, wgtypes.PeerConfig{PublicKey: gone, Remove: true})
	}
	return change, change.PrivateKey != nil || change.ListenPort != nil || len(change.Peers) > 0
}

func prefixes(networks []net.IPNet) (all []netip.Prefix) {
	for _, network := range networks {
		if prefix, err := netip.ParsePrefix(network.String()); err == nil {
			all = append(all, prefix)
		}
	}
	return all
}

func ipNets(all []netip.Prefix) (networks []net.IPNet) {
	for _, prefix := range all {
		networks = append(networks, *ipfamily.IPNet(prefix))
	}
	return networks
}
