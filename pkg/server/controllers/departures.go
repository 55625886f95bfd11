package controllers

import (
	"cmp"
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/pkg/health"
	"skerry/pkg/lifecycle"
	"skerry/pkg/server/datastore"
	"skerry/pkg/upstream/storage"
)

const (
	removalTimeout = 15 * time.Second
	// removalWindow is how long after its Node has come back a running server may still be removed. That takes
	// a moment, and must not save it, but a removal any later would come as a surprise.
	removalWindow = 30 * time.Second
	// etcdWarmUp is longer than etcd rejects removals after a member has connected.
	etcdWarmUp = 6 * time.Second
)

// followServerNodes removes each server whose Node is gone. It goes by the server list's note of the Node and
// not by events, so a deletion counts even if no server led at the time.
func (c *Controllers) followServerNodes(ctx context.Context) error {
	for _, listed := range c.Records.Current.Get().Servers {
		cached, err := c.factory.Core().V1().Node().Cache().Get(listed.Name)
		if err == nil && string(cached.UID) == listed.NodeUID || err != nil && listed.NodeUID == "" {
			continue
		}
		if err := c.followServerNode(ctx, listed.Name); err != nil {
			return err
		}
	}
	return nil
}

func (c *Controllers) followServerNode(ctx context.Context, name string) error {
	// Another server may have cancelled the removal.
	if err := c.Records.Refresh(ctx); err != nil {
		return err
	}
	servers := c.Records.Current.Get().Servers
	server, listed := servers.Find(name)
	node, err := c.client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	var uid string
	switch {
	case !listed:
		return nil
	case err == nil:
		uid = string(node.UID)
	case apierrors.IsNotFound(err):
		node = nil
	default:
		return err
	}
	if server.NodeUID == "" || server.NodeUID == uid || len(servers) == 1 {
		return c.Records.ChangeServer(ctx, name, func(server *datastore.Server) { server.NodeUID = uid })
	}
	return c.depart(ctx, server, node)
}

// depart removes a server whose Node was deleted, or records why not. node is the one that it has since registered.
func (c *Controllers) depart(ctx context.Context, server datastore.Server, node *corev1.Node) error {
	if c.Members == nil {
		return c.remove(ctx, server.Name)
	}
	member, memberErr := c.Members.Has(ctx, server.Name)
	_, pending, err := c.Records.Removal(ctx, server)
	switch err := errors.Join(memberErr, err); {
	case err != nil:
		return err
	case !member:
		return c.remove(ctx, server.Name)
	case node != nil && (pending || time.Since(node.CreationTimestamp.Time) > removalWindow):
		return c.Records.SetRemoval(ctx, server, true)
	}
	err = c.tryRemoval(ctx, server)
	for until := time.Now().Add(etcdWarmUp); !pending && storage.IsUnhealthy(err) && time.Now().Before(until); {
		lifecycle.Sleep(ctx, time.Second)
		err = c.tryRemoval(ctx, server)
	}
	if err == nil {
		return nil
	}
	if recordErr := c.Records.SetRemoval(ctx, server, node != nil); recordErr != nil {
		return recordErr
	}
	if _, explained := health.As(err); explained || storage.IsUnhealthy(err) {
		return nil // Every server reports the pending removal.
	}
	return err
}

// tryRemoval heeds a cancellation that comes during the check, which may take seconds.
func (c *Controllers) tryRemoval(ctx context.Context, server datastore.Server) error {
	if err := cmp.Or(c.Members.CheckRemoval(server.Name), c.Records.Refresh(ctx)); err != nil {
		return err
	}
	if now, _ := c.Records.Current.Get().Servers.Find(server.Name); now.NodeUID != server.NodeUID {
		return nil
	}
	return c.remove(ctx, server.Name)
}

// RemoveServer removes a server, unless that would cost the quorum.
func (c *Controllers) RemoveServer(ctx context.Context, name string) error {
	if c.Members != nil {
		if err := c.Members.CheckRemoval(name); err != nil {
			return err
		}
	}
	return c.remove(ctx, name)
}

// remove takes a server out of embedded etcd, and then off the server list.
func (c *Controllers) remove(ctx context.Context, name string) (err error) {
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
		return unknownServer(name)
	}
	c.Log.Info("removed the server " + name)
	if name == c.Node && member {
		return nil // Its datastore is gone, and the next leader finishes.
	}
	return c.Records.ChangeServers(ctx, func(servers datastore.ServerList) datastore.ServerList {
		return servers.Without(name)
	})
}

// KeepServer cancels a pending removal, by forgetting the Node that was deleted.
func (c *Controllers) KeepServer(ctx context.Context, name string) error {
	if err := c.Records.Refresh(ctx); err != nil {
		return err
	}
	server, listed := c.Records.Current.Get().Servers.Find(name)
	if !listed {
		return unknownServer(name)
	}
	if _, pending, err := c.Records.Removal(ctx, server); err != nil {
		return err
	} else if !pending {
		return health.New("no-removal-pending", "no removal of %s is pending", name).
			Fix("`skerry member list` shows those that are")
	}
	return c.Records.ChangeServer(ctx, name, func(server *datastore.Server) { server.NodeUID = "" })
}

func unknownServer(name string) error {
	return health.New("server-unknown", "there is no server %.64q", name).
		Fix("`skerry member list` shows those that there are")
}
