package e2e

import (
	"flag"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"skerry/tests/lab"
)

var wholeMatrix = flag.Bool("matrix", false, "run every combination of IP families and backends, and the real ufw")

const ringHostPort = 7080

// ring is a pod and a LoadBalancer Service on every node of a site. Each node is tested against the next.
type ring struct {
	*site
	namespace string
	members   []ringMember
	// hidesClients names the nodes whose load balancer cannot keep a client's address.
	hidesClients map[string]bool
}

type ringMember struct {
	*lab.Node
	pod     *lab.Pod
	service *corev1.Service
}

// newSite makes a home LAN with these ranges, its router and its clients, and no cluster yet.
func newSite(t *testing.T, home ...string) *site {
	s := &site{Lab: lab.New(t)}
	var internet []string
	for _, text := range home {
		internet = append(internet, map[bool]string{false: "203.0.113.0/24", true: "2001:db8::/64"}[strings.Contains(text, ":")])
	}
	s.Home, s.Internet = s.Lab.LAN(t, home...), s.Lab.LAN(t, internet...)
	s.connect(t)
	s.LANClient = s.Lab.Host(t, "lan-client", s.Home)
	return s
}

func startRing(t *testing.T, s *site) *ring {
	s.WaitReady(t)
	ns := s.Namespace(t)
	r := &ring{site: s, namespace: ns.Name}
	for i, node := range s.Nodes {
		name := "on-" + node.Name
		ns.StartPod(t, name, node, func(pod *corev1.Pod) {
			pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: lab.Port, HostPort: ringHostPort}}
		})
		r.members = append(r.members, ringMember{Node: node, service: ns.Service(t, name, corev1.ServiceTypeLoadBalancer, int32(8000+i))})
	}
	for i, member := range r.members {
		r.members[i].pod = ns.WaitPod(t, member.service.Name)
	}
	return r
}

// mustAnswer waits until server answers at an address and, if seenAs is not nil, sees that client.
func mustAnswer(t *testing.T, path string, from lab.Asker, to lab.Addrs, port int32, server string, seenAs lab.Addrs) {
	t.Helper()
	for _, addr := range to {
		lab.Probe(t, from, fmt.Sprintf("%s (%s at %s)", path, server, lab.At(addr, port)), func() error {
			answer, err := from.Ask("tcp", lab.At(addr, port))
			right := answer.Server == server && (seenAs == nil || answer.Client == seenAs.Like(addr))
			return lab.Expect(right, "the answer is %+v (%v), and the client %v", answer, err, seenAs)
		})
	}
}

// inFamiliesOf returns those of addrs whose family others has too.
func inFamiliesOf(addrs, others lab.Addrs) lab.Addrs {
	var common lab.Addrs
	for _, addr := range addrs {
		if others.Like(addr).IsValid() {
			common = append(common, addr)
		}
	}
	return common
}

func (r *ring) next(i int) ringMember { return r.members[(i+1)%len(r.members)] }

// mustServeTheLAN needs the rules of skerry's firewall, its load balancer and kube-proxy, on every node.
func (r *ring) mustServeTheLAN(t *testing.T) {
	t.Helper()
	client := r.LANClient
	for i, m := range r.members {
		entry := inFamiliesOf(m.Addrs(), m.pod.Addrs)
		mustAnswer(t, "hostPort", client, entry, ringHostPort, m.pod.Name, client.Addrs())
		for _, backend := range []ringMember{m, r.next(i)} {
			port, seenAs := backend.service.Spec.Ports[0], client.Addrs()
			if r.hidesClients[m.Name] || r.hidesClients[backend.Name] {
				seenAs = nil
			}
			mustAnswer(t, "NodePort", client, entry, port.NodePort, backend.pod.Name, nil)
			mustAnswer(t, "LoadBalancer", client, entry, port.Port, backend.pod.Name, seenAs)
		}
	}
}

// mustServeItself checks what pods and nodes need. kubectl exec carries each pod's questions.
func (r *ring) mustServeItself(t *testing.T) {
	t.Helper()
	for i, m := range r.members {
		peer := r.next(i)
		clusterIPs, port := lab.ParseAddrs(peer.service.Spec.ClusterIPs...), peer.service.Spec.Ports[0].Port
		mustAnswer(t, "pod to ClusterIP", m.pod, clusterIPs, port, peer.pod.Name, nil)
		mustAnswer(t, "node to ClusterIP", m.Node, clusterIPs, port, peer.pod.Name, nil)
		mustResolve(t, m.pod, peer.service.Name+"."+r.namespace, clusterIPs)
		lab.Eventually(t, m.pod.Name+" to reach the API", func() error {
			_, err := m.pod.Exec("sh", "-c", "nc -w 3 $KUBERNETES_SERVICE_HOST 443 </dev/null")
			return err
		})
	}
}
