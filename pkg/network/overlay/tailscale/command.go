// Package tailscale is the backend of vpn-auth. It logs the host in to a tailnet and advertises
// the node's pod ranges there, through the tailscale command. tailscaled does the routing.
package tailscale

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os/exec"
	"strings"
	"time"

	"skerry/pkg/config"
	"skerry/pkg/health"
)

const commandTimeout = 45 * time.Second

// status is part of what `tailscale status --json` prints.
type status struct {
	BackendState string
	TUN          bool
	HaveNodeKey  bool
	TailscaleIPs []netip.Addr
	Self         struct{ AllowedIPs []netip.Prefix }
}

// prefs is part of what `tailscale debug prefs` prints.
type prefs struct {
	RouteAll        bool
	AdvertiseRoutes []netip.Prefix
}

// run runs tailscale with secret on its standard input, and keeps that out of the error.
func run(ctx context.Context, secret config.Secret, args ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, "tailscale", args...)
	cmd.Stdin, cmd.Stderr, cmd.WaitDelay = strings.NewReader(secret.Reveal()), &stderr, time.Second/2
	out, err := cmd.Output()
	switch {
	case errors.Is(err, exec.ErrNotFound):
		return nil, health.New("no-tailscale", "vpn-auth needs the tailscale command, which is not on PATH").
			Fix("install Tailscale and start tailscaled, or remove vpn-auth")
	case err == nil:
		return out, nil
	}
	said := stderr.String()
	if secret != "" {
		said = strings.ReplaceAll(said, secret.Reveal(), config.Masked)
	}
	return nil, fmt.Errorf("`tailscale %s` ended with %w: %.300s", args[0], err, strings.Join(strings.Fields(said), " "))
}

func read[T any](ctx context.Context, args ...string) (value T, err error) {
	out, err := run(ctx, "", args...)
	if err == nil {
		err = json.Unmarshal(out, &value)
	}
	if _, known := health.As(err); err != nil && !known {
		err = health.New("no-tailscaled", "vpn-auth needs tailscaled, but %v", err).Fix("start tailscaled, or remove vpn-auth")
	}
	return value, err
}

func readStatus(ctx context.Context) (status, error) {
	return read[status](ctx, "status", "--json", "--peers=false")
}
