package overlay

import (
	"context"
	"fmt"
	"log/slog"

	"skerry/pkg/atomicfile"
	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/overlay/tailscale"
	"skerry/pkg/network/plan"
)

// maxFileSize bounds flannel-conf and vpn-auth-file.
const maxFileSize = 64 << 10

// Prepare does what must come before the first plan. It reads flannel-conf, and with vpn-auth it
// logs in to the VPN and returns a configuration that has the VPN's addresses.
func Prepare(ctx context.Context, c config.Config, log *slog.Logger) (config.Config, plan.OverlayInputs, error) {
	in, err := Foresee(c)
	if err != nil || !in.Tailscale {
		return c, in, err
	}
	vpn, err := readVPNAuth(c.Network)
	if err != nil {
		return c, in, err
	}
	addrs, err := tailscale.Login(ctx, vpn, log)
	if err != nil {
		return c, in, err
	}
	if len(c.Network.NodeIPs) > 0 || c.Network.FlannelIface != "" || c.Control.AdvertiseAddress.IsValid() {
		log.Warn("vpn-auth overrides node-ip, flannel-iface and advertise-address with Tailscale's")
	}
	c.Network.NodeIPs, c.Network.FlannelIface = addrs, ""
	if c.Role == config.RoleServer {
		c.Control.AdvertiseAddress, _ = ipfamily.Of(c.Cluster.APIServiceAddr()).Addr(addrs)
	}
	return c, in, nil
}

// Foresee returns the inputs that Prepare would, and logs in nowhere.
func Foresee(c config.Config) (plan.OverlayInputs, error) {
	in := plan.OverlayInputs{Tailscale: c.Network.VPNAuth != "" || c.Network.VPNAuthFile != ""}
	if path := c.Network.FlannelConf; path != "" {
		content, err := readSmallFile(path)
		if err == nil {
			in.Conf, err = plan.ParseFlannelConf(content)
		}
		if err != nil {
			return in, health.New("flannel-conf", "flannel-conf %s: %v", path, err).
				Fix("correct the file, whose fields are listed in docs/pod-network.md, or remove the key")
		}
	}
	return in, nil
}

func readVPNAuth(network config.Network) (config.VPN, error) {
	key, text := "vpn-auth", network.VPNAuth
	if network.VPNAuthFile != "" {
		content, err := readSmallFile(network.VPNAuthFile)
		if err != nil {
			return config.VPN{}, health.New("vpn-auth", "vpn-auth-file cannot be read: %v", err).
				Fix("point it at a file that holds name=tailscale,joinKey=KEY")
		}
		key, text = "vpn-auth-file "+network.VPNAuthFile, config.Secret(content)
	}
	vpn, err := config.ParseVPNAuth(text)
	if err != nil {
		return vpn, health.New("vpn-auth", "%s is malformed", key).Fix("%v", err)
	}
	return vpn, nil
}

func readSmallFile(path string) ([]byte, error) {
	content, err := atomicfile.ReadStart(path, maxFileSize+1)
	if len(content) > maxFileSize {
		return nil, fmt.Errorf("it is larger than %d KiB", maxFileSize>>10)
	}
	return content, err
}
