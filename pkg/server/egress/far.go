package egress

import (
	"context"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"skerry/pkg/network/ipfamily"
	"skerry/pkg/tunnel"
)

// clusterIP reports false after an error too, and the destination is then dialled as it is.
func (e *Egress) clusterIP(ctx context.Context, sites []tunnel.Site, to tunnel.Destination) (netip.AddrPort, bool) {
	apart := map[string]bool{}
	for _, site := range sites {
		if site.Apart {
			apart[site.Name] = true
		}
	}
	if len(apart) == 0 || !to.Addr.IsValid() {
		return netip.AddrPort{}, false
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	list, err := e.client.DiscoveryV1().EndpointSlices("").
		List(ctx, metav1.ListOptions{LabelSelector: "!" + corev1.IsHeadlessService, ResourceVersion: "0"})
	if err != nil {
		return netip.AddrPort{}, false
	}
	for _, slice := range farSlices(list.Items, apart, to) {
		service, err := e.client.CoreV1().Services(slice.Namespace).Get(ctx, slice.Labels[discoveryv1.LabelServiceName], metav1.GetOptions{})
		if at, found := frontOf(service, slice.Ports[portIndex(slice, to)], to.Addr); err == nil && found {
			return at, true
		}
	}
	return netip.AddrPort{}, false
}

func portIndex(slice discoveryv1.EndpointSlice, to tunnel.Destination) int {
	return slices.IndexFunc(slice.Ports, func(port discoveryv1.EndpointPort) bool {
		return ptr.Deref(port.Port, 0) == int32(to.Port) && ptr.Deref(port.Protocol, corev1.ProtocolTCP) == corev1.ProtocolTCP
	})
}

// farSlices returns those that have the destination at another site, the narrowest first. There are none if it is an
// endpoint at this site too.
func farSlices(all []discoveryv1.EndpointSlice, apart map[string]bool, to tunnel.Destination) (far []discoveryv1.EndpointSlice) {
	for _, slice := range all {
		for _, endpoint := range slice.Endpoints {
			if portIndex(slice, to) < 0 || !slices.Contains(endpoint.Addresses, to.Addr.String()) {
				continue
			}
			if !apart[ptr.Deref(endpoint.NodeName, "")] {
				return nil
			}
			// The apiserver may have been asked for this very pod, and the ClusterIP leads to any.
			if endpoint.TargetRef == nil || len(slice.Endpoints) == 1 && ptr.Deref(endpoint.Conditions.Ready, true) {
				far = append(far, slice)
			}
		}
	}
	slices.SortStableFunc(far, func(a, b discoveryv1.EndpointSlice) int { return len(a.Endpoints) - len(b.Endpoints) })
	return far
}

func frontOf(service *corev1.Service, target discoveryv1.EndpointPort, like netip.Addr) (netip.AddrPort, bool) {
	i := slices.IndexFunc(service.Spec.Ports, func(port corev1.ServicePort) bool { return port.Name == ptr.Deref(target.Name, "") })
	if i < 0 || ptr.Deref(service.Spec.InternalTrafficPolicy, "") == corev1.ServiceInternalTrafficPolicyLocal {
		return netip.AddrPort{}, false
	}
	for _, text := range service.Spec.ClusterIPs {
		if addr, err := netip.ParseAddr(text); err == nil && ipfamily.Of(addr) == ipfamily.Of(like) {
			return netip.AddrPortFrom(addr, uint16(service.Spec.Ports[i].Port)), true
		}
	}
	return netip.AddrPort{}, false
}
