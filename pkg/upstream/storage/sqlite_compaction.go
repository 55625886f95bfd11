package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"skerry/pkg/lifecycle"
)

var (
	errLogInUse     = errors.New("a reader keeps its write-ahead log from being emptied")
	errHistoryInUse = errors.New("a snapshot or another compaction has not ended")
	errSlowDisk     = errors.New("the disk is slow")
)

// Compaction bounds a SQLite database between the apiserver's compactions, which come every five minutes
// however fast it grows.
type Compaction struct {
	Interval time.Duration
	// Grace is how long a revision is kept at least, so that watches have read it.
	Grace time.Duration
	// Slack is how many bytes the data may grow by before its history is cut, and MaxLog the size at
	// which the write-ahead log is emptied.
	Slack, MaxLog int64
	// Report is told after each pass what kept the database from being bounded, or nil.
	Report func(error)
}

// Keep runs the compaction until ctx ends.
func (s *SQLite) Keep(ctx context.Context, u Compaction) {
	var recent []int64 // the revision at each pass within the grace
	var floor int64    // the size of the data after the last cut
	for lifecycle.Sleep(ctx, u.Interval) {
		current, err := s.backend.CurrentRevision(ctx)
		if err == nil && !slices.Contains(recent, current) {
			_ = s.mark(current) // An older mark only notices less, and a full disk must not stop compaction.
		}
		if err != nil {
			u.Report(err)
			continue
		}
		if recent = append(recent, current); len(recent) <= int(u.Grace/u.Interval) {
			u.Report(s.boundLog(ctx, u.MaxLog))
			continue
		}
		target := min(recent[0], current-keptRevisions)
		recent = recent[1:]
		size, err := s.backend.DbSize(ctx)
		if floor = min(floor, size); err == nil && size > floor+u.Slack {
			// A pass ends in time to report a backlog, and the next one goes on.
			pass, cancel := context.WithTimeoutCause(ctx, u.Interval, errSlowDisk)
			err = s.compact(pass, target)
			if cancel(); err == nil {
				floor, err = s.backend.DbSize(ctx)
			} else if done, readErr := s.dialect.GetCompactRevision(ctx); readErr == nil {
				err = fmt.Errorf("%d old revisions wait to be dropped: %w", target-done, err)
			}
		}
		u.Report(cmp.Or(err, s.boundLog(ctx, u.MaxLog)))
	}
}

// compact drops history up to a revision, in batches between which others may write. It finishes
// the batch in which ctx ends, so each call makes progress.
func (s *SQLite) compact(ctx context.Context, target int64) error {
	if !s.history.TryLock() {
		return errHistoryInUse
	}
	defer s.history.Unlock()
	whole := context.WithoutCancel(ctx)
	for {
		var more bool
		err := s.inTurn(whole, func() (err error) {
			more, err = s.compactBatch(whole, target)
			return err
		})
		if err != nil || !more {
			return err
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
}

func (s *SQLite) compactBatch(ctx context.Context, target int64) (more bool, err error) {
	tx, err := s.dialect.BeginTx(ctx, nil)
	if err != nil {
		return false, err
	}
	defer func() { _ = tx.Rollback() }() // It fails after a commit.
	from, fromErr := tx.GetCompactRevision(ctx)
	current, currentErr := tx.CurrentRevision(ctx)
	target = min(target, current-keptRevisions)
	if err := errors.Join(fromErr, currentErr); err != nil || target <= from {
		return false, err
	}
	to := min(target, from+compactionBatch)
	// From one earlier: kine spares a deletion at a batch's last revision, and would never come back for it.
	if _, err := tx.Compact(ctx, max(0, from-1), to); err != nil {
		return false, err
	}
	if err := tx.SetCompactRevision(ctx, to); err != nil {
		return false, err
	}
	return to < target, tx.Commit()
}

// boundLog is needed because SQLite reuses its log only at a moment when nobody reads.
func (s *SQLite) boundLog(ctx context.Context, limit int64) error {
	if info, err := os.Stat(s.path + "-wal"); err != nil || info.Size() <= limit {
		return nil // A log that is not there is not too long.
	}
	return s.inTurn(ctx, func() error { return s.emptyLog(ctx) })
}

func (s *SQLite) emptyLog(ctx context.Context) error {
	conn, err := s.dialect.DB.Conn(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }() // It only goes back to the pool.
	// Writers wait meanwhile, so another program's long read must not be waited out.
	if _, err := conn.ExecContext(ctx, "PRAGMA busy_timeout=500"); err != nil {
		return err
	}
	var busy, frames, moved int
	err = conn.QueryRowContext(ctx, "PRAGMA wal_checkpoint(TRUNCATE)").Scan(&busy, &frames, &moved)
	if err == nil && busy != 0 {
		err = errLogInUse
	}
	_, restoreErr := conn.ExecContext(context.WithoutCancel(ctx), "PRAGMA busy_timeout=30000")
	return errors.Join(err, restoreErr)
}

// Shrink gives free pages back to the disk, if they are most of the file and more than least bytes.
func (s *SQLite) Shrink(ctx context.Context, least int64) error {
	info, statErr := os.Stat(s.path)
	used, sizeErr := s.backend.DbSize(ctx)
	if err := errors.Join(statErr, sizeErr); err != nil || info.Size()-used < max(least, used) {
		return err
	}
	return s.inTurn(ctx, func() error { return s.vacuum(ctx) })
}

// Scrub leaves no trace in the files of the values under prefix that do not start with mark. No key may still have one.
func (s *SQLite) Scrub(ctx context.Context, prefix, mark string) error {
	s.history.Lock()
	defer s.history.Unlock()
	return s.inTurn(ctx, func() error {
		for _, statement := range []string{
			`DELETE FROM kine WHERE name >= ?1 AND name < ?2 AND length(value) > 0 AND substr(value, 1, length(?3)) != ?3`,
			`UPDATE kine SET old_value = value
				WHERE name >= ?1 AND name < ?2 AND length(old_value) > 0 AND substr(old_value, 1, length(?3)) != ?3`,
		} {
			if _, err := s.dialect.DB.ExecContext(ctx, statement, prefix, prefixEnd(prefix), []byte(mark)); err != nil {
				return err
			}
		}
		return s.vacuum(ctx)
	})
}

func (s *SQLite) vacuum(ctx context.Context) error {
	_, err := s.dialect.DB.ExecContext(ctx, "VACUUM")
	return errors.Join(err, s.emptyLog(ctx))
}
