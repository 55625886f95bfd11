package cli

import (
	"context"
	"errors"
	"os"

	"github.com/urfave/cli/v3"

	"skerry/pkg/config/command"
	"skerry/pkg/health"
	"skerry/pkg/install"
)

// The role is a bare word and no subcommand, which would hide the flags before it.
func installCommand() *cli.Command {
	return &cli.Command{
		Name: "install", Usage: "Install or upgrade this binary as a service, and wait until the node is ready",
		ArgsUsage: "[server|agent]", Flags: command.Flags(""), Before: needRoot, Action: runInstall,
	}
}

func runInstall(ctx context.Context, cmd *cli.Command) error {
	options, unused, optionsErr := install.OptionsFrom(os.Environ(), os.Args)
	input, repeated, inputErr := command.InputWithRole(cmd, configProbes)
	if err := errors.Join(optionsErr, inputErr); err != nil {
		return err
	}
	installer := install.Installer{
		Options: options, Input: input, Environ: os.Environ(), Warnings: append(unused, repeated...), Out: cmd.Root().Writer,
	}
	for _, tool := range toolCommands() {
		installer.Tools = append(installer.Tools, tool.Name)
	}
	return installer.Run(ctx)
}

func needRoot(ctx context.Context, cmd *cli.Command) (context.Context, error) {
	if os.Geteuid() != 0 {
		return ctx, health.New("not-root", "%s must run as root", cmd.FullName()).Fix("run it with sudo")
	}
	return ctx, nil
}
