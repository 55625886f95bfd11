package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v3"

	"skerry/pkg/config"
	"skerry/pkg/config/command"
	"skerry/pkg/health"
	"skerry/pkg/server"
	"skerry/pkg/server/admin"
	"skerry/pkg/server/snapshot"
)

func snapshotCommand(check storedCheck) *cli.Command {
	name := func() cli.Flag {
		return &cli.StringFlag{Name: "name", Value: snapshot.OnDemand, Usage: "first part of the snapshots' `NAME`", Validator: func(text string) error {
			_, err := config.ParseSnapshotName(text)
			return err
		}}
	}
	return &cli.Command{
		Name: "snapshot", Aliases: []string{"etcd-snapshot"}, Usage: "Save, list, prune and restore snapshots of the cluster",
		Commands: []*cli.Command{
			{Name: "save", Usage: "Take a snapshot of the running server's cluster", Flags: snapshotFlags(name()), Action: saveSnapshot},
			{Name: "list", Aliases: []string{"ls", "l"}, Usage: "List the snapshots", Flags: snapshotFlags(listFormatFlag()), Action: listSnapshots},
			{Name: "prune", Usage: "Remove this server's snapshots of one name beyond the retention", Flags: snapshotFlags(name()), Action: pruneSnapshots},
			{Name: "delete", ArgsUsage: "NAME...", Usage: "Remove snapshots", Flags: snapshotFlags(), Action: deleteSnapshots},
			{
				Name: "restore", ArgsUsage: "FILE|NAME", Usage: "Replace a stopped server's datastore with a snapshot",
				Action: func(ctx context.Context, cmd *cli.Command) error { return restoreSnapshot(ctx, cmd, check) },
				Flags:  snapshotFlags(&cli.BoolFlag{Name: "skip-unreadable", Usage: "leave out the objects that this Kubernetes cannot read"}),
			},
		},
	}
}

// snapshotAliases returns the short names that k3s's snapshot commands have for a key.
func snapshotAliases(key string) []string {
	switch {
	case key == "etcd-snapshot-dir":
		return []string{"dir"}
	case key == "etcd-snapshot-retention" || key == "etcd-snapshot-compress" || strings.HasPrefix(key, "etcd-s3"):
		return []string{strings.TrimPrefix(key, "etcd-")}
	}
	return nil
}

// snapshotFlags takes every key of a server, and shows those that matter here.
func snapshotFlags(own ...cli.Flag) []cli.Flag {
	return append(own, command.FlagsAdjusted(func(f *config.Flag) {
		f.Aliases = append(slices.DeleteFunc(slices.Clone(f.Aliases), func(alias string) bool { return alias == "o" }), snapshotAliases(f.Name)...)
		f.Hidden = f.Hidden || snapshotAliases(f.Name) == nil && !slices.Contains([]string{"data-dir", "token", "token-file", "cluster-init", "node-name"}, f.Name)
	})...)
}

func snapshotConfig(cmd *cli.Command, leastArgs, mostArgs int) (config.Result, error) {
	if err := cmp.Or(takes(cmd, leastArgs, mostArgs), refuseEmpty(cmd, "etcd-snapshot-dir", "data-dir", "node-name", "token-file")); err != nil {
		return config.Result{}, err
	}
	in, err := command.InputBesideArgs(cmd, config.RoleServer, configProbes)
	if err != nil {
		return config.Result{}, err
	}
	return config.Load(in)
}

// archiveOf starts from the running server's settings, which its own flags may have given it, and
// lets what this command was told take their place.
func archiveOf(cmd *cli.Command, leastArgs, mostArgs int) (snapshot.Archive, error) {
	loaded, err := snapshotConfig(cmd, leastArgs, mostArgs)
	if err != nil {
		return snapshot.Archive{}, err
	}
	own := server.Archive(loaded.Config)
	archive, err := admin.SnapshotArchive.Call(admin.None{})
	if problem, _ := health.As(err); problem.Code == admin.NotRunning || cmd.IsSet("data-dir") && archive.Dir != own.Dir {
		return own, nil
	}
	given := func(key string) bool {
		return slices.ContainsFunc(loaded.Settings, func(s config.Setting) bool {
			return s.Key == key && s.Source != "default" && s.Source != "derived" && !strings.HasPrefix(s.Source, "at start")
		})
	}
	if given("node-name") {
		archive.Server = own.Server
	}
	if given("etcd-snapshot-dir") {
		archive.Settings.Dir = own.Settings.Dir
	}
	if given("etcd-snapshot-retention") {
		archive.Settings.Retention = own.Settings.Retention
	}
	switch {
	case given("etcd-s3"):
		archive.Settings.S3 = own.Settings.S3
	case slices.ContainsFunc(cmd.LocalFlagNames(), func(name string) bool { return strings.Contains(name, "s3-") }):
		return archive, errors.New("flags for S3 take the place of all the server's S3 settings, so they need --s3")
	}
	return archive, err
}

func saveSnapshot(_ context.Context, cmd *cli.Command) error {
	archive, err := archiveOf(cmd, 0, 0)
	if err != nil {
		return err
	}
	return saveTo(cmd, archive, cmd.String("name"))
}

func saveTo(cmd *cli.Command, archive snapshot.Archive, name string) error {
	result, err := admin.SaveSnapshot.Call(admin.SnapshotRequest{Name: name, Archive: archive})
	if result.Failure != "" {
		err = errors.New(result.Failure)
	}
	return printLocations(cmd, "Saved", result.Saved, err)
}

func printLocations(cmd *cli.Command, verb string, snapshots []snapshot.Info, err error) error {
	for _, info := range snapshots {
		_, _ = fmt.Fprintln(cmd.Root().Writer, verb, info.Location)
	}
	return err
}

func listSnapshots(ctx context.Context, cmd *cli.Command) error {
	archive, err := archiveOf(cmd, 0, 0)
	if err != nil {
		return err
	}
	snapshots, err := archive.List(ctx)
	return errors.Join(err, printList(cmd, snapshots, "NAME\tLOCATION\tSIZE\tCREATED", func(info snapshot.Info) []string {
		return []string{info.Name, info.Location, strconv.FormatInt(info.Size, 10), timestamp(info.Created)}
	}))
}

func pruneSnapshots(ctx context.Context, cmd *cli.Command) error {
	archive, err := archiveOf(cmd, 0, 0)
	if err != nil {
		return err
	}
	removed, err := archive.Prune(ctx, cmd.String("name"))
	if err == nil && len(removed) == 0 {
		_, _ = fmt.Fprintln(cmd.Root().ErrWriter, "Nothing to remove.")
	}
	return printLocations(cmd, "Removed", removed, err)
}

func deleteSnapshots(ctx context.Context, cmd *cli.Command) error {
	archive, err := archiveOf(cmd, 1, cmd.Args().Len())
	if err != nil {
		return err
	}
	for _, name := range cmd.Args().Slice() {
		removed, deleteErr := archive.Delete(ctx, name)
		err = errors.Join(err, printLocations(cmd, "Removed", removed, deleteErr))
	}
	return err
}

func restoreSnapshot(ctx context.Context, cmd *cli.Command, check storedCheck) error {
	loaded, err := snapshotConfig(cmd, 1, 1)
	if err != nil {
		return err
	}
	lines, err := server.Restore(ctx, loaded.Config, cmd.Args().First(), check(), cmd.Bool("skip-unreadable"))
	return say(cmd, err, lines...)
}
