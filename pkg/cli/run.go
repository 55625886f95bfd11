package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/urfave/cli/v3"

	"skerry/pkg/agent"
	"skerry/pkg/config"
	"skerry/pkg/config/command"
	"skerry/pkg/datadir"
	"skerry/pkg/diag/doctor"
	"skerry/pkg/health"
	"skerry/pkg/install"
	"skerry/pkg/install/trial"
	"skerry/pkg/lifecycle"
	"skerry/pkg/lifecycle/idle"
	"skerry/pkg/logging"
	"skerry/pkg/memory"
	"skerry/pkg/server"
	"skerry/pkg/server/userfiles"
	"skerry/pkg/version"
)

// args are the process's own, with their secrets.
func runCommand(role config.Role, args []string, check storedCheck) *cli.Command {
	usage := "Run a node that joins a cluster"
	if role == config.RoleServer {
		usage = "Run a cluster's control plane, and a node"
	}
	return &cli.Command{
		Name: string(role), Usage: usage, Flags: command.Flags(role),
		Action: func(ctx context.Context, cmd *cli.Command) error {
			if err := trial.Launch(args); err != nil {
				fmt.Fprintln(os.Stderr, "warning: the upgrade's new binary is not tried:", err)
			}
			_ = os.WriteFile("/proc/self/comm", []byte(filepath.Base(args[0])), 0) // After an exec it is another file's.
			installer := install.FindAudience()
			err := runNode(ctx, cmd, role, installer, check)
			if errors.Is(err, lifecycle.ErrRestart) {
				// This very binary, even if the file was swapped. It hands over to a trial, as at any start.
				return syscall.Exec("/proc/self/exe", args, os.Environ())
			}
			if err != nil {
				installer.Finish(err)
			}
			return errors.Join(err, trial.Ending(err))
		},
	}
}

func runNode(ctx context.Context, cmd *cli.Command, role config.Role, installer *install.Audience, check storedCheck) error {
	started := time.Now()
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	syscall.Umask(0o022)            // Containers that are not root read files that skerry writes.
	wentBack, _ := trial.Returned() // The node must start, also on a full disk.
	ports := agent.ResumePorts()
	defer ports.Release()
	loaded, err := command.Load(cmd, role, configProbes)
	if err == nil && agent.AwaitFirstAddress(ctx, loaded.Config) {
		loaded, err = command.Load(cmd, role, configProbes)
	}
	if err != nil {
		return err
	}
	cfg := loaded.Config
	if cfg.Control.Datastore.Reset {
		lines, err := server.Reset(ctx, cfg, check())
		return say(cmd, err, lines...)
	}
	if err := findFirewallTools(); err != nil {
		return err
	}
	// Out of memory, the kernel is to end pods before what runs them. Children inherit this, and pods get their own.
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("-999"), 0) // A container may not allow it.
	idle.WhenIdle(memory.Read().Usable)
	idle.SkipHeapProfile() // The supervisor serves no profiles.
	env := newEnv(cfg, started, installer)
	env.Ports, env.Settings, env.WentBack = ports, loaded.Settings, wentBack
	env.Log.Info(fmt.Sprintf("skerry %s: starting %s %s", version.String(), role, cfg.Node.Name))
	if cfg.Node.NameSource == config.NameKept {
		env.Log.Warn(keptName(cfg))
	}
	env.Problems.Set("config", loaded.Warnings...)
	env.Problems.Set("memory", doctor.TooLittleMemory(memory.Read(), role)...)
	env.CheckFiles = userfiles.Watch(ctx, loaded, env.Problems).Check
	if err := install.PrepareShutdown(ctx); err != nil {
		env.Log.Warn(fmt.Sprintf("pods may be cut short at a shutdown: %v; `skerry install` renews the service", err))
	}
	run := agent.Run
	if role == config.RoleServer {
		run = server.Run
	}
	if err := run(ctx, cfg, env); err != nil && !errors.Is(err, ctx.Err()) {
		return err
	}
	env.Log.Info("stopped; pods keep running")
	return nil
}

func keptName(cfg config.Config) string {
	token := ""
	if cfg.Role == config.RoleAgent {
		token = " with a token"
	}
	return fmt.Sprintf("this node keeps its name %[1]s, although the host name is another. "+
		"To rename it, drain it, set node-name to the new name, restart skerry%[2]s and delete the Node %[1]s; "+
		"local volumes stay tied to the old name. To end this warning, set node-name: %[1]s", cfg.Node.Name, token)
}

func newEnv(cfg config.Config, started time.Time, installer *install.Audience) agent.Env {
	var out io.Writer = os.Stderr
	if file := cfg.Logging.File; file != "" {
		if out = logging.Stamped(logging.Rotated(file)); cfg.Logging.AlsoToErr {
			out = io.MultiWriter(os.Stderr, out)
		}
	}
	log := logging.New(io.MultiWriter(installer, out), cfg.Logging.Debug)
	logs := logging.Files{Dir: datadir.Dir(cfg.DataDir).Logs()}
	if cfg.Logging.Debug {
		logs.Echo = out
	}
	logs.CaptureLibraries("libraries")
	return agent.Env{
		Started: started, Log: log, Logs: logs, Problems: health.NewTracker(log),
		Announce: func(lines ...string) {
			log.Info(fmt.Sprintf("%5.1fs  %s %s is ready; upstream's logs are in %s", time.Since(started).Seconds(), cfg.Role, cfg.Node.Name, logs.Dir))
			for _, line := range lines {
				log.Info(line)
			}
			installer.Finish(nil)
			_, _ = daemon.SdNotify(false, daemon.SdNotifyReady) // systemd reports a start that it never hears of.
		},
	}
}
