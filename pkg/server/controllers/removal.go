package controllers

import (
	"context"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"skerry/pkg/health"
	"skerry/pkg/lifecycle"
	"skerry/pkg/localpath"
	"skerry/pkg/pki"
	"skerry/pkg/server/admin"
)

// spreadTime is how long the other servers take to hear of a removal. Until then they would take the Node again.
const spreadTime = 2 * time.Second

// DescribeAgent returns what its removal would concern.
func (c *Controllers) DescribeAgent(ctx context.Context, name string) (agent admin.Agent, err error) {
	if len(validation.IsDNS1123Subdomain(name))+len(validation.IsValidLabelValue(name)) > 0 {
		return agent, health.New("node-unknown", "%.64q is no node's name", name).Fix("`kubectl get nodes` shows them")
	}
	if _, isServer := c.Records.Current.Get().Servers.Find(name); isServer {
		return agent, health.New("node-is-server", "%s is a server, and knows the keys of the cluster's CAs", name).
			Fix("`skerry member remove %s` takes it out of the cluster, but cannot shut it out", name)
	}
	_, err = c.client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if agent.Registered = err == nil; err != nil && !apierrors.IsNotFound(err) {
		return agent, err
	}
	agent.Volumes, err = localpath.VolumesOn(ctx, c.client, name)
	return agent, err
}

// RemoveAgent ends its certificates, bars its machine, and deletes its Node.
func (c *Controllers) RemoveAgent(ctx context.Context, name string) error {
	if _, err := c.DescribeAgent(ctx, name); err != nil {
		return err
	}
	hash, err := c.passwords().Hash(ctx, name)
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	if err := c.Records.ChangeRemoved(ctx, name, func(node *pki.RemovedNode) {
		if node.Count++; hash != "" && !slices.Contains(node.Barred, hash) {
			node.Barred = append(node.Barred, hash)
		}
	}); err != nil {
		return err
	}
	lifecycle.Sleep(ctx, spreadTime)
	if err := c.admin.CoreV1().Nodes().Delete(ctx, name, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
		return err
	}
	return c.passwords().Forget(ctx, name)
}

// ReadmitAgent lets the machines that were removed under a name join again, with a token.
func (c *Controllers) ReadmitAgent(ctx context.Context, name string) error {
	if c.Records.Current.Get().Removed[name].Count == 0 {
		return health.New("node-unknown", "no node %.64q has been removed", name).Fix("check the name")
	}
	return c.Records.ChangeRemoved(ctx, name, func(node *pki.RemovedNode) { node.Barred = nil })
}
