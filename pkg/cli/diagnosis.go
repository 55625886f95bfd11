package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/urfave/cli/v3"

	"skerry/pkg/agent"
	"skerry/pkg/agent/lastrun"
	"skerry/pkg/cli/environ"
	"skerry/pkg/config"
	"skerry/pkg/config/command"
	"skerry/pkg/diag"
	"skerry/pkg/diag/screen"
	"skerry/pkg/install"
	"skerry/pkg/network/host"
	"skerry/pkg/nodeapi"
	"skerry/pkg/server"
	"skerry/pkg/server/userfiles"
)

// ExitStatus ends a command that has already said why. Any other error exits with 1.
type ExitStatus int

const (
	foundTrouble ExitStatus = 2
	cannotTell   ExitStatus = 3
)

func (ExitStatus) Error() string { return "" }

// printReport prints a report's JSON form, or has show print the one for people.
func printReport[Report any](cmd *cli.Command, report Report, show func(screen.Screen, Report)) error {
	if wantsJSON(cmd) {
		return command.PrintJSON(cmd.Root().Writer, report)
	}
	show(screen.New(cmd.Root().Writer), report)
	return nil
}

// findFirewallTools helps where sudo or cron has left sbin out of PATH.
func findFirewallTools() error {
	return os.Setenv("PATH", os.Getenv("PATH")+":/usr/local/sbin:/usr/sbin:/sbin")
}

func onlyFlags(ctx context.Context, cmd *cli.Command) (context.Context, error) {
	if cmd.Args().Present() {
		return ctx, fmt.Errorf("%s takes only flags; `%[1]s --help` lists them", cmd.FullName())
	}
	return ctx, nil
}

func beforeDiagnosis(ctx context.Context, cmd *cli.Command) (context.Context, error) {
	if _, err := onlyFlags(ctx, cmd); err != nil {
		return ctx, err
	}
	if err := findFirewallTools(); err != nil {
		return ctx, err
	}
	return needRoot(ctx, cmd)
}

// thisNode returns the running skerry. This process examines the machine itself if that is down, or is older
// because the binary has just been swapped.
func thisNode(ctx context.Context, cmd *cli.Command) (nodeapi.Node, error) {
	running := nodeapi.Local()
	switch err := running.Check(ctx); {
	case errors.Is(err, nodeapi.ErrDown):
		return &diag.Examiner{Source: stoppedNode{cmd}}, nil
	case errors.Is(err, nodeapi.ErrTooOld):
		return &diag.Examiner{Source: running}, nil
	default:
		return running, err
	}
}

// stoppedNode pieces a node's status together from the configuration and the disk.
type stoppedNode struct{ cmd *cli.Command }

// Redact has no secrets of its own to mask.
func (stoppedNode) Redact(_ context.Context, text string) (string, error) { return text, nil }

func (s stoppedNode) Status(context.Context, time.Duration) (node nodeapi.Status, err error) {
	found, err := host.Read()
	if err != nil {
		return node, fmt.Errorf("read the host's network: %w", err)
	}
	usual, err := defaultConfig()
	if err != nil {
		return node, err
	}
	result, err := configOnDisk(s.cmd)
	mistakes, invalid := errors.AsType[config.Errors](err)
	if invalid {
		result.Config = usual
	} else if err != nil {
		return node, err
	}
	if !s.cmd.IsSet("data-dir") {
		result.Config.DataDir = string(lastrun.DataDir())
	}
	if !invalid {
		result.Warnings = slices.Concat(result.Warnings, userfiles.Refused(result), userfiles.Unread(result))
	}
	node = agent.Examine(result.Config, usual.Cluster, found, server.Listeners)
	node.Problems = slices.Concat(mistakes, result.Warnings, node.Problems)
	return node, nil
}

// configOnDisk reads what the installed service would, unless flags say otherwise.
func configOnDisk(cmd *cli.Command) (config.Result, error) {
	record, err := install.Installed()
	if err != nil {
		return config.Result{}, err
	}
	if record.ConfigFile != "" {
		environ.SetDefault("SKERRY_CONFIG_FILE", record.ConfigFile)
	}
	in, err := command.Input(cmd, "", configProbes)
	if err != nil {
		return config.Result{}, err
	}
	in.Role = cmp.Or(in.Role, record.Role)
	return config.Load(in)
}

func defaultConfig() (config.Config, error) {
	hostname, _ := os.Hostname() // No name is treated as a bad one, below.
	in := config.Input{
		Role: config.RoleServer, File: os.DevNull, Getenv: func(string) string { return "" },
		Hostname: hostname, IPv6Only: host.IPv6Only(),
	}
	result, err := config.Load(in)
	if err != nil { // a host name that no node can have, which node-name may well replace
		in.Hostname = "localhost"
		result, err = config.Load(in)
	}
	return result.Config, err
}
