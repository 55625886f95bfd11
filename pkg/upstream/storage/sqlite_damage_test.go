package storage

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// builtSQLite returns a database of many pages, and its content.
func builtSQLite(t *testing.T) (path string, content []byte) {
	t.Helper()
	all := entries()
	for i := range all {
		all[i].Value, all[i].TTL = make([]byte, 1000), 0
	}
	path = filepath.Join(t.TempDir(), "an odd? #name%20", "state.db")
	if err := BuildSQLite(t.Context(), path, 1, sourceOf(all)); err != nil {
		t.Fatal(err)
	}
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return path, content
}

func overwrite(t *testing.T, path string, content []byte) {
	t.Helper()
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
}

func zeroed(content []byte, from, to int) []byte {
	content = bytes.Clone(content)
	clear(content[from:to])
	return content
}

func TestADamagedDatabaseIsNeitherOpenedNorChanged(t *testing.T) {
	path, whole := builtSQLite(t)
	for name, content := range map[string][]byte{
		"halved":                whole[:len(whole)/2],
		"without its last page": whole[:len(whole)-4096],
		"without its header":    zeroed(whole, 0, 100),
		"with a hole":           zeroed(whole, len(whole)/2, len(whole)/2+8192),
	} {
		overwrite(t, path, content)
		if store, err := OpenSQLite(t.Context(), path); err == nil {
			store.Close()
			t.Errorf("%s, it opens", name)
		} else if !errors.Is(err, ErrDamaged) {
			t.Errorf("%s, it gives %v", name, err)
		}
		if now, err := os.ReadFile(path); err != nil || !bytes.Equal(now, content) {
			t.Errorf("%s, it was changed: %v", name, err)
		}
	}
}

// cutShort returns a database with that content as a power cut leaves it, in a write that goes through a journal.
func cutShort(t *testing.T, content []byte) string {
	t.Helper()
	live, left := filepath.Join(t.TempDir(), "state.db"), filepath.Join(t.TempDir(), "state.db")
	overwrite(t, live, content)
	db, err := sql.Open("sqlite", live)
	check(t, err)
	defer func() { check(t, db.Close()) }()
	db.SetMaxOpenConns(1)
	// The small cache makes SQLite write to the file before the commit.
	_, err = db.ExecContext(t.Context(), "PRAGMA journal_mode=DELETE; PRAGMA cache_size=1; BEGIN; CREATE TABLE unfinished AS SELECT randomblob(1000000)")
	check(t, err)
	for _, suffix := range []string{"", "-journal"} {
		written, err := os.ReadFile(live + suffix)
		check(t, err)
		overwrite(t, left+suffix, written)
	}
	return left
}

func TestAJournalThatAPowerCutLeftIsRolledBack(t *testing.T) {
	_, whole := builtSQLite(t)
	for name, before := range map[string]struct {
		content []byte
		entries int
	}{"a new database": {}, "one with entries": {whole, len(entries())}} {
		t.Run(name, func(t *testing.T) {
			store := openSQLite(t, cutShort(t, before.content))
			var kept, unfinished int
			check(t, store.dialect.DB.QueryRowContext(t.Context(), `SELECT
				(SELECT count(*) FROM kine WHERE length(value) = 1000),
				(SELECT count(*) FROM sqlite_schema WHERE name = 'unfinished')`).Scan(&kept, &unfinished))
			if kept != before.entries || unfinished != 0 {
				t.Errorf("it has %d of %d entries, and %d unfinished tables", kept, before.entries, unfinished)
			}
			check(t, store.Put(t.Context(), "/skerry/new", []byte("x"), 0))
		})
	}
}

func TestADatabaseThatIsDamagedInUseStops(t *testing.T) {
	for name, harm := range map[string]func(t *testing.T, store *SQLite, whole []byte){
		"a hole": func(t *testing.T, store *SQLite, whole []byte) {
			overwrite(t, store.path, zeroed(whole, len(whole)/2, len(whole)/2+40960))
			store.dialect.DB.SetMaxIdleConns(-1) // Each has a cache of pages.
			if _, listed, err := store.backend.List(t.Context(), "/registry/", "/registry0", 0, 0, false); err == nil {
				t.Errorf("a list passes for whole with %d entries", len(listed))
			}
		},
		"a cut":    func(t *testing.T, store *SQLite, whole []byte) { overwrite(t, store.path, whole[:len(whole)/2]) },
		"emptying": func(t *testing.T, store *SQLite, _ []byte) { overwrite(t, store.path, nil) },
		"removal": func(t *testing.T, store *SQLite, _ []byte) {
			if err := os.Remove(store.path); err != nil {
				t.Fatal(err)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			path, whole := builtSQLite(t)
			store := openSQLite(t, path)
			harm(t, store, whole)
			// kine keeps only the text of a failed insert's error.
			if err := store.Put(t.Context(), "/skerry/new", []byte("x"), 0); !strings.Contains(fmt.Sprint(err), ErrDamaged.Error()) {
				t.Errorf("a write gives %v", err)
			}
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			if err := store.AwaitDamage(ctx); !errors.Is(err, ErrDamaged) {
				t.Errorf("it reports %v", err)
			}
		})
	}
}

func TestAnOlderCopyIsNoticed(t *testing.T) {
	path, _ := builtSQLite(t)
	// Connections that close at the same time leave the log as it is.
	closeWhole := func(store *SQLite) {
		check(t, store.emptyLog(t.Context()))
		store.Close()
	}
	closeWhole(openSQLite(t, path))
	older, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	store := openSQLite(t, path)
	if err := errors.Join(store.Put(t.Context(), "/a", nil, 0), store.Put(t.Context(), "/b", nil, 0)); err != nil {
		t.Fatal(err)
	}
	revision, err := newestRevision(t.Context(), store.backend)
	if err := errors.Join(err, store.mark(revision)); err != nil {
		t.Fatal(err)
	}
	if lost, err := store.LostWrites(t.Context()); err != nil || lost != 0 {
		t.Errorf("the whole database has lost %d: %v", lost, err)
	}
	closeWhole(store)
	overwrite(t, path, older)
	if lost, err := openSQLite(t, path).LostWrites(t.Context()); err != nil || lost != 2 {
		t.Errorf("the older copy has lost %d: %v", lost, err)
	}
}
