package controllers

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"skerry/pkg/drain"
	"skerry/pkg/health"
	"skerry/pkg/lifecycle"
	"skerry/pkg/localpath"
	"skerry/pkg/network/plan"
	"skerry/pkg/pki"
	"skerry/pkg/server/admin"
)

// spreadTime is how long the other servers take to hear of a removal. Until then they would take the Node again.
const spreadTime = 2 * time.Second

// checkRemoval fails for a node that this server may not remove, and reports whether it is a server.
func (c *Controllers) checkRemoval(name string) (server bool, err error) {
	if len(validation.IsDNS1123Subdomain(name))+len(validation.IsValidLabelValue(name)) > 0 {
		return false, health.New("node-unknown", "%.64q is no node's name", name).Fix("`kubectl get nodes` shows them")
	}
	if name == c.Node {
		return false, health.New("server-is-self", "%s is this server", name).Fix("run the command on another")
	}
	if _, server = c.Records.Current.Get().Servers.Find(name); server && c.Members != nil {
		err = c.Members.CheckRemoval(name)
	}
	return server, err
}

// DescribeAgent returns what its removal would concern.
func (c *Controllers) DescribeAgent(ctx context.Context, name string) (agent admin.Agent, err error) {
	if agent.Server, err = c.checkRemoval(name); err != nil {
		return agent, err
	}
	node, err := c.client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if agent.Registered = err == nil; err != nil && !apierrors.IsNotFound(err) {
		return agent, err
	}
	agent.Answers = agent.Registered && plan.IsReady(node)
	if agent.JoinedWith, err = c.passwords().JoinedWith(ctx, name); err != nil {
		return agent, err
	}
	if agent.Unmanaged, err = drain.Unmanaged(ctx, c.client, name); err != nil {
		return agent, err
	}
	agent.Volumes, err = localpath.VolumesOn(ctx, c.client, name)
	return agent, err
}

// RemoveAgent ends its certificates, bars its machine, and deletes its Node.
func (c *Controllers) RemoveAgent(ctx context.Context, name string) error {
	listed, _ := c.Records.Current.Get().Servers.Find(name)
	server, err := c.checkRemoval(name)
	if err == nil && server {
		err = c.remove(ctx, name)
	}
	if err != nil {
		return err
	}
	hash, err := c.passwords().Hash(ctx, name)
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	object, err := c.client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	if err := c.Records.ChangeRemoved(ctx, name, func(node *pki.RemovedNode) {
		node.UID, node.Count = cmp.Or(string(object.GetUID()), node.UID), node.Count+1
		for _, machine := range []string{hash, listed.Machine} {
			if machine != "" && !slices.Contains(node.Barred, machine) {
				node.Barred = append(node.Barred, machine)
			}
		}
	}); err != nil {
		return err
	}
	lifecycle.Sleep(ctx, spreadTime)
	if _, back := c.Records.Current.Get().Servers.Find(name); back { // It has listed itself again before it was barred.
		if err := c.remove(ctx, name); err != nil {
			return err
		}
	}
	if err := c.admin.CoreV1().Nodes().Delete(ctx, name, metav1.DeleteOptions{}); apierrors.IsNotFound(err) {
		return errors.Join(c.passwords().Forget(ctx, name), c.deletePods(ctx, name))
	} else if err != nil {
		return err
	}
	return c.deletePods(ctx, name)
}

// deletePods ends their service account tokens. Kubernetes would wait for a minute.
func (c *Controllers) deletePods(ctx context.Context, node string) error {
	pods, err := c.admin.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + node})
	if err != nil {
		return err
	}
	for _, pod := range pods.Items {
		now := metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(pod.UID))}
		if err := c.admin.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, now); err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
			return err
		}
	}
	return nil
}

// DrainAgent moves the pods off a node that is to be removed.
func (c *Controllers) DrainAgent(ctx context.Context, request admin.DrainRequest) error {
	if err := drain.Cordon(ctx, c.admin, request.Node, true); err != nil {
		return err
	}
	return drain.Evict(ctx, c.admin, request.Node, request.Limit, true)
}

// ReadmitAgent lets the machines that were removed under a name join again, with a token.
func (c *Controllers) ReadmitAgent(ctx context.Context, name string) error {
	if c.Records.Current.Get().Removed[name].Count == 0 {
		return health.New("node-unknown", "no node %.64q has been removed", name).Fix("check the name")
	}
	// The removal's drain has cordoned it.
	return errors.Join(c.Records.DropCordon(ctx, name), c.Records.ChangeRemoved(ctx, name, func(node *pki.RemovedNode) { node.Barred = nil }))
}
