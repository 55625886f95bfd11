package controllers

import (
	"context"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/apicache"
	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/joinapi"
	"skerry/pkg/latest"
	"skerry/pkg/lifecycle"
	"skerry/pkg/pki"
	"skerry/pkg/reconcile"
	"skerry/pkg/server/datastore"
	"skerry/pkg/server/nodes"
	"skerry/pkg/warnings"
)

// surveyInterval is how often the leader looks at the other servers.
const surveyInterval = 2 * time.Second

// serverUnits are the leader's units that follow the server list.
func (c *Controllers) serverUnits() []lifecycle.Unit {
	units := []lifecycle.Unit{
		{Name: "Nodes", Run: c.completeNodes},
		{Name: "API endpoints", Run: c.keepEndpoints},
		{Name: "CA rotation", Run: lifecycle.Background(c.Rotator().Lead)},
		{Name: "upgrades", Run: lifecycle.Background(c.leadUpgrades)},
		{Name: "key rotation", Run: c.OnChange("the keys for Secrets cannot be rotated", func(ctx context.Context, _ datastore.Cluster) error {
			return c.Keys().Advance(ctx)
		})},
	}
	if c.Datastore.Shared() {
		units = append(units, lifecycle.Unit{Name: "departures", Run: func(ctx context.Context, _ func()) error {
			for lifecycle.Sleep(ctx, surveyInterval) {
				_ = c.retry(ctx, "a server whose Node was deleted cannot be removed", c.followServerNodes) // Only ctx ends it.
			}
			return nil
		}})
	}
	return units
}

func (c *Controllers) newJudge(ctx context.Context) nodes.Judge {
	shared := &c.Records.Current
	events := warnings.New(ctx, c.client, "skerry")
	return nodes.Judge{
		Cluster: func() config.Cluster { return shared.Get().Settings },
		Warn:    func(node *corev1.Node, problem health.Problem) { events.Record(node, problem) },
		IsServer: func(name string) bool {
			_, listed := shared.Get().Servers.Find(name)
			return listed
		},
	}
}

func (c *Controllers) completeNodes(ctx context.Context, _ func()) error {
	objects, shared := c.factory.Core().V1().Node(), &c.Records.Current
	nodes.Controller{
		Judge: c.judge, Cordons: c.Records, Egress: c.Cluster.Egress, Contests: c.contests, Deleted: c.passwords().Forget,
		Etcd: c.Datastore == config.EmbeddedEtcd,
	}.Register(ctx, objects)
	c.Egress.ShowOnNodes(ctx)
	latest.Follow(ctx, shared, func(cluster datastore.Cluster) {
		for _, server := range cluster.Servers {
			if _, err := objects.Cache().Get(server.Name); err == nil {
				objects.Enqueue(server.Name)
			}
		}
	})
	<-ctx.Done()
	return nil
}

// keepEndpoints points the kubernetes Service at the servers that answer, also after its EndpointSlice was deleted.
func (c *Controllers) keepEndpoints(ctx context.Context, _ func()) error {
	client := joinapi.NewClient(c.Admin.CA, pki.Token{}, nil)
	defer client.Close()
	slice := apicache.APIEndpointSlice(c.client).Follow(ctx)
	loop := reconcile.Loop{Inputs: []reconcile.Input{slice}, Debounce: time.Second}
	if c.Datastore.Shared() {
		loop.Resync = surveyInterval
	}
	var written []netip.AddrPort
	loop.Run(ctx, func(ctx context.Context, _ bool) reconcile.Next {
		found, whole := slice.List()
		if live := c.liveServers(ctx, client); !slices.Equal(live, written) || whole && len(found) == 0 {
			_ = c.retry(ctx, "the kubernetes Service has no endpoint", func(ctx context.Context) error { // Only ctx ends it.
				return c.installer.APIEndpoints(ctx, live[0], live[1:]...)
			})
			written = live
		}
		return reconcile.Done
	})
	return nil
}

// liveServers returns the advertised addresses of this server, and then of the others that answer.
func (c *Controllers) liveServers(ctx context.Context, client *joinapi.Client) []netip.AddrPort {
	live, reached := []netip.AddrPort{c.Advertise}, c.reachOthers(ctx, client)
	for _, server := range c.Records.Current.Get().Servers {
		if reached[server.Name].IsValid() && len(server.Addrs) > 0 {
			live = append(live, server.Addrs[len(server.Addrs)-1])
		}
	}
	return live
}

// AbsentServers names those that do not answer.
func (c *Controllers) AbsentServers(ctx context.Context) (names []string) {
	for name, addr := range c.reachOthersOnce(ctx) {
		if !addr.IsValid() {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func (c *Controllers) reachOthersOnce(ctx context.Context) map[string]netip.AddrPort {
	client := joinapi.NewClient(c.Admin.CA, pki.Token{}, nil)
	defer client.Close()
	return c.reachOthers(ctx, client)
}

// reachOthers returns, by name, where each of the other servers answers.
func (c *Controllers) reachOthers(ctx context.Context, client *joinapi.Client) map[string]netip.AddrPort {
	ctx, cancel := context.WithTimeout(ctx, 2*surveyInterval)
	defer cancel()
	others, reached := c.Records.Current.Get().Servers.Without(c.Node), map[string]netip.AddrPort{}
	for i, addr := range lifecycle.AtOnce(others, func(server datastore.Server) netip.AddrPort {
		for _, addr := range server.Addrs {
			if pong, _, err := client.Ping(ctx, addr.String()); err == nil && pong.Server == server.Name {
				return addr
			}
		}
		return netip.AddrPort{}
	}) {
		reached[others[i].Name] = addr
	}
	return reached
}
