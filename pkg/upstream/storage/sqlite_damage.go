package storage

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"skerry/pkg/latest"
)

// MarkSuffix ends the name of the file, beside a SQLite database, that holds a revision which it has reached.
const MarkSuffix = "-revision"

// ErrDamaged means that a database's files are not as they were written.
var ErrDamaged = errors.New("damaged")

func damaged(cause error) error { return fmt.Errorf("%w (%w)", ErrDamaged, cause) }

// explain marks SQLite's reports of corruption as ErrDamaged.
func explain(err error) error {
	const primaryCode = 0xff
	if failure, ok := errors.AsType[*sqlite.Error](err); ok && !errors.Is(err, ErrDamaged) {
		if code := failure.Code() & primaryCode; code == codes.SQLITE_CORRUPT || code == codes.SQLITE_NOTADB {
			return damaged(err)
		}
	}
	return err
}

// damage remembers that a database in use was found damaged.
type damage struct{ found latest.Value[error] }

// note passes an error on, and remembers one that tells of damage.
func (d *damage) note(err error) error {
	if err = explain(err); errors.Is(err, ErrDamaged) && d.found.Get() == nil {
		d.found.Set(err)
	}
	return err
}

// AwaitDamage returns once the database is found damaged, from when on it refuses every read and write.
// It returns nil if ctx ends first.
func (s *SQLite) AwaitDamage(ctx context.Context) error {
	found, _ := s.damage.found.Await(ctx, func(err error) bool { return err != nil }) // It fails only when ctx ends.
	return found
}

// checkFile notices a file that was removed, replaced or cut, to whose log SQLite would go on writing.
func (s *SQLite) checkFile(ctx context.Context) error {
	now, err := os.Stat(s.path)
	switch {
	case errors.Is(err, fs.ErrNotExist) || err == nil && !os.SameFile(now, s.seen):
		err = damaged(errors.New("it was removed or replaced while in use"))
	case err == nil && now.Size() == 0 && s.seen.Size() > 0:
		err = damaged(errors.New("it was emptied while in use"))
	case err == nil && now.Size() < s.seen.Size(): // A vacuum does that too.
		err = checkIntegrity(ctx, s.path)
	}
	if err == nil {
		s.seen = now
	}
	return s.damage.note(err)
}

// checkIntegrity reads all of a database that exists. It writes to neither it nor its log, except to roll back
// a journal: the change to WAL mode leaves one if the power fails, and SQLite reads nothing until it is gone.
func checkIntegrity(ctx context.Context, path string) error {
	err := checkInMode(ctx, path, "ro")
	if failure, ok := errors.AsType[*sqlite.Error](err); ok && failure.Code() == codes.SQLITE_READONLY_ROLLBACK {
		return checkInMode(ctx, path, "rw")
	}
	return err
}

func checkInMode(ctx context.Context, path, mode string) error {
	path, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	if info, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0 {
		return nil
	}
	source := url.URL{Scheme: "file", Path: path, RawQuery: "mode=" + mode + "&" + awaitLocks}
	connector, err := sqlite.NewConnector(source.String())
	if err != nil {
		return err
	}
	db := sql.OpenDB(connector)
	var verdict string
	if err = db.QueryRowContext(ctx, "PRAGMA integrity_check(1)").Scan(&verdict); err == nil && verdict != "ok" {
		err = damaged(errors.New(verdict[strings.LastIndex(verdict, "\n")+1:]))
	}
	return errors.Join(explain(err), db.Close())
}

// mark is written in place and never synced: it costs no wait, and an older one is only less exact.
func (s *SQLite) mark(revision int64) error {
	file, err := os.OpenFile(s.path+MarkSuffix, os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(file, "%019d\n", revision)
	return errors.Join(err, file.Close())
}

// MarkedRevision returns a revision that the database at path has reached, or 0.
func MarkedRevision(path string) int64 {
	content, _ := os.ReadFile(path + MarkSuffix)                              // Without a mark, nothing is known.
	marked, _ := strconv.ParseInt(strings.TrimSpace(string(content)), 10, 64) // Nor with one that is garbled.
	return marked
}

// LostWrites returns how many writes the database is known to have had, and no longer has: its log was
// lost, or an older copy has taken its place.
func (s *SQLite) LostWrites(ctx context.Context) (int64, error) {
	current, err := newestRevision(ctx, s.backend)
	return max(0, MarkedRevision(s.path)-current), err
}
