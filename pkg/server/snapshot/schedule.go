package snapshot

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/robfig/cron/v3"

	"skerry/pkg/health"
	"skerry/pkg/lifecycle"
	"skerry/pkg/upstream/storage"
)

// RunSchedule takes and prunes the scheduled snapshots until ctx ends. A failure stands on the board
// until a later snapshot succeeds.
func (a Archive) RunSchedule(ctx context.Context, store storage.Store, log *slog.Logger, problems *health.Board) error {
	schedule, err := cron.ParseStandard(a.Settings.Schedule)
	if err != nil {
		return err
	}
	for awaitNext(ctx, schedule) {
		saved, err := a.Save(ctx, store, a.Settings.Name)
		if len(saved) > 0 {
			log.Debug("saved a snapshot", "file", saved[0].Location)
			_, pruneErr := a.Prune(ctx, a.Settings.Name)
			err = errors.Join(err, pruneErr)
		}
		if problem, explained := health.As(err); explained {
			problems.Set("snapshots", problem)
		} else if err != nil {
			problems.Set("snapshots", health.New("snapshot-failed", "cannot prune snapshots: %v", err).Fix("check etcd-snapshot-dir"))
		} else {
			problems.Set("snapshots")
		}
	}
	return nil
}

// awaitNext goes by the wall clock, which may be set meanwhile, in either direction.
func awaitNext(ctx context.Context, schedule cron.Schedule) bool {
	now := time.Now().Round(0)
	for due := schedule.Next(now); now.Before(due); now = time.Now().Round(0) {
		if sooner := schedule.Next(now); sooner.Before(due) {
			due = sooner
		}
		if !lifecycle.Sleep(ctx, min(due.Sub(now), time.Minute)) {
			return false
		}
	}
	return ctx.Err() == nil
}
