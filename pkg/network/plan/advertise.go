package plan

import (
	"cmp"
	"net/netip"
	"slices"

	"skerry/pkg/health"
	"skerry/pkg/network/ipfamily"
)

// decideAdvertise keeps to the primary family: the apiserver refuses any other.
func decideAdvertise(in Inputs, p *Plan) ([]health.Problem, error) {
	if !p.Server {
		return nil, nil
	}
	control, bind, primary := in.Config.Control, in.Config.Network.BindAddress, p.Families()[0]
	if addr := control.AdvertiseAddress; addr.IsValid() && ipfamily.Of(addr) != primary {
		return nil, health.New("advertise-family", "advertise-address %s is %s, but the first service-cidr is %s",
			addr, ipfamily.Of(addr), primary).
			Fix("set advertise-address to an %s address of this host, or remove it", primary)
	}
	refuses := func(addr netip.Addr) bool { return !leadsToAPI(in, addr) }
	own := slices.Concat(p.External, []netip.Addr{bind}, p.Internal)
	if found, ok := bestCandidate(in, primary); ok {
		own = append(own, found.addr)
	}
	choices := slices.Concat([]netip.Addr{control.AdvertiseAddress}, slices.DeleteFunc(slices.Clone(own), refuses), own)
	addr, ok := primary.Addr(slices.DeleteFunc(choices, func(addr netip.Addr) bool { return !addr.IsGlobalUnicast() }))
	if !ok {
		return nil, health.New(codeNoPrimaryAddress,
			"the first cluster-cidr, %s, is %s, and this server has no %s address",
			p.Cluster.PodRanges[0], primary, primary).
			Fix("give the host one, or put %s ranges first in cluster-cidr and service-cidr", primary.Other())
	}
	p.Advertise = netip.AddrPortFrom(addr, cmp.Or(control.AdvertisePort, control.Port))
	p.APIAddrs = apiAddrs(in, *p)
	// The user's own choice may lead to a proxy.
	if addr == control.AdvertiseAddress || !refuses(addr) {
		return nil, nil
	}
	return []health.Problem{health.New("advertise-refused",
		"the cluster is told to find the API at %s, but bind-address lets it listen only on %s", addr, bind).
		Fix("set bind-address to an %s address that other nodes can reach, or remove it; "+
			"if a proxy leads to the API, name that in advertise-address", primary)}, nil
}

// apiAddrs puts inside addresses first, so that no router has to hairpin.
func apiAddrs(in Inputs, p Plan) (addrs []netip.AddrPort) {
	// Servers judge by this list whether the pod network crosses a public one.
	judged := in.Config.Cluster.FlannelExternalIP && in.Config.Cluster.BackendUnset
	for _, addr := range slices.Concat(p.Internal, []netip.Addr{in.Config.Network.BindAddress}, p.External) {
		at := netip.AddrPortFrom(addr, in.Config.Control.Port)
		listed := leadsToAPI(in, addr) || judged && slices.Contains(p.External, addr)
		if addr.IsGlobalUnicast() && listed && at != p.Advertise && !slices.Contains(addrs, at) {
			addrs = append(addrs, at)
		}
	}
	return append(addrs, p.Advertise)
}

// leadsToAPI reports whether connections to an address of the node arrive where bind-address has the API listen.
// A router is taken to translate an external address to the one by which the host reaches it.
func leadsToAPI(in Inputs, addr netip.Addr) bool {
	bind := in.Config.Network.BindAddress
	if !bind.IsValid() || addr == bind {
		return true
	}
	if _, held := in.Facts.InterfaceWith(addr); held || ipfamily.Of(addr) != ipfamily.Of(bind) {
		return false
	}
	before := in.Previous.APIAddrs
	in.Config.Network.FlannelIface, in.Previous = "", Plan{}
	if uplink, found := bestCandidate(in, ipfamily.Of(addr)); found && uplink.rank == hasDefaultRoute {
		return uplink.addr == bind
	}
	// An uplink that is down for a moment must not restart the control plane.
	return slices.ContainsFunc(before, func(at netip.AddrPort) bool { return at.Addr() == addr })
}
