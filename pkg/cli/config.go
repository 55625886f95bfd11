package cli

import (
	"github.com/urfave/cli/v3"

	"skerry/pkg/agent/lastrun"
	"skerry/pkg/config"
	"skerry/pkg/config/command"
	"skerry/pkg/health"
	"skerry/pkg/upstream/tools"
)

var configProbes = command.Probes{IPv6Only: hostIsIPv6Only, FlagNames: tools.FlagNames, LastRun: lastrun.Read}

func configCommand() *cli.Command { return command.New(configProbes) }

func configFlags(role config.Role) []cli.Flag { return command.Flags(role) }

// loadConfig returns the configuration of a server or agent command, and the warnings about it.
func loadConfig(cmd *cli.Command, role config.Role) (config.Config, []health.Problem, error) {
	result, err := command.Load(cmd, role, configProbes)
	return result.Config, result.Warnings, err
}
