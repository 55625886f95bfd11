package tailscale

import (
	"context"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"time"

	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/lifecycle"
)

const (
	pollEvery = 250 * time.Millisecond
	// quietWait is how long Login waits before it says so.
	quietWait = 3 * time.Second
)

// Login brings the host onto the tailnet and returns its addresses there. It accepts an existing
// login as it is, and waits while tailscaled is still starting.
func Login(ctx context.Context, vpn config.VPN, log *slog.Logger) ([]netip.Addr, error) {
	grace, raised, said := health.Grace{Period: quietWait}, false, false
	for ; ; lifecycle.Sleep(ctx, pollEvery) {
		s, err := readStatus(ctx)
		addrs := onHost(s.TailscaleIPs)
		switch {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case err != nil:
			return nil, err
		case !s.TUN:
			return nil, health.New("tailscale-no-tun", "vpn-auth needs a network device, but tailscaled runs with userspace networking").
				Fix("start tailscaled without --tun=userspace-networking")
		case s.BackendState == "NeedsMachineAuth":
			return nil, health.New("tailscale-unapproved", "vpn-auth logged this machine in, but the tailnet has not approved it").
				Fix("approve it in the tailnet's admin console, or use a pre-approved joinKey")
		case s.BackendState == "Running" && len(addrs) > 0:
			if !raised && (vpn.ControlURL != "" || len(vpn.ExtraArgs) > 0) {
				log.Info("this host is logged in to Tailscale, so the controlServerURL and extraArgs of vpn-auth are " +
					"not applied again; after a change to them, run `tailscale logout` and restart skerry")
			}
			return addrs, nil
		case !raised && (s.BackendState == "NeedsLogin" || s.BackendState == "Stopped" || s.BackendState == "NoState" && !s.HaveNodeKey):
			if raised = true; s.BackendState == "Stopped" && s.HaveNodeKey {
				_, err = run(ctx, "", "up") // with no flags it keeps every setting
			} else {
				_, err = run(ctx, vpn.JoinKey, upArgs(vpn)...)
			}
			if err != nil && ctx.Err() == nil {
				return nil, health.New("tailscale-login", "vpn-auth cannot log in: %v", err).Fix("check its joinKey, controlServerURL and extraArgs")
			}
		case !said && grace.Over(time.Now(), true):
			said = true
			log.Info("waiting for tailscaled to connect; its state is " + s.BackendState)
		}
	}
}

// upArgs leaves the key out, where ps would show it.
func upArgs(vpn config.VPN) []string {
	args := []string{"up", "--auth-key=file:/dev/stdin", "--timeout=30s", "--reset"}
	if vpn.ControlURL != "" {
		args = append(args, "--login-server="+vpn.ControlURL)
	}
	return append(args, vpn.ExtraArgs...)
}

// onHost returns those of addrs that a device has. A host may lack IPv6.
func onHost(addrs []netip.Addr) []netip.Addr {
	held, _ := net.InterfaceAddrs() // With none, Login asks again.
	return slices.DeleteFunc(slices.Clone(addrs), func(addr netip.Addr) bool {
		return !slices.ContainsFunc(held, func(h net.Addr) bool {
			network, ok := h.(*net.IPNet)
			return ok && network.IP.Equal(addr.AsSlice())
		})
	})
}
