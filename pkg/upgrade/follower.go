package upgrade

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"skerry/pkg/atomicfile"
	"skerry/pkg/datadir"
	"skerry/pkg/health"
	"skerry/pkg/install/trial"
	"skerry/pkg/joinapi"
	"skerry/pkg/latest"
	"skerry/pkg/lifecycle"
	"skerry/pkg/reconcile"
	"skerry/pkg/release"
	"skerry/pkg/version"
)

const (
	reportInterval = time.Second
	// steadyTime is how long a new binary must be healthy without a break.
	steadyTime = 10 * time.Second
	// fetchLimit also bounds the wait for a server that is fetching, or busy.
	fetchLimit = time.Hour
)

// vital are the problems that make a new binary unhealthy, unless the node had them before. Others may be a newer
// release's own findings about the host.
var vital = []health.Code{
	"process-exited", "process-unresponsive", "control-plane-stuck", "datastore-unreachable", "datastore-unwritable",
	"node-not-ready", "runtime-unreachable", "pods-cannot-start", "pod-network", "peer-unreachable", "dns-down",
	"firewall-rules", "servicelb-rules", "network-policy-rules", "tunnel-down",
}

// Follower is a node's part in upgrades.
type Follower struct {
	Node   string
	Dir    datadir.Dir
	Policy release.Policy
	// Upgrading says that the cluster has an upgrade under way.
	Upgrading *latest.Value[bool]
	// Servers returns the join API's client, and its addresses in the order to try.
	Servers func() (*joinapi.Client, []string)
	// Started fails until the node serves with this binary.
	Started        func() error
	Findings       func(context.Context) ([]health.Problem, error)
	DatastoreBytes func() int64
	Log            *slog.Logger

	// report holds what the node has done for the last order.
	report joinapi.UpgradeReport
}

// Run follows the servers' orders. It returns lifecycle.ErrRestart, or nil when ctx ends.
func (f *Follower) Run(ctx context.Context) error {
	t := trial.Read()
	if t.Running() {
		f.prove(ctx, t)
	} else if t.Failure != "" {
		f.Log.Warn(t.Failure)
		f.report = joinapi.UpgradeReport{Roll: t.Roll, Failure: t.Failure}
	}
	f.discard()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	// A node that has been through a trial has news, also for an upgrade that has stopped.
	busy := t.Roll != ""
	reconcile.Loop{Inputs: []reconcile.Input{f.Upgrading}}.Run(ctx, func(ctx context.Context, _ bool) reconcile.Next {
		if !busy && !f.Upgrading.Get() {
			return reconcile.Done
		}
		f.report.Node, f.report.Version = f.Node, version.String()
		order, err := ask(f, func(client *joinapi.Client, server string) (joinapi.UpgradeOrder, error) {
			return client.ReportUpgrade(ctx, server, f.report)
		})
		if err == nil {
			busy = order.Roll != ""
			err = f.obey(ctx, order)
		}
		if errors.Is(err, lifecycle.ErrRestart) {
			stop(err)
		} else if err != nil {
			f.Log.Debug("following an upgrade", "error", err)
		}
		if !busy && err == nil {
			return reconcile.After(10 * reportInterval)
		}
		return reconcile.After(reportInterval)
	})
	if cause := context.Cause(ctx); errors.Is(cause, lifecycle.ErrRestart) {
		return cause
	}
	return nil
}

// ask returns the first server's answer or rejection.
func ask[T any](f *Follower, call func(*joinapi.Client, string) (T, error)) (answer T, err error) {
	client, servers := f.Servers()
	err = joinapi.ErrStarting
	for _, server := range servers {
		answer, err = call(client, server)
		if _, rejected := health.As(err); err == nil || rejected {
			break
		}
	}
	return answer, err
}

func (f *Follower) obey(ctx context.Context, order joinapi.UpgradeOrder) error {
	if order.Roll != f.report.Roll {
		f.report = joinapi.UpgradeReport{Roll: order.Roll}
		f.discard()
		if trial.Read().Roll != "" {
			return trial.Forget()
		}
	}
	var err error
	switch {
	case order.Roll == "" || f.report.Failure != "":
	case !f.report.Staged:
		err = f.fetch(ctx, order)
		f.report.Staged = err == nil
	case order.Switch:
		if err = f.beginTrial(ctx, order); err == nil {
			return lifecycle.ErrRestart
		}
	}
	if err != nil && ctx.Err() == nil && !errors.Is(err, context.Canceled) { // The upgrade has ended meanwhile.
		f.report.Failure = strings.ReplaceAll(err.Error(), "\n", ". Also, ")
		f.Log.Warn("this node does not upgrade to " + order.Version + ": " + f.report.Failure)
	}
	return nil
}

// fetch tries until the release is staged or refused, or the upgrade has ended.
func (f *Follower) fetch(ctx context.Context, order joinapi.UpgradeOrder) error {
	ctx, cancel := context.WithTimeout(ctx, fetchLimit)
	defer cancel()
	go func() {
		defer cancel()
		for report := (joinapi.UpgradeReport{Node: f.Node, Version: version.String()}); lifecycle.Sleep(ctx, 5*reportInterval); {
			now, err := ask(f, func(client *joinapi.Client, server string) (joinapi.UpgradeOrder, error) {
				return client.ReportUpgrade(ctx, server, report)
			})
			if err == nil && now.Roll != order.Roll {
				return
			}
		}
	}()
	return joinapi.RetryDownload(ctx, func() error { return f.stage(ctx, order) })
}

// discard removes a staged binary that no trial needs.
func (f *Follower) discard() {
	if binary, err := os.Executable(); err == nil && !trial.Read().Open() {
		_ = atomicfile.Remove(trial.Next(binary)) // The next staging reports a file that cannot go.
	}
}

func (f *Follower) beginTrial(ctx context.Context, order joinapi.UpgradeOrder) error {
	binary, binaryErr := installedBinary()
	problems, err := f.Findings(ctx)
	if err := errors.Join(binaryErr, err); err != nil {
		return err
	}
	t := trial.Trial{Roll: order.Roll, Binary: binary, From: version.Build(), To: order.Version, Limit: order.Limit}
	for _, problem := range problems {
		t.Before = append(t.Before, problem.Code)
	}
	f.Log.Info("upgrading to " + order.Version + "; this binary stays installed until the node is healthy with that")
	return trial.Begin(t)
}

// prove installs this binary once the node is healthy. If that takes too long, the old binary's watcher ends the process.
func (f *Follower) prove(ctx context.Context, t trial.Trial) {
	steady := health.Grace{Period: steadyTime}
	for ; ctx.Err() == nil; lifecycle.Sleep(ctx, 2*reportInterval) {
		err := f.checkHealth(ctx, t.Before)
		if steady.Over(time.Now(), err == nil) {
			if err = trial.Commit(); err == nil {
				f.Log.Info("the node is healthy, so " + version.String() + " is now installed")
				return
			}
		}
		if err != nil && ctx.Err() == nil {
			_ = trial.Note(err.Error()) // It only explains a failure.
		}
	}
}

func (f *Follower) checkHealth(ctx context.Context, before []health.Code) error {
	problems, err := f.Findings(ctx)
	for _, problem := range problems {
		if slices.Contains(vital, problem.Code) && !slices.Contains(before, problem.Code) {
			return errors.New(problem.Cause)
		}
	}
	return errors.Join(err, f.Started())
}
