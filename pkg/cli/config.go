package cli

import (
	"github.com/urfave/cli/v3"

	"skerry/pkg/agent/lastrun"
	"skerry/pkg/config"
	"skerry/pkg/config/command"
	"skerry/pkg/server/userfiles"
	"skerry/pkg/upstream/tools"
)

var configProbes = command.Probes{
	IPv6Only: hostIsIPv6Only, FlagNames: tools.FlagNames, LastRun: lastrun.Read,
	UnreadFiles: userfiles.Unread, BadFiles: userfiles.Refused,
	WasServer: func() bool { return lastrun.ServerName(currentDataDir()) != "" },
}

func configCommand() *cli.Command { return command.New(configProbes) }

func configFlags(role config.Role) []cli.Flag { return command.Flags(role) }
