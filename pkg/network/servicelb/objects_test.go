package servicelb

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"skerry/tests/lab"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var (
	edgeAddrs = []string{
		"0.0.0.0", "127.0.0.1", "255.255.255.255", "224.0.0.1", "240.0.0.1", "10.42.0.5", "10.42.2.255", "192.168.1.10", "010.1.1.1", "a.test",
		"::", "::1", "::ffff:10.42.0.5", "::fffe:0:0", "64:ff9b::1", "fe80::1", "fd42:0:0:1::5", "fd00:1::11", "feff:ffff:ffff:ffff:ffff:ffff:ffff:ffff",
	}
	edgeRanges = []string{
		"0.0.0.0/0", "::/0", "255.255.255.255/32", "128.0.0.0/1", " 10.0.0.1/8 ", "::fffe:0:0/96", "::ffff:0:0/96", "::1:0:0:0/80", "::/80",
		"::ffff:1.2.3.4/128", "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff/128", "8000::/1",
	}
)

// addOddService makes one that the API would take.
func (r *rig) addOddService(dice *rand.Rand, i int) {
	some := func(from []string) (picked []string) {
		for range dice.IntN(4) {
			picked = append(picked, from[dice.IntN(len(from))])
		}
		return picked
	}
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: strings.Repeat("n", 63), Name: fmt.Sprintf("s%062d", i), Annotations: map[string]string{
			"skerry.io/servicelb-listen": strings.Join(some(append(edgeRanges, "eth0", "lo")), ","),
		}},
		Spec: corev1.ServiceSpec{
			Type: corev1.ServiceTypeLoadBalancer, LoadBalancerSourceRanges: some(edgeRanges), ExternalIPs: some(edgeAddrs),
			IPFamilies:            [][]corev1.IPFamily{{"IPv4"}, {"IPv6"}, {"IPv6", "IPv4"}}[dice.IntN(3)],
			SessionAffinity:       []corev1.ServiceAffinity{"None", "ClientIP"}[dice.IntN(2)],
			ExternalTrafficPolicy: []corev1.ServiceExternalTrafficPolicy{"Cluster", "Local"}[dice.IntN(2)],
			Ports:                 []corev1.ServicePort{{Protocol: rigProtocols[dice.IntN(3)], Port: []int32{1, 8473, 65535, 9000 + int32(i)}[dice.IntN(4)]}},
		},
	}
	r.services = append(r.services, service)
	for _, kind := range []discoveryv1.AddressType{"IPv4", "IPv6", "FQDN"} {
		slice := &discoveryv1.EndpointSlice{
			ObjectMeta:  metav1.ObjectMeta{Namespace: service.Namespace, Labels: map[string]string{discoveryv1.LabelServiceName: service.Name}},
			AddressType: kind,
			Ports:       []discoveryv1.EndpointPort{{Protocol: &service.Spec.Ports[0].Protocol, Port: &[]int32{-1, 1, 65535, 65536}[dice.IntN(4)]}},
		}
		for _, addr := range append(some(edgeAddrs), some(edgeAddrs)...) {
			slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{Addresses: []string{addr}, NodeName: &[]string{"", "a", "b", "gone"}[dice.IntN(4)]})
		}
		r.slices = append(r.slices, slice)
	}
}

func TestKernelNoServiceKeepsAnotherFromBeingServed(t *testing.T) {
	r := newRig(t)
	for seed := range uint64(12) {
		dice, port := rand.New(rand.NewPCG(seed, 21)), 7000+int32(seed)
		r.services, r.slices = nil, nil
		for i := range 25 {
			r.addOddService(dice, i)
		}
		r.publish(port, r.b)
		r.sync(t)
		r.lan.expect(t, r.a.addrs, port, r.b.pod, r.lan.addrs...)
	}
}

func TestKernelAWideServiceTakesOneSocketForEachPort(t *testing.T) {
	const first, count = 20000, 2100
	r := newRig(t)
	r.nodes = r.nodes[:1]
	host := r.a.serve(t, fmt.Sprintf("%s:%d", r.a.addrs[0], first+1))
	defer host()
	service := r.publish(first)
	service.Spec.Ports = service.Spec.Ports[:2]
	for i := range int32(count) {
		service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{Name: fmt.Sprint("p", i), Protocol: "UDP", Port: first + 1 + i})
	}
	r.addBackend(service, r.a, r.a.pod.addrs, backendPort)
	r.sync(t)
	r.lan.expect(t, r.a.addrs, first, r.a.pod, r.lan.addrs...)
	for i, want := range []*machine{r.a.machine, r.a.pod} {
		if answer := lab.Reach(t, r.lan, "udp", lab.At(r.a.addrs[i], first+1)); answer.Server != want.name {
			t.Errorf("at %s, where a program of the host's has the port in IPv4, %s answers", r.a.addrs[i], answer.Server)
		}
	}
	if sockets := strings.Count(r.a.Run(t, "ss -Hlnu sport gt 20001"), "\n"); sockets != count-1 {
		t.Errorf("there are %d sockets", sockets)
	}
	r.unpublish(first)
	if r.sync(t); r.a.Run(t, "ss -Hlnu sport gt 20001") != "" {
		t.Error("sockets are left")
	}
}
