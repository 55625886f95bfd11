package etcd

import (
	"context"
	"time"

	"skerry/pkg/health"
	"skerry/pkg/lifecycle"
	"skerry/pkg/upstream/storage"
)

const spaceInterval = 5 * time.Second

// keepSpace gives free space back, and reports a member that is full or nearly so.
func (p process) keepSpace(ctx context.Context, member *storage.Member) {
	for lifecycle.Sleep(ctx, spaceInterval) {
		select {
		case <-member.Removed():
			return
		default:
		}
		p.problems.Set("space", spaceProblems(member.Reclaim(ctx, time.Now()))...)
	}
}

func spaceProblems(space storage.Space, err error) (problems []health.Problem) {
	const raise = "or raise the quota on every server with etcd-arg: quota-backend-bytes=BYTES"
	if err != nil {
		problems = append(problems, health.New("datastore-untidy", "cannot give etcd's free space back: %v", err).
			Fix("check that the disk has room, and that most servers run"))
	}
	switch quota := space.Quota >> 20; {
	case space.Alarm:
		problems = append(problems, health.New("datastore-full",
			"embedded etcd has filled all its quota of %d MiB, and takes only deletions", quota).
			Fix("delete ConfigMaps, Secrets, Events or custom objects themselves, not their Namespace, %s", raise))
	case space.Full():
		problems = append(problems, health.New("datastore-full",
			"embedded etcd has used over %d%% of its quota of %d MiB, and takes no new objects",
			storage.ReservePercent, quota).Fix("delete objects, %s", raise))
	case space.Crowded():
		problems = append(problems, health.New("datastore-full",
			"embedded etcd has used over 80%% of its quota of %d MiB, and takes no new objects from %d%%",
			quota, storage.ReservePercent).Fix("delete objects, %s", raise))
	}
	return problems
}
