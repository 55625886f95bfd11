package addons

import (
	"context"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreapply "k8s.io/client-go/applyconfigurations/core/v1"
	discoveryapply "k8s.io/client-go/applyconfigurations/discovery/v1"

	"skerry/pkg/network/ipfamily"
)

// APIEndpoints points the kubernetes Service at the server, and at those others that have its port
// and family. The apiserver's own reconciler cannot advertise another port than it listens on, and
// withdraws the address at every restart.
func (i *Installer) APIEndpoints(ctx context.Context, server netip.AddrPort, others ...netip.AddrPort) error {
	const name, portName = "kubernetes", "https"
	options := metav1.ApplyOptions{FieldManager: "skerry", Force: true}
	port := int32(server.Port())
	var addresses []*coreapply.EndpointAddressApplyConfiguration
	var ready []*discoveryapply.EndpointApplyConfiguration
	seen := map[netip.AddrPort]bool{}
	for _, other := range append([]netip.AddrPort{server}, others...) {
		if addr := other.Addr().String(); !seen[other] && other.Port() == server.Port() && other.Addr().Is4() == server.Addr().Is4() {
			addresses = append(addresses, coreapply.EndpointAddress().WithIP(addr))
			ready = append(ready, discoveryapply.Endpoint().WithAddresses(addr).WithConditions(discoveryapply.EndpointConditions().WithReady(true)))
		}
		seen[other] = true
	}

	endpoints := coreapply.Endpoints(name, metav1.NamespaceDefault).
		WithLabels(map[string]string{discoveryv1.LabelSkipMirror: "true"}).
		WithSubsets(coreapply.EndpointSubset().
			WithAddresses(addresses...).
			WithPorts(coreapply.EndpointPort().WithName(portName).WithPort(port).WithProtocol(corev1.ProtocolTCP)))
	if _, err := i.client.CoreV1().Endpoints(metav1.NamespaceDefault).Apply(ctx, endpoints, options); err != nil {
		return err
	}

	slice := discoveryapply.EndpointSlice(name, metav1.NamespaceDefault).
		WithLabels(map[string]string{discoveryv1.LabelServiceName: name}).
		WithAddressType(discoveryv1.AddressType(ipfamily.Of(server.Addr()))).
		WithEndpoints(ready...).
		WithPorts(discoveryapply.EndpointPort().WithName(portName).WithPort(port).WithProtocol(corev1.ProtocolTCP))
	slices := i.client.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault)
	_, err := slices.Apply(ctx, slice, options)
	if apierrors.IsInvalid(err) { // A slice's family cannot be changed.
		if err = slices.Delete(ctx, name, metav1.DeleteOptions{}); err == nil {
			_, err = slices.Apply(ctx, slice, options)
		}
	}
	return err
}
