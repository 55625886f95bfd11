package storage

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"

	"skerry/pkg/config"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func limited(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

// startLone starts a member that has no peers. The caller closes it.
func startLone(t *testing.T, dir, quota string) *Member {
	t.Helper()
	cfg, err := baseConfig("lone", dir, offlineAddr, []config.Arg{
		{Name: "quota-backend-bytes", Value: quota}, {Name: "log-level", Value: "panic"},
		{Name: "heartbeat-interval", Value: "10"}, {Name: "election-timeout", Value: "100"},
	})
	check(t, err)
	cfg.StrictReconfigCheck = false
	cfg.ListenClientUrls = []url.URL{{Scheme: "unix", Path: filepath.Join(t.TempDir(), "s")}}
	cfg.AdvertiseClientUrls = cfg.ListenClientUrls
	member, err := start(cfg, offlineAddr)
	check(t, err)
	select {
	case <-member.Ready():
	case <-limited(t).Done():
		t.Fatal("the member is not ready")
	}
	return member
}

func storeOf(member *Member) Store { return &Etcd{client: member.client} }

func sums(t *testing.T, dir string) map[string][sha256.Size]byte {
	t.Helper()
	all := map[string][sha256.Size]byte{}
	check(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(path)
		all[path] = sha256.Sum256(content)
		return err
	}))
	return all
}

func TestAStoppedMemberIsReadWholeWithoutAQuorum(t *testing.T) {
	ctx, parent := limited(t), t.TempDir()
	dir := filepath.Join(parent, "etcd")
	database := filepath.Join(dir, "member", "snap", "db")
	member := startLone(t, dir, "0")
	check(t, storeOf(member).Put(ctx, "/early", []byte("1"), 0))
	member.Close()
	behind, err := os.ReadFile(database)
	check(t, err)

	member = startLone(t, dir, "0")
	_, revision, err := storeOf(member).Get(ctx, "/early")
	check(t, errors.Join(err, storeOf(member).Put(ctx, "/early", []byte("2"), revision)))
	check(t, fill(ctx, member.client, sourceOf([]Entry{{Key: "/late", Value: []byte("3"), TTL: 3600}})))
	absent := membership.Member{ID: 7}
	absent.PeerURLs = []string{peerURL(netip.MustParseAddrPort("127.0.0.1:1"))}
	_, err = member.etcd.Server.AddMember(ctx, absent)
	check(t, err)
	member.Close()

	mustRead := func() {
		t.Helper()
		before, got := sums(t, parent), ""
		check(t, ReadStoppedEtcd(ctx, dir, func(store Store) error {
			_, err := store.Each(ctx, "/", func(entry Entry) error {
				got += fmt.Sprintf("%s=%s,%t ", entry.Key, entry.Value, entry.TTL > 0)
				return nil
			})
			return err
		}))
		if got != "/early=2,false /late=3,true " || !maps.Equal(before, sums(t, parent)) {
			t.Errorf("it holds %q, or its files have changed", got)
		}
	}
	mustRead()
	// As after a kill: the last writes are in the log alone.
	check(t, os.WriteFile(database, behind, 0o600))
	mustRead()
}

func TestDamagedFilesOfAMemberAreNamed(t *testing.T) {
	whole := filepath.Join(t.TempDir(), "etcd")
	check(t, BuildEtcd(limited(t), whole, 1000, sourceOf(entries())))
	key := entries()[5].Key
	if found, err := InspectEtcd(whole, key); err != nil || !found.Unstarted() || found.Revision <= 1000 ||
		!bytes.Equal(found.Records[key].Value, entries()[5].Value) {
		t.Fatalf("a whole member gives %+v, %v", found, err)
	}
	const database, log = "member/snap/db", "member/wal/0000000000000000-0000000000000000.wal"
	check(t, os.Truncate(filepath.Join(whole, log), 1<<20)) // The rest is zeros.
	for name, damage := range map[string]func(path string) error{
		"missing": os.Remove,
		"empty":   func(path string) error { return os.Truncate(path, 0) },
		"cut":     func(path string) error { return os.Truncate(path, 12<<10) },
		"garbled": func(path string) error {
			content, err := os.ReadFile(path)
			if err != nil {
				return err
			}
			copy(content[8<<10:], bytes.Repeat([]byte{0x55}, len(content)))
			return os.WriteFile(path, content, 0o600)
		},
	} {
		for _, file := range []string{database, log} {
			dir := filepath.Join(t.TempDir(), "etcd")
			path := filepath.Join(dir, file)
			check(t, errors.Join(os.CopyFS(dir, os.DirFS(whole)), damage(path)))
			found, err := InspectEtcd(dir)
			named, ok := errors.AsType[Damage](err)
			if !ok || !strings.HasPrefix(path, named.Path) || found.Readable() != (file == log) {
				t.Errorf("%s %s gives %v, and readable is %t", file, name, err, found.Readable())
			}
		}
	}
}

func TestAFullMemberTakesWritesAgainOnceObjectsAreDeleted(t *testing.T) {
	const quota = "2000000"
	ctx, dir := limited(t), t.TempDir()
	member := startLone(t, dir, quota)
	defer func() { member.Close() }()
	put := func(key string) error {
		_, err := member.client.Put(ctx, key, strings.Repeat("x", 50<<10))
		member.etcd.Server.Backend().ForceCommit()
		return err
	}
	fillUp := func(key func(i int) string) {
		t.Helper()
		var err error
		for i := 0; err == nil && i < 1000; i++ {
			err = put(key(i))
		}
		if !errors.Is(err, rpctypes.ErrNoSpace) || !member.space().Alarm {
			t.Fatalf("it is not full: %v", err)
		}
	}
	expect := func(passes int, full bool) {
		t.Helper()
		var space Space
		for range passes {
			var err error
			space, err = member.Reclaim(ctx, time.Now())
			check(t, err)
		}
		if err := put("/probe"); space.Full() != full || (err != nil) != full {
			t.Fatalf("its space is %+v, and a write gives %v", space, err)
		}
	}

	fillUp(func(int) string { return "/history" })
	expect(1, false)

	fillUp(func(i int) string { return fmt.Sprint("/live/", i) })
	member.Close()
	// A lower quota leaves nothing that could be given back.
	member = startLone(t, dir, "1000000")
	expect(othersPasses, true)
	for i := range 40 {
		_, err := member.client.Delete(ctx, fmt.Sprint("/live/", i))
		check(t, err)
	}
	expect(1, false)

	_, err := member.etcd.Server.Alarm(ctx, &etcdserverpb.AlarmRequest{
		Action: etcdserverpb.AlarmRequest_ACTIVATE, MemberID: 7, Alarm: etcdserverpb.AlarmType_NOSPACE,
	})
	check(t, err)
	expect(1, true)
	expect(othersPasses, false) // The alarm of a member that is gone.
}

func TestTheEndOfTheQuotaIsKeptForDeleting(t *testing.T) {
	ctx := limited(t)
	member := startLone(t, t.TempDir(), "4000000")
	defer member.Close()
	store, err := DialEtcd([]string{member.etcd.Config().ListenClientUrls[0].String()}, TLSFiles{})
	check(t, err)
	write := func(key string, size int) error {
		_, revision, err := store.Get(ctx, key)
		return errors.Join(err, store.Put(ctx, key, make([]byte, size), revision))
	}
	check(t, write("/registry/namespaces/full", 100))
	for i := 0; err == nil && i < 1000; i++ {
		err = write(fmt.Sprint("/registry/configmaps/", i), 100<<10)
	}
	if space := member.space(); !errors.Is(err, rpctypes.ErrNoSpace) || space.Alarm {
		t.Fatalf("filling it ends with %v and %+v", err, space)
	}
	check(t, write("/registry/namespaces/full", 200))
	check(t, write("/registry/leases/kube-system/new", 200))
	if write("/registry/namespaces/full", 100<<10) == nil {
		t.Error("an object grows")
	}
	for i := range 10 {
		_, err := member.client.Delete(ctx, fmt.Sprint("/registry/configmaps/", i))
		check(t, err)
	}
	// A large object is refused a little before the member counts as full, and then it takes the second pass.
	for _, now := range []time.Time{time.Now(), time.Now().Add(2 * crowdedHistory)} {
		_, err = member.Reclaim(ctx, now)
		check(t, err)
	}
	check(t, write("/registry/configmaps/new", 100<<10))
}

func TestEachCopyStartsAheadOfThoseBeforeIt(t *testing.T) {
	now := time.Now()
	first := RevisionAfter(5000, now)
	second := RevisionAfter(first+100, now.Add(time.Minute))
	// The oldest snapshot again, on a machine that has seen neither.
	third := RevisionAfter(5000, now.Add(2*time.Minute))
	noClock := RevisionAfter(third, time.Unix(0, 0))
	const writes = 1_000_000
	if second < first+writes || third < second+writes || noClock < third+writes {
		t.Errorf("they start at %d, %d, %d and %d", first, second, third, noClock)
	}
}
