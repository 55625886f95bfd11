package storage

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// entries are more than two pages, in the order of their keys.
func entries() []Entry {
	all := make([]Entry, 2*pageSize+1)
	for i := range all {
		all[i] = Entry{Key: fmt.Sprintf("/registry/things/%04d", i), Value: []byte{byte(i), 0, 255}}
	}
	all[7].TTL = 3600
	return all
}

func sourceOf(all []Entry) Source {
	return func(visit func(Entry) error) (err error) {
		for _, entry := range all {
			err = errors.Join(err, visit(entry))
		}
		return err
	}
}

func checkCopy(t *testing.T, store Store, first int64) {
	t.Helper()
	var got []Entry
	revision, err := store.Each(t.Context(), "/", func(entry Entry) error {
		if entry.TTL > 3500 {
			entry.TTL = 3600
		}
		got = append(got, entry)
		return nil
	})
	if err != nil || revision < first || !reflect.DeepEqual(got, entries()) {
		t.Fatalf("at revision %d it has %d entries, or others: %v", revision, len(got), err)
	}
	key := got[0].Key
	_, at, err := store.Get(t.Context(), key)
	if err != nil || at < first {
		t.Errorf("%s is at revision %d, before %d: %v", key, at, first, err)
	}
	for _, c := range []struct {
		key      string
		revision int64
		want     error
	}{{key, 0, ErrConflict}, {key, at, nil}, {key, at, ErrConflict}, {"/skerry/new", 0, nil}} {
		if err := store.Put(t.Context(), c.key, []byte("new"), c.revision); !errors.Is(err, c.want) {
			t.Errorf("%+v gave %v", c, err)
		}
	}
}

func TestACopyHoldsEveryEntryAtLaterRevisions(t *testing.T) {
	first := RevisionAfter(5000, time.Now())
	t.Run("SQLite", func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "state.db")
		if err := BuildSQLite(t.Context(), path, first, sourceOf(entries())); err != nil {
			t.Fatal(err)
		}
		store := openSQLite(t, path)
		checkCopy(t, store, first)
		if watch := store.backend.Watch(t.Context(), 5000); watch.CompactRevision == 0 {
			t.Error("a watch of the original is not told to list again")
		}
	})
	t.Run("etcd", func(t *testing.T) {
		dir := filepath.Join(t.TempDir(), "etcd")
		built := BuildEtcd(t.Context(), dir, first, sourceOf(entries()))
		if err := errors.Join(built, offline(t.Context(), dir, func(member *Member) error {
			client := member.client
			checkCopy(t, &Etcd{client: client}, first)
			if _, err := client.Get(t.Context(), "/", clientv3.WithRev(5000)); err == nil {
				t.Error("a revision of the original can be read")
			}
			return nil
		})); err != nil {
			t.Fatal(err)
		}
	})
}

func openSQLite(t *testing.T, path string) *SQLite {
	t.Helper()
	store, err := OpenSQLite(context.Background(), path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(store.Close)
	return store
}

func TestCompactionLeavesOnlyWhatLivesAndTheFileShrinks(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state.db")
	store, ctx := openSQLite(t, path), t.Context()
	store.dialect.DB.SetMaxOpenConns(2) // One is the poller's, so the pragma reaches the writer.
	if _, err := store.dialect.DB.Exec("PRAGMA synchronous=OFF"); err != nil {
		t.Fatal(err)
	}
	var last int64
	for i := range compactionBatch + keptRevisions {
		key, size := fmt.Sprintf("/registry/things/%d", i), 8<<10
		if i >= compactionBatch {
			size = 1
		}
		revision, err := store.backend.Create(ctx, key, make([]byte, size), 0)
		if err == nil {
			last, _, _, err = store.backend.Delete(ctx, key, revision)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	var old int
	if err := errors.Join(store.compact(ctx, last), store.Shrink(ctx, 1<<20),
		store.dialect.DB.QueryRow("SELECT count(*) FROM kine WHERE name LIKE '/registry/things/%' AND id < ?", last-keptRevisions).Scan(&old)); err != nil || old > 0 {
		t.Errorf("%d old rows are left: %v", old, err)
	}
	if info, err := os.Stat(path); err != nil || info.Size() > 2<<20 {
		t.Errorf("the file is %+v, %v", info, err)
	}
}

func TestErrorsOfADatabaseHoldNoPassword(t *testing.T) {
	for source, text := range map[string]string{
		"user:hunter2@tcp(db:3306)/name": "bad DSN user:hunter2@tcp",
		"user:hunter2%40x@db/name":       "cannot parse user:hunter2%40x@db, nor hunter2@x",
	} {
		if got := withoutPassword(text, source); strings.Contains(got, "hunter2") {
			t.Errorf("%s gave %s", source, got)
		}
	}
}

func TestEtcdSaysWhyItIsNotReached(t *testing.T) {
	store, err := DialEtcd([]string{"unix://" + t.TempDir() + "/missing"}, TLSFiles{})
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	if _, _, err := store.Get(ctx, "/key"); err == nil || !strings.Contains(err.Error(), "no such file") {
		t.Errorf("the error is %v", err)
	}
}
