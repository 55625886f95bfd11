package model

import (
	"net/netip"

	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/apicache"
	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/plan"
)

// Reservation is a port that is in use although no socket need show it.
type Reservation struct {
	// Socket's address is unspecified if it stands for every address of its family.
	Socket
	Holder Holder
}

// Reservations returns the NodePorts of services, the hostPorts of this node's pods, and the ports
// without which the node cannot work, whose programs may start after the load balancer.
func Reservations(p plan.Plan, services []*corev1.Service, pods []*corev1.Pod) []Reservation {
	var all []Reservation
	reserve := func(addrs []netip.Addr, protocol corev1.Protocol, number int32, holder string) {
		for _, addr := range addrs {
			if number != 0 {
				all = append(all, Reservation{Socket{addr, Port{protocol, uint16(number)}}, Holder{Name: holder}})
			}
		}
	}
	everywhere := []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()}
	for _, port := range p.Reserved() {
		addrs := everywhere
		if port.Callers == plan.ThisHost {
			addrs = []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1})}
		}
		reserve(addrs, port.Protocol, int32(port.Number), port.Holder)
	}
	for _, service := range services {
		holder := "NodePort of Service " + service.Namespace + "/" + service.Name
		var addrs []netip.Addr
		for _, family := range service.Spec.IPFamilies {
			addr, _ := ipfamily.Family(family).Addr(everywhere)
			addrs = append(addrs, addr)
		}
		for _, port := range service.Spec.Ports {
			if !Balanced(service) || port.NodePort != port.Port {
				reserve(addrs, port.Protocol, port.NodePort, holder)
			}
		}
		reserve(addrs, corev1.ProtocolTCP, service.Spec.HealthCheckNodePort, holder)
	}
	for _, pod := range pods {
		if apicache.Ended(pod) {
			continue
		}
		for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
			for _, container := range containers {
				for _, port := range container.Ports {
					addrs := everywhere
					if addr, err := netip.ParseAddr(port.HostIP); err == nil {
						addrs = []netip.Addr{addr}
					}
					reserve(addrs, port.Protocol, port.HostPort, "hostPort of pod "+pod.Namespace+"/"+pod.Name)
				}
			}
		}
	}
	return all
}
