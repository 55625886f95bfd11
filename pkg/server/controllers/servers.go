package controllers

import (
	"context"
	"crypto/tls"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/joinapi"
	"skerry/pkg/latest"
	"skerry/pkg/lifecycle"
	"skerry/pkg/pki"
	"skerry/pkg/server/datastore"
	"skerry/pkg/server/nodes"
)

// surveyInterval is how often the leader looks at the other servers.
const surveyInterval = 2 * time.Second

const removalTimeout = 15 * time.Second

// serverUnits are the leader's units that follow the server list.
func (c *Controllers) serverUnits() []lifecycle.Unit {
	units := []lifecycle.Unit{
		{Name: "Nodes", Run: c.completeNodes},
		{Name: "API endpoints", Run: c.keepEndpoints},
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

func (c *Controllers) completeNodes(ctx context.Context, _ func()) error {
	objects, shared := c.factory.Core().V1().Node(), &c.Records.Current
	nodes.Controller{
		Cluster: c.Cluster, Deleted: c.passwords().Forget, Etcd: c.Datastore == config.EmbeddedEtcd,
		IsServer: func(name string) bool {
			_, listed := shared.Get().Servers.Find(name)
			return listed
		},
	}.Register(ctx, objects)
	c.egress.ShowOnNodes(ctx)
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

// keepEndpoints points the kubernetes Service at the servers that answer.
func (c *Controllers) keepEndpoints(ctx context.Context, _ func()) error {
	client := joinapi.NewClient(c.Admin.CA, pki.Token{}, func() (tls.Certificate, error) { return tls.Certificate{}, errors.ErrUnsupported })
	defer client.Close()
	var written []netip.AddrPort
	for {
		if live := c.liveServers(ctx, client); !slices.Equal(live, written) {
			_ = c.retry(ctx, "the kubernetes Service has no endpoint", func(ctx context.Context) error { // Only ctx ends it.
				return c.installer.APIEndpoints(ctx, live[0], live[1:]...)
			})
			written = live
		}
		if !c.Datastore.Shared() || !lifecycle.Sleep(ctx, surveyInterval) {
			return nil
		}
	}
}

// liveServers returns the advertised addresses of this server, and then of the others that answer.
func (c *Controllers) liveServers(ctx context.Context, client *joinapi.Client) []netip.AddrPort {
	ctx, cancel := context.WithTimeout(ctx, 2*surveyInterval)
	defer cancel()
	others := c.Records.Current.Get().Servers.Without(c.Node)
	live := make([]netip.AddrPort, len(others))
	var pings sync.WaitGroup
	for i, server := range others {
		pings.Go(func() {
			if slices.ContainsFunc(server.Addrs, func(addr netip.AddrPort) bool {
				pong, _, err := client.Ping(ctx, addr.String())
				return err == nil && pong.Server == server.Name
			}) {
				live[i] = server.Addrs[len(server.Addrs)-1]
			}
		})
	}
	pings.Wait()
	return slices.Insert(slices.DeleteFunc(live, func(addr netip.AddrPort) bool { return !addr.IsValid() }), 0, c.Advertise)
}

// followServerNodes removes each server whose Node is gone. It goes by the server list's note of the Node and
// not by events, so a deletion counts even if no server led at the time.
func (c *Controllers) followServerNodes(ctx context.Context) error {
	servers := c.Records.Current.Get().Servers
	for _, server := range servers {
		cached, err := c.factory.Core().V1().Node().Cache().Get(server.Name)
		if err == nil && string(cached.UID) == server.NodeUID || err != nil && server.NodeUID == "" {
			continue
		}
		node, err := c.client.CoreV1().Nodes().Get(ctx, server.Name, metav1.GetOptions{})
		var uid string
		if err == nil {
			uid = string(node.UID)
		} else if !apierrors.IsNotFound(err) {
			return err
		}
		if server.NodeUID == "" || server.NodeUID == uid || len(servers) == 1 {
			err = c.Records.ChangeServer(ctx, server.Name, func(server *datastore.Server) { server.NodeUID = uid })
		} else {
			return c.RemoveServer(ctx, server.Name) // One at a time: the list is now out of date.
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// RemoveServer takes a server out of embedded etcd, and then off the server list.
func (c *Controllers) RemoveServer(ctx context.Context, name string) (err error) {
	ctx, cancel := context.WithTimeout(ctx, removalTimeout)
	defer cancel()
	servers := c.Records.Current.Get().Servers
	_, listed := servers.Find(name)
	if listed && len(servers) == 1 {
		return health.New("last-server", "%s is the cluster's only server", name).Fix("join another first")
	}
	var member bool
	if c.Members != nil {
		if member, err = c.Members.Remove(ctx, name); err != nil {
			return err
		}
	}
	if !listed && !member {
		return health.New("server-unknown", "there is no server %.64q", name).Fix("`skerry member list` shows those that there are")
	}
	c.Log.Info("removed the server " + name)
	if name == c.Node && member {
		return nil // Its datastore is gone, and the next leader finishes.
	}
	return c.Records.ChangeServers(ctx, func(servers datastore.ServerList) datastore.ServerList { return servers.Without(name) })
}
