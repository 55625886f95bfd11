package plan

import (
	"net/netip"
	"slices"

	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/network/host"
	"skerry/pkg/nodemeta"
)

// Physical is an interface that leads to a network of other machines, and not to guests or into a VPN.
type Physical struct {
	Name   string
	Bridge bool
}

func decidePhysical(in Inputs, p *Plan) ([]health.Problem, error) {
	for _, device := range in.Facts.Interfaces {
		if !device.Loopback && !device.Own() && len(device.Addrs) > 0 && isPhysical(in.Facts, device, p.Cluster) {
			p.Physical = append(p.Physical, Physical{Name: device.Name, Bridge: device.Kind == "bridge"})
		}
	}
	return nil, nil
}

func isPhysical(facts host.Facts, device host.Interface, cluster config.Cluster) bool {
	uplink := slices.ContainsFunc(facts.Routes, func(route host.Route) bool {
		return route.Interface == device.Name && route.Table == host.MainTable && route.Dst.Bits() == 0
	})
	switch device.Kind {
	case "bridge":
		return uplink || slices.ContainsFunc(facts.Interfaces, func(port host.Interface) bool {
			return port.Master == device.Index && port.Wired()
		})
	case "ppp":
		return uplink
	case "veth": // A container's own NIC. The host's end of a guest's link has no network of its own.
		return uplink || slices.ContainsFunc(device.Addrs, func(addr host.Addr) bool {
			return !addr.Prefix.IsSingleIP() && !slices.ContainsFunc(cluster.PodRanges, addr.Prefix.Overlaps)
		})
	}
	return device.Wired()
}

// Bare reports whether other nodes' packets for pods may arrive on the host's own interfaces, unencapsulated.
func (o Overlay) Bare() bool {
	return o.Backend == config.BackendHostGW || o.Backend == config.BackendNone || o.VXLAN.DirectRouting
}

// annotateSources names what the kernel may pick as a source beside the node's own addresses, such as a
// temporary IPv6 one. Peers would otherwise take its packets for an outsider's.
func annotateSources(facts host.Facts, p Plan) {
	device, _ := facts.Interface(p.Overlay.Interface)
	var others []netip.Addr
	for _, addr := range device.Addrs {
		if ip := addr.Prefix.Addr(); addr.Global && !addr.Deprecated && !slices.Contains(p.Internal, ip) {
			others = append(others, ip)
		}
	}
	if p.Overlay.Bare() {
		nodemeta.SourceIPs.Write(p.Annotations, others...)
	}
}

// Addrs returns the node's internal and external addresses, each once.
func (n Node) Addrs() []netip.Addr {
	return slices.Compact(slices.SortedFunc(slices.Values(slices.Concat(n.Internal, n.External)), netip.Addr.Compare))
}

// Sources returns the addresses from which the node may call pods.
func (n Node) Sources() []netip.Addr {
	return append(n.Addrs(), slices.DeleteFunc(nodemeta.SourceIPs.Read(n.Annotations), n.OnlyClaims)...)
}
