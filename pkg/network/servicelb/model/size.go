package model

import (
	"slices"

	"skerry/pkg/config"
	"skerry/pkg/health"
)

const (
	// maxPorts is for all Services together. It leaves a host over 11,000 of Linux's ephemeral ports, and keeps a
	// node's report within an annotation.
	maxPorts = 16384
	// sparePorts are those of a narrowed ephemeral range that the host keeps, or else half of it.
	sparePorts = 8192
	// narrowPorts is how many of them get a socket on each address.
	narrowPorts = 2048
	// maxBackends bounds a Service's ports times its endpoints.
	maxBackends = 32768

	tooLarge health.Code = "too-large"
)

// setAside leaves the Service with nothing to serve.
func (s *Service) setAside(why health.Problem) {
	s.ports, s.backends, s.problems = nil, nil, append(slices.Clip(s.problems), why)
}

func (s *Service) checkSize() {
	if s.backendCount > maxBackends {
		s.setAside(health.New(tooLarge, "it is not served: its ports times its endpoints are over %d", maxBackends).
			Fix("give it fewer of either"))
	}
}

// smallestFirst is the order in which no Service can push a smaller one over a limit.
func smallestFirst(services []*Service) []*Service {
	return slices.SortedStableFunc(slices.Values(services), func(a, b *Service) int { return len(a.ports) - len(b.ports) })
}

func shareOutPorts(services []*Service) {
	total := 0
	for _, s := range smallestFirst(services) {
		total += len(s.ports)
		if s.wide = total > narrowPorts; total > maxPorts {
			s.setAside(health.New(tooLarge, "it is not served: with its ports, the cluster's LoadBalancers would have over %d", maxPorts).
				Fix("give it fewer, or run its pods with hostNetwork"))
		}
	}
}

// crowding returns the names, in order, of the Services with which a host would have too few ports for its own
// connections.
func crowding(services []*Service, ephemeral config.PortRange) (names []string) {
	size := int(ephemeral.Last) - int(ephemeral.First) + 1
	left := size - min(size/2, sparePorts)
	if left >= maxPorts || ephemeral.First == 0 {
		return nil
	}
	for _, s := range smallestFirst(services) {
		taken := 0
		for _, port := range s.ports {
			if ephemeral.First <= port.Number && port.Number <= ephemeral.Last {
				taken++
			}
		}
		if taken > left {
			names = append(names, s.Name)
		} else {
			left -= taken
		}
	}
	slices.Sort(names)
	return names
}

func crowds(node string) health.Problem {
	return health.New(tooLarge, "node %s does not serve it: the host would have too few ports left for its own connections", node).
		Fix("give it fewer ports in that node's net.ipv4.ip_local_port_range, or widen that")
}
