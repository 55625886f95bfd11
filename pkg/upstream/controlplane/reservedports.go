package controlplane

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/admission"
	listers "k8s.io/client-go/listers/core/v1"
	"k8s.io/kubernetes/pkg/apis/core"
	kubeoptions "k8s.io/kubernetes/pkg/kubeapiserver/options"

	"skerry/pkg/network/plan"
	"skerry/pkg/nodemeta"
)

// An agent's word keeps NodePorts from at most mostReserved ports, and from none in the usual range.
const mostReserved = 32

var usualNodePorts = kubeoptions.DefaultServiceNodePortRange

// reservedPorts refuses a Service a port that a node needs. kube-proxy would give it any, and refuse that port's clients
// while the Service has no pod. This cannot be an admission policy with Nodes as its parameters: every aggregated API
// server loads all policies, and one that may not list Nodes would never become ready.
type reservedPorts struct{ nodes listers.NodeLister }

func (reservedPorts) Handles(operation admission.Operation) bool {
	return operation == admission.Create || operation == admission.Update
}

// Validate runs after Kubernetes has picked the NodePorts.
func (r reservedPorts) Validate(_ context.Context, request admission.Attributes, _ admission.ObjectInterfaces) error {
	service, isService := request.GetObject().(*core.Service)
	old, existed := request.GetOldObject().(*core.Service)
	if !isService || request.GetSubresource() != "" || existed && equality.Semantic.DeepEqual(service.Spec, old.Spec) {
		return nil
	}
	nodes, _ := r.nodes.List(labels.Everything()) // A cache does not fail.
	for _, node := range nodes {
		if err := checkPorts(service.Spec, node); err != nil {
			return admission.NewForbidden(request, err)
		}
	}
	return nil
}

func checkPorts(service core.ServiceSpec, node *corev1.Node) error {
	const loopback = "/loopback"
	reserved := nodemeta.ReservedPorts.Read(node.Annotations)
	_, isServer := node.Labels[plan.ControlPlaneLabel]
	//nolint:staticcheck // externalIPs are deprecated, and kube-proxy still serves them.
	atTheNode := slices.ContainsFunc(node.Status.Addresses, func(own corev1.NodeAddress) bool { return slices.Contains(service.ExternalIPs, own.Address) })
	for _, port := range service.Ports {
		if atTheNode && slices.Contains(reserved, fmt.Sprintf("%d/%s", port.Port, port.Protocol)) {
			outer := slices.DeleteFunc(reserved, func(name string) bool { return strings.HasSuffix(name, loopback) })
			return fmt.Errorf("externalIPs cannot take a port that node %s needs: choose another than %s", node.Name, strings.Join(outer, ", "))
		}
		if port.NodePort == 0 || len(reserved) > mostReserved || !isServer && usualNodePorts.Contains(int(port.NodePort)) {
			continue
		}
		if name := fmt.Sprintf("%d/%s", port.NodePort, port.Protocol); slices.Contains(reserved, name) || slices.Contains(reserved, name+loopback) {
			return fmt.Errorf("a NodePort cannot be one that node %s needs: choose another than %s", node.Name, strings.Join(reserved, ", "))
		}
	}
	return nil
}
