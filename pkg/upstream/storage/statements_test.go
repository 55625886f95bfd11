package storage

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"path/filepath"
	"testing"
	"time"
)

func openConnection(t *testing.T) *sql.Conn {
	store, err := OpenSQLite(t.Context(), filepath.Join(t.TempDir(), "an odd? #name%20", "state.db"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(store.Close)
	conn, err := store.dialect.DB.Conn(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() }) // It only goes back to the pool.
	return conn
}

func TestEveryCommitIsSynced(t *testing.T) {
	conn := openConnection(t)
	for pragma, want := range map[string]string{"synchronous": "2", "journal_mode": "wal", "busy_timeout": "30000"} {
		var got string
		if err := conn.QueryRowContext(t.Context(), "PRAGMA "+pragma).Scan(&got); err != nil || got != want {
			t.Errorf("%s is %q, not %q: %v", pragma, got, want, err)
		}
	}
}

func TestKeptStatementsAnswerLikeFreshOnes(t *testing.T) {
	conn := openConnection(t)
	add := func(constant, argument int) {
		t.Helper()
		var sum int
		if err := conn.QueryRowContext(t.Context(), fmt.Sprintf("SELECT %d + ?", constant), argument).Scan(&sum); err != nil || sum != constant+argument {
			t.Fatalf("%d + %d gave %d: %v", constant, argument, sum, err)
		}
	}
	for i := range 3 * maxStatements {
		add(i, 1)
		add(i, 2)
	}

	// The same text runs again, and others crowd it out, while its rows are open.
	rows, err := conn.QueryContext(t.Context(), "SELECT 7 + ?", 1)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = rows.Close() }() // They were only read.
	for i := range 2 * maxStatements {
		add(i, 5)
	}
	var sum int
	if !rows.Next() || rows.Scan(&sum) != nil || sum != 8 {
		t.Errorf("the open rows gave %d: %v", sum, rows.Err())
	}
}

func TestACancelledQueryLeavesNoStatementBehind(t *testing.T) {
	const text = "SELECT 1 + ?"
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	conn := openConnection(t)
	// database/sql would not pass on a query that was cancelled this early.
	if err := conn.Raw(func(raw any) error {
		if _, err := raw.(*reusingConn).QueryContext(cancelled, text, []driver.NamedValue{{Ordinal: 1, Value: 1}}); err == nil {
			t.Error("the cancelled query ran")
		}
		return nil
	}); err != nil {
		t.Fatal(err)
	}
	var sum int
	if err := conn.QueryRowContext(t.Context(), text, 2).Scan(&sum); err != nil || sum != 3 {
		t.Errorf("the same text then gave %d: %v", sum, err)
	}
}

func TestANewDatabaseWaitsForAnotherProgramsLock(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state.db")
	other, err := sql.Open("sqlite", path)
	if err != nil {
		t.Fatal(err)
	}
	other.SetMaxOpenConns(1)
	if _, err := other.ExecContext(t.Context(), "BEGIN; SELECT * FROM sqlite_schema"); err != nil {
		t.Fatal(err)
	}
	time.AfterFunc(300*time.Millisecond, func() { _ = other.Close() }) // If it stays open, the test fails below.
	store, err := OpenSQLite(t.Context(), path)
	if err != nil {
		t.Fatal(err)
	}
	store.Close()
}
