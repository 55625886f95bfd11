package doctor

import (
	"context"
	"fmt"

	"golang.org/x/sys/unix"

	"skerry/pkg/datadir"
	"skerry/pkg/health"
)

// A disk is short of room under a twentieth, where the kubelet evicts pods and the disk has less than ample, or under least.
const ampleBytes, leastBytes, leastInodes = 10 << 30, 16 << 20, 1000

// disks looks at each filesystem once, by the first of skerry's directories that is on it.
func (e exam) disks(context.Context) (findings []health.Finding) {
	dirs := []string{string(e.DataDir), e.DataDir.Server("db"), datadir.RunDir}
	if !e.Agentless {
		dirs = append(dirs, e.DataDir.Agent("containerd"), "/var/lib/kubelet", "/var/log/pods",
			e.DataDir.Storage(), e.Plan.Cluster.LocalStoragePath)
	}
	seen := map[uint64]bool{}
	for _, dir := range dirs {
		var file unix.Stat_t
		var disk unix.Statfs_t
		if unix.Stat(dir, &file) != nil || unix.Statfs(dir, &disk) != nil || seen[file.Dev] {
			continue
		}
		seen[file.Dev] = true
		if finding, bad := judgeDisk(dir, disk); bad {
			findings = append(findings, finding)
		}
	}
	return findings
}

func judgeDisk(dir string, disk unix.Statfs_t) (finding health.Finding, bad bool) {
	free, size := disk.Bavail*uint64(disk.Bsize), disk.Blocks*uint64(disk.Bsize)
	switch {
	case disk.Flags&unix.ST_RDONLY != 0:
		finding.Problem = health.New(codeDisk, "the disk that holds %s is mounted read-only", dir).
			Fix("`dmesg` says whether the kernel did that after errors; check the disk, and mount it again")
	case size > 0 && (free < min(size/20, ampleBytes) || free < min(size/4, leastBytes)):
		finding.Problem = health.New(codeDisk, "the disk that holds %s is full, or nearly", dir).
			Fix("make room on it; if it holds the images, `skerry crictl rmi --prune` removes those that no container uses")
		finding.Evidence = []string{fmt.Sprintf("%d of %d MiB are free", free>>20, size>>20)}
	case disk.Files > 0 && disk.Ffree < min(disk.Files/20, leastInodes):
		finding.Problem = health.New(codeDisk, "the disk that holds %s has run out of inodes, or nearly", dir).
			Fix("remove files from it; `du --inodes -x` shows where they are")
		finding.Evidence = []string{fmt.Sprintf("%d of %d inodes are free", disk.Ffree, disk.Files)}
	}
	return finding, finding.Code != ""
}
