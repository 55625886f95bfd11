package model

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"skerry/pkg/health"
	"skerry/pkg/network/plan"
)

const (
	// ServedCondition is true on a Service whose clients would get an answer. It also marks a status as skerry's own, to
	// be cleared when servicelb is disabled.
	ServedCondition = "skerry.io/Served"
	// OutageGrace is how long a Service may lack backends before more than its condition says so.
	OutageGrace = 15 * time.Second
	// maxRefusing bounds a node's report.
	maxRefusing = 256
)

// ToProbe returns the ready TCP backends that a node answers for, each once: its own and, on a server, those of no node.
func ToProbe(services []*Service, p plan.Plan) (addrs []netip.AddrPort) {
	for _, s := range services {
		for port, backends := range s.backends {
			for _, b := range backends {
				if port.Protocol == corev1.ProtocolTCP && b.ready && (b.node == p.NodeName || b.node == "" && p.Server) {
					addrs = append(addrs, b.addr)
				}
			}
		}
	}
	slices.SortFunc(addrs, netip.AddrPort.Compare)
	return slices.Compact(addrs)
}

// WithRefusing returns the report with the backends that refuse the node's connections.
func (r Report) WithRefusing(addrs []netip.AddrPort) Report {
	r.Refusing = addrs[:min(len(addrs), maxRefusing)]
	return r
}

// nodeBackend is a backend that refuses, with the node that the backend names.
type nodeBackend struct {
	node string
	addr netip.AddrPort
}

// refusingBackends believes a node only about the backends that it is to probe.
func refusingBackends(nodes []*reportingNode) map[nodeBackend]bool {
	all := map[nodeBackend]bool{}
	for _, node := range nodes {
		for _, addr := range node.Refusing {
			all[nodeBackend{node.Name, addr}] = node.Ready
			if node.Server && node.Ready {
				all[nodeBackend{"", addr}] = true
			}
		}
	}
	return all
}

// NoBackend says that a Service has no ready endpoint for what, such as "port 80/TCP".
func NoBackend(service *corev1.Service, what string) health.Problem {
	problem := health.New("no-backend", "%s has no ready endpoint, so its clients are refused", what)
	if len(service.Spec.Selector) == 0 {
		return problem.Fix("give the Service a selector, or an EndpointSlice with a port of the same name")
	}
	return problem.Fix("`kubectl -n %s get pods -l %s` must show a pod that is ready, and has the targetPort",
		service.Namespace, labels.Set(service.Spec.Selector))
}

// outages names the ports at which no backend would answer.
func (s *Service) outages(refusing map[nodeBackend]bool) (problems []health.Problem) {
	var empty, refused []string
	var example netip.AddrPort
	for _, port := range s.ports {
		for _, family := range s.families {
			name, backends := port.String(), s.usable(port, family, "")
			if len(s.families) > 1 {
				name += " over " + string(family)
			}
			answers := func(b backend) bool {
				return port.Protocol != corev1.ProtocolTCP || !refusing[nodeBackend{b.node, b.addr}]
			}
			if len(backends) == 0 {
				empty = append(empty, name)
			} else if !slices.ContainsFunc(backends, answers) {
				refused, example = append(refused, name), cmp.Or(example, backends[0].addr)
			}
		}
	}
	if len(empty) > 0 {
		problems = append(problems, NoBackend(s.Object, fmt.Sprintf("port %.200s", strings.Join(empty, ", "))))
	}
	if len(refused) > 0 {
		problems = append(problems, health.New("backend-refuses", "every endpoint of port %.200s refuses or drops connections, such as %s",
			strings.Join(refused, ", "), example).
			Fix("check the targetPort, that the program listens there on every address, and that no NetworkPolicy shuts out all clients"))
	}
	return problems
}

// Lasting returns the problems, and the outages too once the Service's condition has been false for OutageGrace.
func (s Status) Lasting(service *corev1.Service, now time.Time) []health.Problem {
	served := meta.FindStatusCondition(service.Status.Conditions, ServedCondition)
	if served == nil || served.Status == metav1.ConditionTrue || now.Sub(served.LastTransitionTime.Time) < OutageGrace {
		return s.Problems
	}
	return slices.Concat(s.Problems, s.Outages)
}
