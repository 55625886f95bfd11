package controlplane

import (
	"context"
	"slices"
	"time"

	"skerry/pkg/atomicfile"
	"skerry/pkg/config"
	"skerry/pkg/datadir"
	"skerry/pkg/health"
	"skerry/pkg/lifecycle"
	"skerry/pkg/lifecycle/child"
	"skerry/pkg/pki"
	"skerry/pkg/server/carotation"
	"skerry/pkg/server/datastore"
	"skerry/pkg/server/etcd"
	"skerry/pkg/server/launch"
)

// followRotation has the whole server restart for each stage of a rotation of the CAs, after those before it by name.
func (p *process) followRotation(ctx context.Context, parent *child.Parent) error {
	cluster, err := p.store.records.Current.Await(ctx, func(cluster datastore.Cluster) bool {
		waitsFor := func(other string) bool { return other < p.spec.Node }
		rotation := cluster.Bundle.Rotation
		return rotation.UnderWay() && rotation.Epoch() != p.spec.CAs && !slices.ContainsFunc(carotation.ServersBehind(cluster), waitsFor)
	})
	if err != nil {
		return nil // Only ctx ends the wait.
	}
	// The command that began it is answered first.
	for lifecycle.Sleep(ctx, 2*time.Second) {
		if len(p.controllers.AbsentServers(ctx)) > 0 { // A restart might cost the quorum, and the stage waits for them anyway.
			continue
		}
		if err = p.spec.readyFor(cluster.Bundle.Rotation); err == nil {
			p.log.Info("the cluster's CAs are being replaced, so skerry restarts; pods keep running")
			parent.Reached(launch.RestartAll)
			break
		}
		p.problems.Set("rotation", health.New(datadir.Unusable, "this server cannot follow the rotation of the CAs: %v", err).
			Fix("check that the disk has room and can be written"))
	}
	return nil
}

func (s Spec) readyFor(rotation pki.Rotation) error {
	if s.Datastore == config.EmbeddedEtcd {
		if err := etcd.FollowRotation(s.Dir, rotation); err != nil {
			return err
		}
	}
	return atomicfile.Write(datastore.EpochFile(s.Dir), []byte(rotation.Epoch()+"\n"), 0o600)
}
