package overlay

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"reflect"
	"sync"

	"github.com/flannel-io/flannel/pkg/backend"
	_ "github.com/flannel-io/flannel/pkg/backend/hostgw" // registers host-gw
	_ "github.com/flannel-io/flannel/pkg/backend/vxlan"  // registers vxlan
	"github.com/flannel-io/flannel/pkg/ip"
	"github.com/flannel-io/flannel/pkg/lease"
	"github.com/flannel-io/flannel/pkg/subnet"
	"github.com/vishvananda/netlink"

	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/netdev"
	"skerry/pkg/network/plan"
)

// leases is the part of the pod network that flannel's own backends can build: IPv4 pods over
// IPv4. It is their subnet.Manager, and answers from the plan, so it needs no API server.
type leases struct {
	overlay plan.Overlay
	cluster netip.Prefix
	own     peerLease
	peers   []peerLease
}

// peerLease is one node's pod range, and the address at which this node reaches it.
type peerLease struct {
	podRange netip.Prefix
	addr     netip.Addr
	mac      netdev.MAC
}

// flannel runs one of flannel's backends. These act on events alone and forget nothing, so each
// set of leases gets a fresh run, and so does each repair.
type flannel struct {
	leases leases
	cancel context.CancelFunc
}

// stopUnless ends a run that has other leases than these, so that it cannot restore stale routes.
func (f *flannel) stopUnless(current leases) {
	if f.cancel != nil && !reflect.DeepEqual(f.leases, current) {
		f.cancel()
		f.cancel = nil
	}
}

func (f *flannel) start(ctx context.Context, current leases) error {
	if f.cancel != nil {
		f.cancel()
	}
	ctx, f.cancel = context.WithCancel(ctx)
	f.leases = current

	// The vxlan backend exits the process if it cannot subscribe, so find that out first.
	tried, updates := make(chan struct{}), make(chan netlink.LinkUpdate, 64)
	defer close(tried)
	if err := netlink.LinkSubscribe(updates, tried); err != nil {
		return fmt.Errorf("watch devices: %w", err)
	}
	parent, err := current.parent()
	if err != nil {
		return err
	}
	config, err := current.GetNetworkConfig(ctx)
	if err != nil {
		return err
	}
	builder, err := backend.NewManager(ctx, current, parent).GetBackend(config.BackendType)
	if err != nil {
		return err
	}
	network, err := builder.RegisterNetwork(ctx, new(sync.WaitGroup), config)
	if err != nil {
		return err
	}
	go network.Run(ctx)
	return nil
}

// parent leaves IfaceName empty, which keeps flannel from making a lost VXLAN device again with
// an address of its own choice.
func (l leases) parent() (*backend.ExternalInterface, error) {
	parent := &backend.ExternalInterface{Iface: &net.Interface{}, IfaceAddr: l.own.addr.AsSlice(), ExtAddr: l.own.addr.AsSlice()}
	var err error
	if l.overlay.Port == 0 {
		parent.Iface, err = net.InterfaceByName(l.overlay.Interface)
	}
	return parent, err
}

func (l leases) GetNetworkConfig(context.Context) (*subnet.Config, error) {
	settings, err := json.Marshal(struct {
		VNI, Port, MTU int
		GBP            bool
	}{l.overlay.VXLAN.VNI, int(l.overlay.Port), l.overlay.PodMTU + plan.VXLANOverhead(ipfamily.IPv4), l.overlay.VXLAN.GBP})
	return &subnet.Config{EnableIPv4: true, Network: ip4Net(l.cluster), BackendType: string(l.overlay.Backend), Backend: settings}, err
}

func (l leases) AcquireLease(_ context.Context, attrs *lease.LeaseAttrs) (*lease.Lease, error) {
	return &lease.Lease{EnableIPv4: true, Subnet: ip4Net(l.own.podRange), Attrs: *attrs}, nil
}

func (l leases) WatchLeases(ctx context.Context, receiver chan []lease.LeaseWatchResult) error {
	defer close(receiver)
	var all []lease.Lease
	for _, peer := range l.peers {
		all = append(all, lease.Lease{EnableIPv4: true, Subnet: ip4Net(peer.podRange), Attrs: lease.LeaseAttrs{
			PublicIP:    ip.FromIP(peer.addr.AsSlice()),
			BackendType: string(l.overlay.Backend),
			BackendData: fmt.Appendf(nil, `{"VNI":%d,"VtepMAC":"%s"}`, l.overlay.VXLAN.VNI, peer.mac),
		}})
	}
	select {
	case receiver <- []lease.LeaseWatchResult{{Snapshot: all}}:
	case <-ctx.Done():
	}
	<-ctx.Done()
	return nil
}

func (l leases) GetStoredMacAddresses(context.Context) (ipv4, ipv6 string) {
	return l.own.mac.String(), ""
}

func (l leases) GetStoredPublicIP(context.Context) (ipv4, ipv6 string) {
	return l.own.addr.String(), ""
}

func (leases) Name() string { return "skerry" }

// The rest of subnet.Manager serves flanneld's main loop, which does not run here.

func (leases) HandleSubnetFile(string, *subnet.Config, bool, ip.IP4Net, ip.IP6Net, int) error {
	return errors.ErrUnsupported
}

func (leases) RenewLease(context.Context, *lease.Lease) error { return errors.ErrUnsupported }

func (leases) WatchLease(context.Context, ip.IP4Net, ip.IP6Net, chan []lease.LeaseWatchResult) error {
	return errors.ErrUnsupported
}

func (leases) CompleteLease(context.Context, *lease.Lease, *sync.WaitGroup) error {
	return errors.ErrUnsupported
}

func ip4Net(prefix netip.Prefix) ip.IP4Net {
	return ip.IP4Net{IP: ip.FromIP(prefix.Addr().AsSlice()), PrefixLen: uint(prefix.Bits())}
}
