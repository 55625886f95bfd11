package controlplane

import (
	"cmp"
	"context"
	"errors"
	"time"

	"skerry/pkg/atomicfile"
	"skerry/pkg/health"
	"skerry/pkg/joinapi"
	"skerry/pkg/lifecycle"
	"skerry/pkg/pki"
	"skerry/pkg/server/carotation"
	"skerry/pkg/server/datastore"
	"skerry/pkg/server/encryption"
	"skerry/pkg/server/join"
)

const (
	pollInterval = time.Second
	pollLimit    = 2 * time.Second
	// Nodes are sent elsewhere once a second poll in a row has failed. An election takes one.
	pollGrace = pollInterval
)

func (s Spec) machine() string { return join.HashPassword(s.NodePassword.Reveal()) }

func (s Spec) encryptionFile() string { return s.Dir.Server("cred", "encryption-config.json") }

// adopt hands what the servers share to the join API and the apiserver, and writes the tokens.
func (s Spec) adopt(cluster datastore.Cluster, joinAPI *join.Server) error {
	agentToken := cluster.Token
	agentToken.User, agentToken.Password = pki.NodeUser, cmp.Or(s.AgentToken.Password, cluster.Bundle.AgentPassword(cluster.Token.Password))
	joinAPI.Shared.Set(join.Shared{
		Password: cluster.Token.Password, AgentPassword: agentToken.Password,
		Settings: cluster.Settings, Servers: cluster.Servers.With(datastore.Server{Server: s.self()}).Public(),
		Bundle: cluster.Bundle, CAsSettled: !cluster.Bundle.Rotation.UnderWay() || len(carotation.ServersBehind(cluster)) == 0,
		Removed: cluster.Removed, Upgrading: cluster.Roll.Active(),
	})
	return errors.Join(
		datastore.SaveToken(s.Dir, cluster.Token),
		datastore.KeepTrust(s.Dir, cluster),
		datastore.WriteToken(s.Dir.Server("agent-token"), agentToken.Full()),
		atomicfile.Write(s.encryptionFile(), encryption.Configuration(cluster.Bundle.Keyring), 0o600),
	)
}

func (p *process) follow(_ context.Context, cluster datastore.Cluster) error {
	var warnings []health.Problem
	if problem, differ := health.As(p.spec.Cluster.CheckSame(cluster.Settings)); differ {
		warnings = append(warnings, problem.Fix("the cluster keeps its values until every server has been restarted with the same new ones"))
	}
	if given := p.spec.Token.Password; given != "" && given != cluster.Token.Password {
		warnings = append(warnings, health.New("token-rotated", "this server's configuration names a token that has been replaced").
			Fix("remove the key, or give it the line in %s", p.spec.Dir.Server("token")))
	}
	if own, err := pki.LoadCAs(p.spec.Control.CADir, time.Now()); err == nil && !own.Within(cluster.Bundle.CAs) && !own.Within(cluster.Bundle.Rotation.Next) {
		warnings = append(warnings, health.New("config-unused", "ca-dir has no effect: it is for a new cluster, and this one has other CAs").
			Fix("remove the key; `skerry certificate rotate-ca --path DIRECTORY` changes a cluster's CAs"))
	}
	warnings = append(warnings, carotation.Problems(cluster.Bundle.Rotation)...)
	p.problems.Set("shared", append(warnings, encryption.Unused(p.spec.Control, cluster.Bundle.Keyring)...)...)
	return p.spec.adopt(cluster, p.joinAPI)
}

// poll reads what other servers change. It is also how a server learns that it is cut off from the
// datastore, and that nodes had better use another. It fails once this server has been removed.
func (p *process) poll(ctx context.Context, _ func()) error {
	grace, unhealthy := health.Grace{Period: pollGrace}, false
	for ; ctx.Err() == nil; lifecycle.Sleep(ctx, pollInterval) {
		err, said := p.refresh(ctx), unhealthy
		if problem, _ := health.As(err); problem.Code == joinapi.Removed {
			leaving, cancel := context.WithTimeout(ctx, pollLimit)
			_ = p.controllers.StepDown(leaving) // Its Leases expire otherwise.
			cancel()
			return err
		}
		if unhealthy = grace.Over(time.Now(), err != nil); err == nil {
			p.problems.Set("datastore")
		} else if unhealthy && !said {
			p.problems.Set("datastore", p.spec.datastoreDown(err))
		}
		p.joinAPI.Unhealthy.Store(unhealthy)
	}
	return nil
}

func (p *process) refresh(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, pollLimit)
	defer cancel()
	records := p.store.records
	if err := records.Refresh(ctx); err != nil {
		return err
	}
	now := records.Current.Get()
	if err := now.CheckNotRemoved(p.spec.Node, p.spec.machine()); err != nil {
		return err
	} else if _, listed := now.Servers.Find(p.spec.Node); listed {
		return nil
	}
	// Whoever else still has the datastore is a server. A removed member of embedded etcd does not get here.
	return records.ChangeServers(ctx, func(servers datastore.ServerList) datastore.ServerList {
		return servers.With(datastore.Server{Server: p.spec.self(), Machine: p.spec.machine()})
	})
}
