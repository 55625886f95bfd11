package join

import (
	"context"
	"net/netip"
	"time"

	"skerry/pkg/joinapi"
	"skerry/pkg/network/plan"
)

// switchTime is how long the other nodes take to hear of a new backend. Until then they would send to the
// newcomer in clear.
const switchTime = 7 * time.Second

// protect moves the cluster to WireGuard before it admits a node whose pod traffic would cross a public network.
func (s *Server) protect(ctx context.Context, e joinapi.CertRequest) error {
	if shared := s.Shared.Get(); shared.Settings.ClearByDefault() {
		reason := exposure(e, shared)
		if reason == "" {
			return nil
		}
		reason = "node " + e.Node + " joined, and " + reason
		if err := s.Encrypt(ctx, reason); err != nil {
			return err
		}
		if last := s.encrypted.Swap(new(time.Now())); last == nil || time.Since(*last) > switchTime {
			s.Log.Info("the pod network changes to WireGuard, on UDP port 51820: " + reason)
		}
	}
	if since := s.encrypted.Load(); since != nil && time.Since(*since) < switchTime {
		return joinapi.ErrStarting
	}
	return nil
}

func exposure(e joinapi.CertRequest, shared Shared) string {
	for _, server := range shared.Servers {
		var addrs []netip.Addr
		for _, addr := range server.Addrs {
			addrs = append(addrs, addr.Addr())
		}
		if reason := plan.Exposure(e.Addrs, addrs, shared.Settings.FlannelExternalIP); reason != "" && server.Name != e.Node {
			return reason
		}
	}
	switch {
	case e.Encrypted:
		return "it had WireGuard before the cluster was restored"
	case e.Remote:
		return "it reaches the servers only through a NAT or a public network"
	}
	return ""
}
