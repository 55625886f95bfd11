package dataplane

import (
	"context"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/latest"
	"skerry/pkg/lifecycle"
	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/servicelb/model"
	"skerry/pkg/reconcile"
)

// Sweeper deletes the conntrack entries that a change has made wrong. A flow keeps its first packet's fate for as
// long as it is busy, so it would stay on a backend that has gone. It reads the table apart from the sync, which a
// large one would hold up.
type Sweeper struct {
	wake latest.Signal

	mu      sync.Mutex // held while the kernel's rules change, so that they are never ahead of state
	state   model.State
	index   *model.Index // of state, once a sweep has needed it
	touched map[model.Socket]model.Frontend
}

// NewSweeper returns a sweeper that has nothing to do.
func NewSweeper() *Sweeper {
	return &Sweeper{touched: map[model.Socket]model.Frontend{}}
}

// Change has program take the kernel's rules from before to after. A sweep follows, unless that fails.
func (s *Sweeper) Change(before, after model.State, program func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := program(); err != nil {
		return err
	}
	s.state, s.index = after, nil
	same := map[string]bool{"": true}
	for name, target := range after.Targets {
		same[name] = target.Equal(before.Targets[name])
	}
	gone := make(map[model.Frontend]bool, len(before.Frontends))
	for _, f := range before.AllFrontends() {
		gone[f] = true
	}
	for _, f := range after.AllFrontends() {
		if !gone[f] || !same[f.Inside] || !same[f.Outside] {
			s.touched[f.Socket] = f
		}
		delete(gone, f)
	}
	proxied := map[model.Socket]bool{}
	for _, f := range before.Proxied {
		proxied[f.Socket] = true
	}
	for f := range gone {
		if proxied[f.Socket] { // kube-proxy takes it back, and open connections may go on.
			f.Outside = ""
		}
		s.touched[f.Socket] = f
	}
	if len(s.touched) > 0 {
		s.wake.Raise()
	}
	return nil
}

// Run sweeps after each change until ctx ends.
func (s *Sweeper) Run(ctx context.Context, log *slog.Logger) {
	reconcile.Loop{Inputs: []reconcile.Input{&s.wake}}.Run(ctx, func(ctx context.Context, _ bool) reconcile.Next {
		filter := s.begin()
		defer s.end()
		if len(filter.touched) == 0 {
			return reconcile.Done
		}
		started := time.Now()
		for _, family := range []netlink.InetFamily{unix.AF_INET, unix.AF_INET6} {
			if _, err := netlink.ConntrackDeleteFilters(netlink.ConntrackTable, family, filter); err != nil {
				log.Debug("deleting stale conntrack entries", "error", err)
			}
		}
		// However often endpoints change, sweeping takes at most a third of a core.
		lifecycle.Sleep(ctx, 2*time.Since(started))
		return reconcile.Done
	})
}

func (s *Sweeper) begin() stale {
	s.mu.Lock()
	defer s.mu.Unlock()
	filter := stale{sweeper: s, touched: s.touched}
	s.touched = map[model.Socket]model.Frontend{}
	return filter
}

func (s *Sweeper) end() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.index = nil
}

// current returns the kernel's rules as they are now, and what they last had at a frontend's socket.
// They may have changed since the sweep began, and older rules would condemn the flows that newer ones made.
func (s *Sweeper) current(frontend model.Frontend) (*model.Index, model.Frontend) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.index == nil {
		s.index = s.state.Index()
	}
	if later, touched := s.touched[frontend.Socket]; touched {
		frontend = later
	}
	return s.index, frontend
}

type stale struct {
	sweeper *Sweeper
	touched map[model.Socket]model.Frontend
}

var protocolsByNumber = map[uint8]corev1.Protocol{
	unix.IPPROTO_TCP: corev1.ProtocolTCP, unix.IPPROTO_UDP: corev1.ProtocolUDP, unix.IPPROTO_SCTP: corev1.ProtocolSCTP,
}

// Called returns the socket that a connection's client has called.
func Called(flow *netlink.ConntrackFlow) model.Socket {
	port := model.Port{Protocol: protocolsByNumber[flow.Forward.Protocol], Number: flow.Forward.DstPort}
	return model.Socket{Addr: ipfamily.AddrOf(flow.Forward.DstIP), Port: port}
}

// MatchConntrackFlow lets an established TCP connection finish on a backend that is no longer
// chosen, but not at a port that is gone, or from a client that is no longer admitted.
func (s stale) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	socket := Called(flow)
	frontend, touched := s.touched[socket]
	if !touched || socket.Addr.IsLoopback() {
		return false
	}
	client := ipfamily.AddrOf(flow.Forward.SrcIP)
	index, frontend := s.sweeper.current(frontend)
	target, served := index.Target(socket, client)
	tcp, isTCP := flow.ProtoInfo.(*netlink.ProtoInfoTCP)
	established := isTCP && tcp.State != nl.TCP_CONNTRACK_SYN_SENT
	endpoint := model.Endpoint{Addr: netip.AddrPortFrom(ipfamily.AddrOf(flow.Reverse.SrcIP), flow.Reverse.SrcPort), NextHop: model.NextHop(flow.Mark >> 24)}
	switch {
	case endpoint.NextHop == 0: // it began before the port was published
		return served && !established
	case !served:
		return !established || frontend.Outside != ""
	case !target.Sources.Admit(client):
		return true
	}
	return !established && !slices.ContainsFunc(target.Endpoints, func(e model.Endpoint) bool {
		return e.Destination() == endpoint.Addr && e.NextHop == endpoint.NextHop
	})
}
