package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/types"
	serverstorage "go.etcd.io/etcd/server/v3/storage"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
)

const (
	// leastWaste is the free space in etcd's file that is worth a pause to give back.
	leastWaste = 100 << 20
	// From crowdedPercent of the quota on, history is kept for crowdedHistory and not for the apiserver's minutes.
	crowdedPercent = 80
	crowdedHistory = 30 * time.Second
	// resumePercent is the share of the quota below which a member lifts etcd's alarm.
	resumePercent = 97
	// othersPasses is how many passes another member has to lift its own alarm. It may be off, or removed.
	othersPasses = 3
)

// Space is how much of its quota a member uses.
type Space struct {
	// Used is the size of the file, and Live the part of it that is not free.
	Used, Live, Quota int64
	// Alarm says that the cluster takes only plain deletions.
	Alarm bool
}

// Crowded reports whether the member is nearly full.
func (s Space) Crowded() bool { return s.exceeds(s.Live, crowdedPercent) }

// Full reports whether the member refuses new objects.
func (s Space) Full() bool { return s.Alarm || s.inReserve() }

func (s Space) inReserve() bool { return s.exceeds(s.Live, ReservePercent) }

func (s Space) exceeds(size, percent int64) bool { return s.Quota > 0 && size > s.Quota/100*percent }

// defragmenter is what one pass of Reclaim leaves for the next.
type defragmenter struct {
	// revision was the newest at noted.
	revision int64
	noted    time.Time
	// roomy counts the passes in which the cluster was full and this member was not.
	roomy int
}

func (m *Member) alarms() []*etcdserverpb.AlarmMember {
	return slices.DeleteFunc(m.etcd.Server.Alarms(), func(alarm *etcdserverpb.AlarmMember) bool {
		return alarm.Alarm != etcdserverpb.AlarmType_NOSPACE
	})
}

func (m *Member) space() Space {
	file, quota := m.etcd.Server.Backend(), cmp.Or(m.etcd.Server.Cfg.QuotaBackendBytes, serverstorage.DefaultQuotaBytes)
	return Space{Used: file.Size(), Live: file.SizeInUse(), Quota: quota, Alarm: len(m.alarms()) > 0}
}

// Reclaim is one pass that gives free space back, and lets a full cluster take writes once there is room. It drops
// history itself, because the apiserver begins its compaction with a write, which a full cluster refuses.
func (m *Member) Reclaim(ctx context.Context, now time.Time) (Space, error) {
	space := m.space()
	var err error
	if space.Full() {
		err = m.compact(ctx, m.etcd.Server.KV().Rev())
	} else if now.Sub(m.defragmenter.noted) >= crowdedHistory {
		if space.exceeds(space.Used, crowdedPercent) && m.defragmenter.revision > 0 {
			err = m.compact(ctx, m.defragmenter.revision)
		}
		m.defragmenter.revision, m.defragmenter.noted = m.etcd.Server.KV().Rev(), now
	}
	if err == nil {
		err = m.defragment()
	}
	if err == nil {
		err = m.disarm(ctx)
	}
	return m.space(), err
}

func (m *Member) compact(ctx context.Context, revision int64) error {
	server := m.etcd.Server
	if revision > server.KV().FirstRev() {
		_, err := server.Compact(ctx, &etcdserverpb.CompactionRequest{Revision: revision, Physical: true})
		if err != nil && !errors.Is(err, mvcc.ErrCompacted) {
			return fmt.Errorf("drop history: %w", err)
		}
	}
	// Freed pages count as such only after later commits, and a full cluster makes none.
	for range 3 {
		server.Backend().ForceCommit()
	}
	return nil
}

func (m *Member) defragment() error {
	space := m.space()
	worthwhile := max(leastWaste, space.Live/2)
	switch {
	case space.exceeds(space.Used, resumePercent):
		worthwhile = space.Quota / 100
	case space.exceeds(space.Used, crowdedPercent):
		worthwhile = space.Quota / 10
	}
	// A new file has a few free pages too.
	if space.Used-space.Live <= max(worthwhile, 64<<10) {
		return nil
	}
	return m.etcd.Server.Defragment()
}

func (m *Member) disarm(ctx context.Context) error {
	if space := m.space(); !space.Alarm || space.exceeds(space.Used, resumePercent) {
		m.defragmenter.roomy = 0
		return nil
	}
	m.defragmenter.roomy++
	server := m.etcd.Server
	for _, alarm := range m.alarms() {
		// A member that is still full raises its alarm again at the next write.
		if types.ID(alarm.MemberID) == server.MemberID() || m.defragmenter.roomy%othersPasses == 0 {
			if _, err := server.Alarm(ctx, &etcdserverpb.AlarmRequest{
				Action: etcdserverpb.AlarmRequest_DEACTIVATE, MemberID: alarm.MemberID, Alarm: alarm.Alarm,
			}); err != nil {
				return fmt.Errorf("lift the alarm: %w", err)
			}
		}
	}
	return nil
}
