package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/urfave/cli/v3"

	"skerry/pkg/agent/lastrun"
	"skerry/pkg/agent/teardown"
	"skerry/pkg/config"
	"skerry/pkg/config/command"
	"skerry/pkg/datadir"
	"skerry/pkg/health"
	"skerry/pkg/install"
	"skerry/pkg/logging"
	"skerry/pkg/network/openports"
	"skerry/pkg/server"
	"skerry/pkg/server/datastore"
)

func killallCommand() *cli.Command {
	return &cli.Command{
		Name: "killall", Usage: "Stop skerry and its pods, and undo its changes to the network; keep the data",
		Flags: []cli.Flag{
			dataDirFlag(), &cli.BoolFlag{Name: "at-shutdown", Usage: "only stop the pods, and only if the host is going down"},
		},
		Before: needRoot, Action: runKillall,
	}
}

func uninstallCommand() *cli.Command {
	return &cli.Command{
		Name:  "uninstall",
		Usage: "Do as killall does, then remove what skerry wrote; keep a last snapshot, the volumes and your own files",
		Flags: []cli.Flag{
			dataDirFlag(),
			&cli.BoolFlag{Name: "dry-run", Usage: "only print what would be removed and kept"},
			&cli.BoolFlag{Name: "volumes", Usage: "also remove the volumes in the data directory"},
			&cli.BoolFlag{Name: "purge", Usage: "also remove the volumes, snapshots, tokens, settings, manifests and images"},
		},
		Before: needRoot, Action: runUninstall,
	}
}

func dataDirFlag() cli.Flag {
	return &cli.StringFlag{
		Name: "data-dir", Aliases: []string{"d"}, Usage: "the data directory", DefaultText: "the one in use, else the configured one",
	}
}

func runKillall(ctx context.Context, cmd *cli.Command) error {
	if cmd.Bool("at-shutdown") { // It reads no configuration, so that no damaged file costs the pods their time.
		if !install.ShuttingDown(ctx) {
			return nil
		}
		dir := cmp.Or(datadir.Dir(cmd.String("data-dir")), lastrun.DataDir())
		return teardown.Leave(ctx, dir, logging.New(cmd.Root().Writer, false))
	}
	found, err := findInstallation(cmd)
	if err != nil {
		return err
	}
	return found.killall(ctx, cmd)
}

func runUninstall(ctx context.Context, cmd *cli.Command) error {
	found, err := findInstallation(cmd)
	if err != nil {
		return err
	}
	u := install.Uninstaller{
		Record: found.record, Dir: found.dir, Out: cmd.Root().Writer,
		Volumes: cmd.Bool("volumes"), Purge: cmd.Bool("purge"), DryRun: cmd.Bool("dry-run"),
	}
	_, formatErr := inspect(found.dir) // A service that holds it is stopped next.
	if err := cmp.Or(found.doubt, formatErr); err != nil {
		return fmt.Errorf("nothing was changed, because: %w", err)
	}
	if cfg, err := found.config(); err == nil {
		if cfg.Node.NameSource == config.NameKept {
			u.KeptName = cfg.Node.Name
		}
		if path := cfg.Cluster.LocalStoragePath; !datadir.Within(string(u.Dir), path) {
			u.OtherVolumes = path
		}
	}
	if !u.DryRun {
		if err := found.killall(ctx, cmd); err != nil {
			return fmt.Errorf("no file was removed, because: %w", err)
		}
		if err := errors.Join(findFirewallTools(), openports.Close(ctx, u.Dir)); err != nil {
			logging.New(u.Out, false).Warn(fmt.Sprintf("some ports that skerry opened in the firewall stay open: %v", err))
		}
	}
	if !u.Purge && install.HoldsData(u.Dir) && (datastore.HasSQLite(u.Dir) || datastore.HasEtcd(u.Dir)) {
		if u.Snapshot, err = found.lastSnapshot(ctx, u.DryRun); err != nil {
			logging.New(u.Out, false).Warn(fmt.Sprintf("no last snapshot can be taken: %v", err))
		}
		u.KeepDatastore, u.EtcdMember = u.Snapshot == "", datastore.HasEtcd(u.Dir)
	}
	return u.Run(ctx)
}

// inspect reports whether a skerry runs on dir. If none does, it refuses a layout that this version may not know.
func inspect(dir datadir.Dir) (running bool, err error) {
	lock, err := datadir.Inspect(dir)
	lock.Release()
	if problem, _ := health.As(err); problem.Code == datadir.InUse {
		return true, nil
	}
	return false, err
}

// installation is the skerry of this host, be it a service or started by hand.
type installation struct {
	record install.Record
	input  config.Input
	dir    datadir.Dir
	// doubt says why the data may be elsewhere than in dir.
	doubt error
}

func findInstallation(cmd *cli.Command) (found installation, err error) {
	if cmd.Args().Present() {
		return found, fmt.Errorf("%s takes only flags; `%[1]s --help` lists them", cmd.FullName())
	}
	if err := refuseEmpty(cmd, "data-dir"); err != nil {
		return found, err
	}
	if found.record, err = install.Installed(); err != nil {
		return found, err
	}
	if found.input, err = command.HostInput(config.RoleServer, configProbes); err != nil {
		return found, err
	}
	if found.input, err = found.record.Input(found.input); err != nil {
		return found, err
	}
	running, _ := os.Readlink(datadir.RunningLink) // it is missing if no node has run since the boot
	configured, configErr := config.DataDirFor(found.input)
	found.dir = datadir.Dir(cmp.Or(configured, found.record.DataDir, config.DefaultDataDir))
	// A configuration that is not understood may hide another directory than the usual one.
	for _, dir := range []string{running, configured, found.record.DataDir} {
		if install.HoldsData(datadir.Dir(dir)) {
			found.dir, configErr = datadir.Dir(dir), nil
			break
		}
	}
	if cmd.IsSet("data-dir") {
		return found.at(cmd.String("data-dir"))
	}
	if configErr != nil {
		found.doubt = health.New("data-dir-unknown", "the configuration does not tell where the data is: %v", configErr).
			Fix("correct it, or give --data-dir")
	}
	return found, nil
}

// at puts the directory that the user named in the place of the one that was found.
func (i installation) at(given string) (installation, error) {
	dir, err := filepath.Abs(given)
	if !install.HoldsData(datadir.Dir(dir)) && install.HoldsData(i.dir) {
		return i, health.New("data-dir-unknown", "%s holds no data of skerry's, and %s does", dir, i.dir).Fix("leave --data-dir out")
	}
	i.dir = datadir.Dir(dir)
	return i, err
}

func (i installation) killall(ctx context.Context, cmd *cli.Command) error {
	logging.QuietLibraries()
	if err := i.record.Stop(ctx); err != nil {
		return err
	}
	// Other faults of the directory do not matter to what runs.
	lock, err := datadir.Inspect(i.dir)
	if problem, _ := health.As(err); problem.Code == datadir.InUse {
		return health.New(problem.Code, "a skerry that is not the installed service is running on %s", i.dir).Fix("stop it first")
	}
	defer lock.Release()
	return teardown.Run(ctx, i.dir, logging.New(cmd.Root().Writer, false))
}

func (i installation) config() (config.Config, error) {
	i.input.Role, i.input.Flags = cmp.Or(i.record.Role, config.RoleServer), map[string][]string{"data-dir": {string(i.dir)}}
	loaded, err := config.Load(i.input)
	return loaded.Config, err
}

func (i installation) lastSnapshot(ctx context.Context, dryRun bool) (string, error) {
	cfg, err := i.config()
	if err != nil {
		return "", err
	}
	if dryRun {
		dir := cmp.Or(cfg.Control.Snapshots.Dir, i.dir.Server("db", "snapshots"))
		return filepath.Join(dir, "last-"+cfg.Node.Name+"-TIME.snapshot"), nil
	}
	return server.KeepLastSnapshot(ctx, cfg)
}
