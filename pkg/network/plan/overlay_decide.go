package plan

import (
	"cmp"
	"slices"

	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/network/host"
	"skerry/pkg/network/ipfamily"
)

const (
	defaultVXLANPort     = 8472
	defaultWireGuardPort = 51820
	defaultKeepalive     = 25
	// wireGuardOverhead allows for IPv6, since a peer's endpoint may change its family.
	wireGuardOverhead = 80
	minIPv6MTU        = 1280
)

// OverlayInputs is what a node learns about its pod network once, when it starts.
type OverlayInputs struct {
	Conf      FlannelConf
	Tailscale bool // vpn-auth is set, and the node has logged in
}

func decideOverlay(in Inputs, p Plan) (Overlay, []health.Problem, error) {
	conf := in.Overlay.Conf
	o := Overlay{Backend: chooseBackend(in), SoftChecksum: offloadFaulty(in.Facts)}
	if err := checkBackend(in, o.Backend); err != nil {
		return Overlay{}, nil, err
	}
	parent, held := in.Facts.Interface(in.Config.Network.FlannelIface)
	if !held {
		parent, held = in.Facts.InterfaceWith(p.Internal[0])
	}
	if !held && in.Previous.Overlay.PodMTU > 0 {
		return in.Previous.Overlay, nil, nil // the device is gone for now
	}
	const ethernetMTU, largestPacket = 1500, 65535
	o.Interface, o.LinkMTU = parent.Name, min(cmp.Or(conf.MTU, parent.MTU, ethernetMTU), largestPacket)
	for _, addr := range p.External {
		if _, held := in.Facts.InterfaceWith(addr); held {
			o.HeldExternal = append(o.HeldExternal, addr)
		}
	}

	overhead := 0
	switch o.Backend {
	case config.BackendVXLAN:
		o.Port, o.VXLAN = cmp.Or(conf.Port, defaultVXLANPort), conf.VXLAN
		o.VXLAN.VNI = cmp.Or(o.VXLAN.VNI, 1)
		underlay, _, _ := pair(p.Internal, p.Internal)
		overhead = VXLANOverhead(ipfamily.Of(underlay))
	case config.BackendWireGuard:
		o.Port, o.WireGuard = cmp.Or(conf.Port, defaultWireGuardPort), conf.WireGuard
		o.WireGuard.KeepaliveSeconds = cmp.Or(o.WireGuard.KeepaliveSeconds, defaultKeepalive)
		overhead = wireGuardOverhead
	}
	warnings, err := o.decideMTU(in.Config.Network.FlannelMTU, overhead, slices.Contains(p.Families(), ipfamily.IPv6))
	return o, warnings, err
}

// offloadFaulty reports whether VXLAN packets are known to leave with bad checksums: VMware's NIC
// mishandles them, and so do kernels before 5.7 after NAT. Elsewhere offload stays on for its speed.
func offloadFaulty(facts host.Facts) bool {
	return older(facts.Firewall.Kernel, "5.7") ||
		slices.ContainsFunc(facts.Interfaces, func(device host.Interface) bool { return device.Driver == "vmxnet3" })
}

func chooseBackend(in Inputs) config.Backend {
	switch {
	case in.Cluster.Backend == config.BackendNone:
		return config.BackendNone
	case in.Overlay.Tailscale:
		return BackendTailscale
	}
	return cmp.Or(in.Overlay.Conf.Backend, in.Cluster.Backend, config.BackendVXLAN)
}

func checkBackend(in Inputs, backend config.Backend) error {
	switch backend {
	case config.BackendHostGW:
		if in.Cluster.FlannelExternalIP {
			return health.New("host-gw-external", "flannel-backend host-gw needs a link that all nodes share, so it cannot use flannel-external-ip").
				Fix("set flannel-backend to vxlan or wireguard-native on the servers, or remove flannel-external-ip")
		}
	case config.BackendVXLAN, config.BackendWireGuard, config.BackendNone, BackendTailscale:
	default:
		return health.New("unknown-backend", "the cluster's flannel-backend is %q, which this version of skerry does not have", backend).
			Fix("upgrade this node, or set flannel-backend to vxlan, host-gw, wireguard-native or none on the servers")
	}
	for _, network := range in.Overlay.Conf.Networks {
		if !slices.Contains(in.Cluster.PodRanges, network) {
			return health.New("flannel-conf", "flannel-conf has the network %s, but cluster-cidr is %v", network, in.Cluster.PodRanges).
				Fix("make the two agree, or remove the network from the file")
		}
	}
	return nil
}

func (o *Overlay) decideMTU(wanted, overhead int, ipv6 bool) ([]health.Problem, error) {
	fits := o.LinkMTU - overhead
	if ipv6 {
		// Below this the kernel takes IPv6 off a device. The outer packets are fragmented instead.
		fits = max(fits, minIPv6MTU)
	}
	o.PodMTU = cmp.Or(wanted, fits)
	switch {
	case ipv6 && o.PodMTU < minIPv6MTU:
		return nil, health.New("mtu-too-small", "flannel-mtu is %d, but IPv6 pods need %d", wanted, minIPv6MTU).
			Fix("set flannel-mtu to %d or more, or remove it", minIPv6MTU)
	case o.PodMTU > fits:
		return []health.Problem{health.New("mtu-too-large", "flannel-mtu is %d, but only %d fits %s over %s", wanted, fits, o.Backend, o.Interface).
			Fix("set flannel-mtu to %d or less, or remove it", fits)}, nil
	case wanted > 0:
		o.LinkMTU = min(o.LinkMTU, wanted+overhead)
	}
	return nil, nil
}
