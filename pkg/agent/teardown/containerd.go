package teardown

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"time"

	"skerry/pkg/agent/cri"
	"skerry/pkg/datadir"
	"skerry/pkg/health"
	"skerry/pkg/latest"
	"skerry/pkg/lifecycle/child"
	"skerry/pkg/logging"
	"skerry/pkg/payload"
)

const (
	// ContainerdName is the child process that runs containerd while a stopped node's pods end.
	ContainerdName = "last-containerd"
	startLimit     = time.Minute
)

// stopContainers starts containerd once more, as it last ran. Only it knows the containers' hooks and
// signals, and without it one that logs while it stops would block on a full pipe.
func stopContainers(ctx context.Context, dir datadir.Dir, log *slog.Logger) (err error) {
	logs, quiet := logging.Files{Dir: dir.Logs()}, slog.New(slog.DiscardHandler)
	if !answers(datadir.ContainerdSocket) {
		running, stop := context.WithCancel(ctx)
		ended := make(chan error)
		go func() {
			ended <- child.Process[string]{
				Name: ContainerdName, Spec: latest.Of(dir.Agent("etc", "containerd", "config.toml")),
				Env:  func(string) []string { return []string{child.Path(payload.BinDir(dir))} },
				Logs: logs, Log: quiet, Problems: health.NewTracker(quiet),
			}.Run(running)
		}()
		defer func() {
			stop()
			err = errors.Join(err, <-ended)
		}()
	}
	starting, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	if _, err := cri.Await(starting, datadir.ContainerdSocket, health.NewTracker(quiet)); err != nil {
		return fmt.Errorf("containerd did not start within %s; see %s", startLimit, logs.Path(ContainerdName))
	}
	return cri.StopContainers(ctx, datadir.ContainerdSocket, log)
}

func answers(socket string) bool {
	conn, err := net.Dial("unix", socket)
	return err == nil && conn.Close() == nil
}
