package controllers

import (
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/pkg/config"
	"skerry/pkg/network/plan"
	"skerry/pkg/release"
	"skerry/pkg/server/admin"
)

// ListNodes returns the cluster's machines, and those that are shut out of it.
func (c *Controllers) ListNodes(ctx context.Context) ([]admin.Node, error) {
	nodes, err := c.admin.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	leases, err := c.admin.CoordinationV1().Leases(corev1.NamespaceNodeLease).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	shared, all := c.Records.Current.Get(), map[string]admin.Node{}
	for name, removed := range shared.Removed {
		if len(removed.Barred) > 0 {
			all[name] = admin.Node{Role: config.RoleAgent, State: "removed"}
		}
	}
	for _, node := range nodes.Items {
		entry := admin.Node{Role: config.RoleAgent, Version: node.Status.NodeInfo.KubeletVersion, State: "NotReady"}
		if plan.IsReady(&node) {
			entry.State = "Ready"
		}
		for _, condition := range node.Status.Conditions {
			if condition.Type == corev1.NodeReady { // A new node has no Lease yet.
				entry.LastContact = condition.LastHeartbeatTime.Time
			}
		}
		all[node.Name] = entry
	}
	for _, lease := range leases.Items {
		if entry, known := all[lease.Name]; known && lease.Spec.RenewTime != nil {
			entry.LastContact = lease.Spec.RenewTime.Time
			all[lease.Name] = entry
		}
	}
	reached := c.reachOthersOnce(ctx)
	for _, server := range shared.Servers {
		entry := all[server.Name]
		if entry.Role = config.RoleServer; entry.Version == "" {
			entry.State, entry.Version = "agentless", shared.Versions.Servers[server.Name].Version
		}
		if server.Name == c.Node || reached[server.Name].IsValid() {
			entry.LastContact = time.Now()
		}
		all[server.Name] = entry
	}
	var list []admin.Node
	for _, name := range slices.Sorted(maps.Keys(all)) {
		entry := all[name]
		entry.Name, entry.Skew = name, skewOf(entry, shared.Versions.Minor)
		list = append(list, entry)
	}
	return list, nil
}

func skewOf(node admin.Node, minor uint) string {
	switch runs, err := release.Parse(node.Version); {
	case err != nil:
	case runs.Minor > minor && node.Role == config.RoleServer:
		return "acts as the older Kubernetes until every server has its own"
	case runs.Minor > minor:
		return "ahead of the servers, which Kubernetes does not support"
	case runs.Minor+release.MaxLag < minor:
		return "further behind the servers than Kubernetes supports"
	}
	return ""
}
