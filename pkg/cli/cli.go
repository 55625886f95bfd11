// Package cli is skerry's command line: each command parses, calls and prints.
package cli

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"

	"github.com/urfave/cli/v3"

	"skerry/pkg/config"
	"skerry/pkg/config/command"
	"skerry/pkg/version"
)

// storedCheck returns what tells a stored object that this Kubernetes cannot read. Only a restore pays for making it.
type storedCheck = func() func(value []byte) error

// Main runs a command of skerry's own.
func Main(args []string, check storedCheck) error {
	// The copy is needed: the originals are the memory that ps shows, and secrets are blanked there.
	args = hideSecrets(args)
	return rootCommand(slices.Clone(args), check).Run(context.Background(), command.CommandFirst(args, "server", "agent", "install"))
}

func rootCommand(args []string, check storedCheck) *cli.Command {
	commands := []*cli.Command{
		runCommand(config.RoleServer, args, check), runCommand(config.RoleAgent, args, check), command.New(configProbes),
		installCommand(), upgradeCommand(), killallCommand(), uninstallCommand(),
		statusCommand(), doctorCommand(), traceCommand(), uiCommand(),
	}
	commands = append(commands, snapshotCommand(check), tokenCommand(), certificateCommand(), secretsEncryptCommand(), memberCommand(), nodeCommand())
	commands = append(commands, toolCommands()...)
	printVersion := func(_ context.Context, cmd *cli.Command) error {
		_, err := fmt.Fprintf(cmd.Root().Writer, "skerry version %s (%s)\ngo version %s\n", version.String(), version.Commit(), runtime.Version())
		return err
	}
	root := &cli.Command{
		Name: "skerry", Usage: "Kubernetes in one binary",
		Commands: append(commands, &cli.Command{Name: "version", Usage: "Print the version", Action: printVersion}),
		Flags:    []cli.Flag{&cli.BoolFlag{Name: "version", Aliases: []string{"v"}, Usage: "print the version", Local: true}},
		Action: func(ctx context.Context, cmd *cli.Command) error {
			switch {
			case cmd.Bool("version"):
				return printVersion(ctx, cmd)
			case cmd.Args().Present():
				return fmt.Errorf("there is no command %.40q; `skerry help` lists them", cmd.Args().First())
			}
			return cli.ShowRootCommandHelp(cmd)
		},
		Before: func(ctx context.Context, cmd *cli.Command) (context.Context, error) {
			if cmd.Bool("version") && cmd.Args().Present() {
				return ctx, errors.New("--version takes no command; a command's own -v goes after its name")
			}
			return ctx, nil
		},
		EnableShellCompletion:           true,
		ConfigureShellCompletionCommand: func(cmd *cli.Command) { cmd.Hidden = false },
		ExitErrHandler:                  func(context.Context, *cli.Command, error) {},
	}
	briefUsageErrors(root)
	return root
}

// briefUsageErrors keeps a page of help from burying the one line that matters.
func briefUsageErrors(cmd *cli.Command) {
	cmd.OnUsageError = func(_ context.Context, cmd *cli.Command, err error, _ bool) error {
		return fmt.Errorf("%w; `%s --help` lists the options", err, cmd.FullName())
	}
	for _, sub := range cmd.Commands {
		briefUsageErrors(sub)
	}
}

// refuseEmpty keeps a shell's variable that was not set from passing for a flag's default.
func refuseEmpty(cmd *cli.Command, flags ...string) error {
	for _, name := range flags {
		if cmd.IsSet(name) && cmd.String(name) == "" {
			return fmt.Errorf("--%s is empty; give it a value, or leave it out", name)
		}
	}
	return nil
}

// toolCommands serve only the help: main runs the tools itself.
func toolCommands() []*cli.Command {
	return []*cli.Command{
		{Name: "kubectl", Usage: "Run kubectl", SkipFlagParsing: true},
		{Name: "crictl", Usage: "Run crictl, the client of the container runtime", SkipFlagParsing: true},
		{Name: "ctr", Usage: "Run ctr, containerd's own client", SkipFlagParsing: true},
	}
}
