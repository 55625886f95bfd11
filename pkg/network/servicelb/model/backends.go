package model

import (
	"cmp"
	"fmt"
	"maps"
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
	// maxReported bounds each list in a node's report.
	maxReported = 256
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

// With returns the report with the backends that refuse the node's connections, and with what its host's rules stop.
func (r Report) With(refusing []netip.AddrPort, stopped Stopped) Report {
	r.Refusing, r.ShutOff = refusing[:min(len(refusing), maxReported)], stopped.ShutOff[:min(len(stopped.ShutOff), maxReported)]
	r.Blocked = stopped.Blocked[:min(len(stopped.Blocked), maxReported)]
	return r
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

// outages names the ports at which no client would get an answer.
func (s *Service) outages(r reach) (problems []health.Problem) {
	ports := map[obstacle][]string{}
	var example backend
	for _, port := range s.ports {
		for _, family := range s.families {
			name, backends := port.String(), s.usable(port, family, "")
			if len(s.families) > 1 {
				name += " over " + string(family)
			}
			if why := r.obstacleTo(entrance{s, port, family}, backends); why != none {
				if ports[why] = append(ports[why], name); len(backends) > 0 {
					example = cmp.Or(example, backends[0])
				}
			}
		}
	}
	for _, why := range slices.Sorted(maps.Keys(ports)) {
		switch names := fmt.Sprintf("port %.200s", strings.Join(ports[why], ", ")); why {
		case noBackend:
			problems = append(problems, NoBackend(s.Object, names))
		case refuses:
			problems = append(problems, health.New("backend-refuses", "every endpoint of %s refuses or drops connections, such as %s", names, example.addr).
				Fix("check the targetPort, that the program listens there on every address, and that no NetworkPolicy shuts out all clients"))
		case unheard:
			problems = append(problems, health.New("backend-silent", "the endpoints of %s are on nodes that do not answer, such as %s", names, example.node).
				Fix("see whether that machine is on and connected"))
		default:
			problems = append(problems, health.New("clients-blocked", "the nodes' own firewalls stop the clients of %s", names).
				Fix("`skerry doctor` on the nodes names the rule"))
		}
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
