package model

import (
	"slices"

	"skerry/pkg/health"
)

const (
	// maxPorts is for all Services together. It leaves a host over 11,000 of Linux's ephemeral ports, and keeps a
	// node's report within an annotation.
	maxPorts = 16384
	// narrowPorts is how many of them get a socket on each address.
	narrowPorts = 2048
	// maxBackends bounds a Service's ports times its endpoints.
	maxBackends = 32768

	tooLarge health.Code = "too-large"
)

// setAside leaves the Service with nothing to serve.
func (s *Service) setAside(why health.Problem) {
	s.ports, s.backends, s.problems = nil, nil, append(s.problems, why)
}

func (s *Service) checkSize() {
	if s.backendCount > maxBackends {
		s.setAside(health.New(tooLarge, "it is not served: its ports times its endpoints are over %d", maxBackends).
			Fix("give it fewer of either"))
	}
}

// shareOutPorts takes the smallest first, so that no Service can push a smaller one over a limit.
func shareOutPorts(services []*Service) {
	total := 0
	for _, s := range slices.SortedStableFunc(slices.Values(services), func(a, b *Service) int { return len(a.ports) - len(b.ports) }) {
		total += len(s.ports)
		if s.wide = total > narrowPorts; total > maxPorts {
			s.setAside(health.New(tooLarge, "it is not served: with its ports, the cluster's LoadBalancers would have over %d", maxPorts).
				Fix("give it fewer, or run its pods with hostNetwork"))
		}
	}
}
