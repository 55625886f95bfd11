package storage

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"
)

// lockTimeout outwaits a member that was just killed.
const lockTimeout = 5 * time.Second

// Damage is a file of a stopped member on which etcd would panic, or start with data missing.
type Damage struct {
	Path string
	Err  error
}

func (d Damage) Error() string { return fmt.Sprintf("%s is damaged (%v)", d.Path, d.Err) }

// StoppedEtcd is what a stopped member's files hold.
type StoppedEtcd struct {
	Peers    []Peer
	Revision int64
	// Records holds those of the keys that were asked for and exist.
	Records map[string]Record

	// database is "" if it cannot be read. It holds the log's entries up to applied, and pending has the others.
	database string
	applied  uint64
	pending  []*etcdserverpb.InternalRaftRequest
}

// Unstarted reports whether the member is as BuildEtcd left it.
func (s StoppedEtcd) Unstarted() bool { return len(s.Peers) == 1 && s.Peers[0].Addr == offlineAddr }

// Empty reports whether no key was found, in the database or in the log.
func (s StoppedEtcd) Empty() bool {
	return s.Revision == 0 && !slices.ContainsFunc(s.pending, func(request *etcdserverpb.InternalRaftRequest) bool {
		return request.Txn != nil || request.Put != nil
	})
}

// Readable reports whether ReadStoppedEtcd can read the member, which it does even without its log.
func (s StoppedEtcd) Readable() bool { return s.database != "" }

// InspectEtcd reads all of a stopped member's files, and changes none. With an error that is a Damage, it
// still returns what it could read.
func InspectEtcd(dir string, keys ...string) (StoppedEtcd, error) {
	logDir, snapDir := filepath.Join(dir, "member", "wal"), filepath.Join(dir, "member", "snap")
	var log raftLog
	logErr := guarded(func() error { return log.read(logDir) })

	// A member that stopped while it took over the leader's database has that beside its own.
	path := filepath.Join(snapDir, fmt.Sprintf("%016x.snap.db", log.start))
	if _, err := os.Stat(path); err != nil {
		path = filepath.Join(snapDir, "db")
	}
	member := StoppedEtcd{Records: map[string]Record{}}
	if err := guarded(func() error { return member.read(path, keys) }); errors.Is(err, bolterrors.ErrTimeout) {
		return StoppedEtcd{}, fmt.Errorf("another process is using %s", path)
	} else if err != nil {
		return StoppedEtcd{}, Damage{path, err}
	}
	member.database = path
	switch {
	case logErr != nil:
		return member, Damage{logDir, logErr}
	case member.applied < log.start:
		return member, Damage{path, errors.New("it is older than the log's start")}
	// Only among several may a member apply an entry before it has written it.
	case log.last() < log.committed || log.last() < member.applied && len(member.Peers) == 1:
		return member, Damage{logDir, errors.New("its last entries are missing")}
	}
	for _, entry := range log.entries[min(member.applied, log.last())-log.start:] {
		if entry.GetType() != raftpb.EntryNormal {
			continue
		}
		request := &etcdserverpb.InternalRaftRequest{}
		if err := proto.Unmarshal(entry.Data, request); err != nil {
			return member, Damage{logDir, err}
		}
		member.pending = append(member.pending, request)
	}
	return member, nil
}

// guarded turns the panics and memory faults with which etcd's libraries meet bad files into errors.
func guarded(read func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%.200v", cause)
		}
	}()
	return read()
}

// raftLog is a member's write-ahead log. Its entries follow the index start.
type raftLog struct {
	start, committed uint64
	entries          []*raftpb.Entry
}

func (l *raftLog) last() uint64 { return l.start + uint64(len(l.entries)) }

func (l *raftLog) read(dir string) error {
	starts, err := wal.ValidSnapshotEntries(zap.NewNop(), dir)
	if err != nil {
		return err
	}
	if len(starts) == 0 {
		return errors.New("it has no beginning")
	}
	start := starts[len(starts)-1]
	files, err := wal.OpenForRead(zap.NewNop(), dir, start)
	if err != nil {
		return err
	}
	_, state, entries, err := files.ReadAll() // It closes the files.
	*l = raftLog{start: start.GetIndex(), committed: state.GetCommit(), entries: entries}
	return err
}

func (s *StoppedEtcd) read(path string, keys []string) (err error) {
	info, err := os.Stat(path)
	if err != nil || info.Size() == 0 {
		return errors.New("it is empty or missing")
	}
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{ReadOnly: true, Timeout: lockTimeout})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	return db.View(func(tx *bbolt.Tx) error {
		if tx.Size() > info.Size() {
			return errors.New("it is cut short")
		}
		return tx.ForEach(func(name []byte, bucket *bbolt.Bucket) error {
			return bucket.ForEach(func(key, value []byte) error { return s.note(string(name), key, value, keys) })
		})
	})
}

func (s *StoppedEtcd) note(bucket string, key, value []byte, wanted []string) error {
	switch bucket {
	case schema.Meta.String():
		switch string(key) {
		case string(schema.MetaConsistentIndexKeyName):
			s.applied = binary.BigEndian.Uint64(value)
		case string(schema.ScheduledCompactKeyName):
			s.Revision = max(s.Revision, mvcc.BytesToRev(value).Main)
		}
	case schema.Members.String():
		var member membership.Member
		if err := json.Unmarshal(value, &member); err != nil {
			return err
		}
		s.Peers = append(s.Peers, newPeer(uint64(member.ID), member.Name, member.PeerURLs, member.IsLearner))
	case schema.Key.String():
		var record mvccpb.KeyValue
		if err := proto.Unmarshal(value, &record); err != nil {
			return err
		}
		s.Revision = max(s.Revision, mvcc.BytesToRev(key).Main)
		if name := string(record.Key); mvcc.IsTombstone(key) {
			delete(s.Records, name)
		} else if slices.Contains(wanted, name) {
			s.Records[name] = Record{Value: record.Value, Revision: record.ModRevision}
		}
	}
	return nil
}
