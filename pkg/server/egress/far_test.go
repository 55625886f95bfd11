package egress

import (
	"net/netip"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"skerry/pkg/tunnel"
)

func TestOnlyAServiceThatLeadsToThatVeryPodStandsInForIt(t *testing.T) {
	pod := func(addr, node string) discoveryv1.Endpoint {
		return discoveryv1.Endpoint{Addresses: []string{addr}, NodeName: &node, TargetRef: &corev1.ObjectReference{}}
	}
	to := tunnel.Destination{Addr: netip.MustParseAddr("10.42.1.5"), Port: 443}
	for name, c := range map[string]struct {
		endpoints []discoveryv1.Endpoint
		port      int32
		want      int
	}{
		"the only pod, far away": {[]discoveryv1.Endpoint{pod("10.42.1.5", "far")}, 443, 1},
		"one of two pods":        {[]discoveryv1.Endpoint{pod("10.42.1.5", "far"), pod("10.42.1.6", "far")}, 443, 0},
		"a pod at this site":     {[]discoveryv1.Endpoint{pod("10.42.1.5", "near")}, 443, 0},
		"another port":           {[]discoveryv1.Endpoint{pod("10.42.1.5", "far")}, 80, 0},
	} {
		slice := discoveryv1.EndpointSlice{Endpoints: c.endpoints, Ports: []discoveryv1.EndpointPort{{Port: &c.port}}}
		if got := farSlices([]discoveryv1.EndpointSlice{slice}, map[string]bool{"far": true}, to); len(got) != c.want {
			t.Errorf("%s: got %d slices, want %d", name, len(got), c.want)
		}
	}
}

func TestTheClusterIPIsOfThePodsFamily(t *testing.T) {
	service := &corev1.Service{Spec: corev1.ServiceSpec{
		ClusterIPs: []string{"10.43.0.9", "fd00::9"},
		Ports:      []corev1.ServicePort{{Name: "a", Port: 1}, {Name: "b", Port: 2}},
	}}
	port, pod := discoveryv1.EndpointPort{Name: new("b")}, netip.MustParseAddr("fd01::5")
	if got, _ := frontOf(service, port, pod); got != netip.MustParseAddrPort("[fd00::9]:2") {
		t.Errorf("got %s", got)
	}
	service.Spec.InternalTrafficPolicy = new(corev1.ServiceInternalTrafficPolicyLocal)
	if got, found := frontOf(service, port, pod); found {
		t.Errorf("got %s, which leads to no other node", got)
	}
}
