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
	"skerry/pkg/config"
	"skerry/pkg/config/command"
	"skerry/pkg/diag/screen"
	"skerry/pkg/health"
	"skerry/pkg/install"
	"skerry/pkg/network/host"
	"skerry/pkg/nodeapi"
	"skerry/pkg/server"
)

// exitStatus ends a command that has already said why. Any other error exits with 1.
type exitStatus int

const (
	foundTrouble exitStatus = 2
	cannotTell   exitStatus = 3
)

func (exitStatus) Error() string { return "" }

// printable is a report that has a form for people besides its JSON form.
type printable interface{ Print(screen.Screen) }

func printReport(cmd *cli.Command, report printable) error {
	if wantsJSON(cmd) {
		return command.PrintJSON(cmd.Root().Writer, report)
	}
	report.Print(screen.New(cmd.Root().Writer))
	return nil
}

// beforeDiagnosis also finds the firewall's commands where sudo or cron has left sbin out of PATH.
func beforeDiagnosis(ctx context.Context, cmd *cli.Command) (context.Context, error) {
	if cmd.Args().Present() {
		return ctx, fmt.Errorf("%s takes only flags; `%[1]s --help` lists them", cmd.FullName())
	}
	if err := os.Setenv("PATH", os.Getenv("PATH")+":/usr/local/sbin:/usr/sbin:/sbin"); err != nil {
		return ctx, err
	}
	return needRoot(ctx, cmd)
}

// thisNode asks the running skerry, which waits for its API as long as patience says. If that is
// down, the snapshot is pieced together from the configuration and the disk.
func thisNode(ctx context.Context, cmd *cli.Command, patience time.Duration, facts func() (host.Facts, error)) (nodeapi.Node, error) {
	node, err := nodeapi.Fetch(ctx, nodeapi.Socket, patience)
	if err == nil {
		return node, nil
	}
	if stuck, is := health.As(err); is {
		return node, stuck
	}
	found, err := facts()
	if err != nil {
		return node, fmt.Errorf("read the host's network: %w", err)
	}
	usual, err := defaultConfig()
	if err != nil {
		return node, err
	}
	result, err := configOnDisk(cmd)
	mistakes, invalid := errors.AsType[config.Errors](err)
	if invalid {
		result.Config = usual
	} else if err != nil {
		return node, err
	}
	if !cmd.IsSet("data-dir") {
		result.Config.DataDir = string(currentDataDir())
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
		setDefault("SKERRY_CONFIG_FILE", record.ConfigFile)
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
	in := config.Input{Role: config.RoleServer, File: os.DevNull, Getenv: func(string) string { return "" }, Hostname: hostname, IPv6Only: hostIsIPv6Only()}
	result, err := config.Load(in)
	if err != nil { // a host name that no node can have, which node-name may well replace
		in.Hostname = "localhost"
		result, err = config.Load(in)
	}
	return result.Config, err
}
