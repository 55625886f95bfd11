package egress

import (
	"context"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"

	"skerry/pkg/config"
	"skerry/pkg/lifecycle"
	"skerry/pkg/network/plan"
	"skerry/pkg/tunnel"
)

const lookupTimeout = 10 * time.Second

// sites asks the API about pods at each dial that needs it. Dials are rare, so that costs less than
// a cache of all pods, and a pod that is gone is forgotten at once.
func (e *Egress) sites(ctx context.Context, about tunnel.Destination) ([]tunnel.Site, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	if err := lifecycle.Poll(ctx, 50*time.Millisecond, e.synced.Load); err != nil {
		return nil, err
	}
	nodes, err := e.nodes.Cache().List(labels.Everything())
	if err != nil {
		return nil, err
	}
	sites, known := make([]tunnel.Site, len(nodes)), make([]plan.Node, len(nodes))
	for i, node := range nodes {
		sites[i], known[i] = e.site(node), plan.NodeOf(node)
	}
	if self, err := e.nodes.Cache().Get(e.router.Self); err == nil { // Without a Node, the server is not on the pod network.
		apart := plan.Apart(known, self.Name)
		for i := range sites {
			sites[i].Apart = apart[sites[i].Name]
		}
	}
	selector := e.podsOfInterest(sites, about.Addr)
	if selector == nil {
		return sites, nil
	}
	list, err := e.client.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: selector.String()})
	if err != nil {
		return nil, err
	}
	byNode := map[string][]*corev1.Pod{}
	for i, pod := range list.Items {
		byNode[pod.Spec.NodeName] = append(byNode[pod.Spec.NodeName], &list.Items[i])
	}
	for i, site := range sites {
		sites[i] = site.WithPods(byNode[site.Name])
	}
	return sites, nil
}

func (e *Egress) podsOfInterest(sites []tunnel.Site, addr netip.Addr) fields.Selector {
	switch {
	case !addr.IsValid():
		return nil
	case slices.ContainsFunc(sites, func(site tunnel.Site) bool { return slices.Contains(site.Addrs, addr) }):
		return fields.OneTermEqualSelector("spec.hostNetwork", "true")
	case e.cluster.Backend == config.BackendNone:
		return fields.OneTermEqualSelector("spec.hostNetwork", "false")
	}
	return nil
}

func (e *Egress) site(object *corev1.Node) tunnel.Site {
	node := plan.NodeOf(object)
	site := tunnel.Site{
		Name: node.Name, Addrs: slices.Concat(node.Internal, node.External),
		KubeletPort: uint16(object.Status.DaemonEndpoints.KubeletEndpoint.Port),
	}
	// Another CNI may give an address of one node's range to a pod on any node.
	if e.cluster.Backend != config.BackendNone {
		site.PodRanges = node.PodRanges
	}
	return site
}
