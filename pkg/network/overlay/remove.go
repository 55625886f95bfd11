package overlay

import (
	"context"
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"

	"skerry/pkg/atomicfile"
	"skerry/pkg/network/netdev"
	"skerry/pkg/network/overlay/tailscale"
)

const (
	// inUseFile, in RunDir, holds the cluster's pod ranges.
	inUseFile = "in-use.json"
	// tailscaleFile, in StateDir, holds what was changed in Tailscale's settings.
	tailscaleFile = "tailscale.json"
)

// Remove takes away what Run left working: devices, routes, the embedded WireGuard, and the routes
// advertised to a tailnet. The directories are those that Run was given.
func Remove(ctx context.Context, stateDir, runDir string) error {
	return errors.Join(removeFromKernel(runDir), tailscale.Withdraw(ctx, filepath.Join(stateDir, tailscaleFile)))
}

func removeFromKernel(runDir string) error {
	file := filepath.Join(runDir, inUseFile)
	podRanges, err := atomicfile.ReadJSON[[]netip.Prefix](file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil {
		_, err = netdev.Apply(netdev.State{Cluster: podRanges})
	}
	if err != nil {
		return err
	}
	return os.Remove(file)
}
