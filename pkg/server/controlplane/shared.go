package controlplane

import (
	"cmp"
	"context"
	"errors"
	"time"

	"skerry/pkg/atomicfile"
	"skerry/pkg/health"
	"skerry/pkg/lifecycle"
	"skerry/pkg/pki"
	"skerry/pkg/server/datastore"
	"skerry/pkg/server/encryption"
	"skerry/pkg/server/join"
)

const (
	pollInterval = time.Second
	pollLimit    = 2 * time.Second
	// unfitAfter is how many polls in a row must fail before nodes are sent elsewhere. An election takes one.
	unfitAfter = 2
)

func (s Spec) encryptionFile() string { return s.Dir.Server("cred", "encryption-config.json") }

// adopt hands what the servers share to the join API and the apiserver, and writes the tokens.
func (s Spec) adopt(cluster datastore.Cluster, joinAPI *join.Server) error {
	agentToken := cluster.Token
	agentToken.User, agentToken.Password = pki.NodeUser, cmp.Or(s.AgentToken.Password, cluster.Bundle.AgentPassword(cluster.Token.Password))
	joinAPI.Shared.Set(join.Shared{
		Password: cluster.Token.Password, AgentPassword: agentToken.Password,
		Settings: cluster.Settings, Servers: cluster.Servers.With(datastore.Server{Server: s.self()}).Public(),
	})
	return errors.Join(
		datastore.SaveToken(s.Dir, cluster.Token),
		datastore.WriteToken(s.Dir.Server("agent-token"), agentToken.Full()),
		atomicfile.Write(s.encryptionFile(), encryption.Configuration(cluster.Bundle.Keyring), 0o600),
	)
}

// onChange does step for what the servers share, and again whenever that changes.
func (c *controllers) onChange(trouble string, step func(context.Context, datastore.Cluster) error) func(context.Context, func()) error {
	return func(ctx context.Context, _ func()) error {
		for ctx.Err() == nil {
			var changed <-chan struct{}
			_ = c.insist(ctx, trouble, func(ctx context.Context) error { // It fails only when ctx ends.
				var cluster datastore.Cluster
				cluster, changed = c.store.records.Current.Watch()
				return step(ctx, cluster)
			})
			select {
			case <-changed:
			case <-ctx.Done():
			}
		}
		return nil
	}
}

func (c *controllers) follow(_ context.Context, cluster datastore.Cluster) error {
	var warnings []health.Problem
	if problem, differ := health.As(c.spec.Cluster.CheckSame(cluster.Settings)); differ {
		warnings = append(warnings, problem.Fix("the cluster keeps its values until every server has been restarted with the same new ones"))
	}
	if given := c.spec.Token.Password; given != "" && given != cluster.Token.Password {
		warnings = append(warnings, health.New("token-rotated", "this server's configuration names a token that has been replaced").
			Fix("remove the key, or give it the line in %s", c.spec.Dir.Server("token")))
	}
	c.problems.Set("shared", warnings...)
	return c.spec.adopt(cluster, c.joinAPI)
}

// poll reads what other servers change. It is also how a server learns that it is cut off from the
// datastore, and that nodes had better use another.
func (c *controllers) poll(ctx context.Context, _ func()) error {
	for failures := 0; ctx.Err() == nil; lifecycle.Sleep(ctx, pollInterval) {
		err := c.refresh(ctx)
		if failures++; err == nil {
			failures = 0
			c.problems.Set("datastore")
		} else if failures == unfitAfter {
			c.problems.Set("datastore", c.spec.datastoreDown(err))
		}
		c.joinAPI.Unfit.Store(failures >= unfitAfter)
	}
	return nil
}

func (c *controllers) refresh(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, pollLimit)
	defer cancel()
	records := c.store.records
	if err := records.Refresh(ctx); err != nil {
		return err
	}
	if _, listed := records.Current.Get().Servers.Find(c.spec.Node); listed {
		return nil
	}
	// Whoever still has the datastore is a server. A removed member of embedded etcd does not get here.
	return records.ChangeRoster(ctx, func(roster datastore.Roster) datastore.Roster {
		return roster.With(datastore.Server{Server: c.spec.self()})
	})
}
