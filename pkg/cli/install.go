package cli

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/urfave/cli/v3"

	"skerry/pkg/agent/teardown"
	"skerry/pkg/config"
	"skerry/pkg/config/command"
	"skerry/pkg/datadir"
	"skerry/pkg/health"
	"skerry/pkg/install"
)

func installCommand() *cli.Command {
	as := func(name, usage string, role config.Role) *cli.Command {
		return &cli.Command{
			Name: name, Usage: usage, Flags: configFlags(role), Before: needRoot,
			Action: func(ctx context.Context, cmd *cli.Command) error { return runInstall(ctx, cmd, role) },
		}
	}
	cmd := as("install", "Install or upgrade this binary as a service, and wait until the node is ready", "")
	cmd.Commands = []*cli.Command{as("server", "Install a server", config.RoleServer), as("agent", "Install an agent", config.RoleAgent)}
	return cmd
}

func runInstall(ctx context.Context, cmd *cli.Command, role config.Role) error {
	options, optionsErr := install.OptionsFrom(os.Getenv)
	input, inputErr := command.Input(cmd, role, configProbes)
	if err := errors.Join(optionsErr, inputErr); err != nil {
		return err
	}
	installer := install.Installer{Options: options, Input: input, Out: cmd.Root().Writer}
	for _, t := range tools {
		installer.Tools = append(installer.Tools, t.name)
	}
	return installer.Run(ctx)
}

func killallCommand() *cli.Command {
	return &cli.Command{
		Name: "killall", Usage: "Stop skerry, end its pods, and undo its changes to the network; keep the data", Before: needRoot,
		Flags: []cli.Flag{dataDirFlag(), &cli.BoolFlag{Name: "at-shutdown", Hidden: true}},
		Action: withInstall(func(ctx context.Context, cmd *cli.Command, record install.Record, dir datadir.Dir) error {
			if !cmd.Bool("at-shutdown") {
				return killall(ctx, record, dir)
			}
			if record.ShuttingDown(ctx) {
				return teardown.EndPods(ctx, dir)
			}
			return nil
		}),
	}
}

func uninstallCommand() *cli.Command {
	return &cli.Command{
		Name: "uninstall", Usage: "Do as killall does, then remove the service, the binary, the configuration and the cluster's data", Before: needRoot,
		Flags: []cli.Flag{
			dataDirFlag(),
			&cli.BoolFlag{Name: "dry-run", Usage: "only print what would be removed"},
			&cli.BoolFlag{Name: "volumes", Usage: "also remove the data directory's storage folder"},
		},
		Action: withInstall(func(ctx context.Context, cmd *cli.Command, record install.Record, dir datadir.Dir) error {
			if !cmd.Bool("dry-run") {
				if err := killall(ctx, record, dir); err != nil {
					return fmt.Errorf("no file was removed, because: %w", err)
				}
			}
			return install.Uninstaller{
				Record: record, Dir: dir, Volumes: cmd.Bool("volumes"), DryRun: cmd.Bool("dry-run"), Out: cmd.Root().Writer,
			}.Run(ctx)
		}),
	}
}

func killall(ctx context.Context, record install.Record, dir datadir.Dir) error {
	if err := record.Stop(ctx); err != nil {
		return err
	}
	claim, err := datadir.Inspect(dir)
	if problem, _ := health.As(err); problem.Code == datadir.InUse {
		return health.New(problem.Code, "a skerry that is not the installed service is running on %s", dir).Fix("stop it first")
	} else if err != nil {
		return err
	}
	defer claim.Release()
	return teardown.Run(ctx, dir)
}

func dataDirFlag() cli.Flag {
	return &cli.StringFlag{Name: "data-dir", Aliases: []string{"d"}, Usage: "the data directory", DefaultText: "the one in use, else the configured one"}
}

// withInstall finds what is installed, and its data directory by the configuration that it really uses.
func withInstall(action func(context.Context, *cli.Command, install.Record, datadir.Dir) error) cli.ActionFunc {
	return func(ctx context.Context, cmd *cli.Command) error {
		if cmd.Args().Present() {
			return fmt.Errorf("%s takes only flags; `%[1]s --help` lists them", cmd.FullName())
		}
		record, err := install.Installed()
		if err != nil {
			return err
		}
		if record.ConfigFile != "" {
			setDefault("SKERRY_CONFIG_FILE", record.ConfigFile)
		}
		dir := currentDataDir()
		if cmd.IsSet("data-dir") {
			dir = datadir.Dir(cmd.String("data-dir"))
		}
		return action(ctx, cmd, record, dir)
	}
}

func needRoot(ctx context.Context, cmd *cli.Command) (context.Context, error) {
	if os.Geteuid() != 0 {
		return ctx, health.New("not-root", "%s must run as root", cmd.FullName()).Fix("run it with sudo")
	}
	return ctx, nil
}
