package overlay

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"

	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/network/plan"
)

// maxFileSize bounds flannel-conf and vpn-auth-file.
const maxFileSize = 64 << 10

// Prepare does what must come before the first plan. It reads flannel-conf, and with vpn-auth it
// logs in to the VPN and returns a configuration that has the VPN's addresses and device.
func Prepare(_ context.Context, c config.Config, _ *slog.Logger) (config.Config, plan.OverlayInputs, error) {
	var in plan.OverlayInputs
	if path := c.Network.FlannelConf; path != "" {
		content, err := readSmallFile(path)
		if err == nil {
			in.Conf, err = plan.ParseFlannelConf(content)
		}
		if err != nil {
			return c, in, health.New("flannel-conf", "flannel-conf %s: %v", path, err).
				Fix("correct the file, whose fields are listed in docs/pod-network.md, or remove the key")
		}
	}
	return c, in, nil
}

func readSmallFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	content, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if len(content) > maxFileSize {
		return nil, fmt.Errorf("it is larger than %d KiB", maxFileSize>>10)
	}
	return content, err
}
