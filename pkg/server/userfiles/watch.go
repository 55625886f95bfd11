package userfiles

import (
	"context"
	"slices"
	"time"

	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/ignored"
	"skerry/pkg/install"
	"skerry/pkg/latest"
	"skerry/pkg/reconcile"
)

const (
	// interval is for the log and the Node's condition: status and doctor have the files looked at.
	interval = 3 * time.Minute
	// checkLimit keeps a disk that hangs from holding up `skerry status`.
	checkLimit = 200 * time.Millisecond
)

// Watcher keeps the problems about a running node's files.
type Watcher struct {
	asked latest.Signal
	// looked is when the last finished look began.
	looked latest.Value[time.Time]
}

// Watch reports files that are not read, and changes to those that only a start reads, until ctx ends.
func Watch(ctx context.Context, loaded config.Result, problems *health.Tracker) *Watcher {
	w, edits := &Watcher{}, &config.Edits{Started: loaded}
	started := readOnce(loaded.Config)
	loop := reconcile.Loop{Inputs: []reconcile.Input{&w.asked}, Resync: interval}
	go loop.Run(ctx, func(context.Context, bool) reconcile.Next {
		began := time.Now()
		problems.Set("user files",
			slices.Concat(Refused(loaded), Unread(loaded), edits.Problems(), started.Changes(readOnce(loaded.Config)))...)
		w.looked.Set(began)
		return reconcile.Done
	})
	return w
}

// Check looks at the files now.
func (w *Watcher) Check() {
	ctx, cancel := context.WithTimeout(context.Background(), checkLimit)
	defer cancel()
	asked := time.Now()
	w.asked.Raise()
	_, _ = w.looked.Await(ctx, func(began time.Time) bool { return !began.Before(asked) }) // The last look will do.
}

// readOnce returns the versions of the files that a start reads besides the configuration itself.
func readOnce(cfg config.Config) ignored.Versions {
	return ignored.ReadVersions(append(dropIns(cfg),
		cfg.Network.FlannelConf, cfg.Network.FlannelCNIConf, cfg.Control.AgentTokenFile, install.EnvFile))
}
