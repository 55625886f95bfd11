package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/tests/lab"
)

// balanced is a namespace on the shared site with the pod "web" on the cloud node.
type balanced struct {
	*site
	ns  *lab.Namespace
	web *lab.Pod
}

func startBalanced(t *testing.T) balanced {
	s := shared(t)
	ns := s.Namespace(t)
	return balanced{s, ns, ns.Pod(t, "web", s.Cloud)}
}

// publish makes a LoadBalancer Service for the pod "web".
func (b balanced) publish(t *testing.T, name string, port int32, changes ...func(*corev1.Service)) *corev1.Service {
	t.Helper()
	return b.ns.Service(t, name, corev1.ServiceTypeLoadBalancer, port, append([]func(*corev1.Service){selecting("web")}, changes...)...)
}

func (b balanced) kubectl(t *testing.T, args ...string) {
	t.Helper()
	b.Kubectl(t, append([]string{"--namespace", b.ns.Name}, args...)...)
}

func (b balanced) mustHaveEvent(t *testing.T, service, pattern string) {
	t.Helper()
	lab.Eventually(t, "an Event on "+service+" with "+pattern, func() error {
		events, err := b.CoreV1().Events(b.ns.Name).List(t.Context(), metav1.ListOptions{FieldSelector: "involvedObject.name=" + service})
		if err != nil {
			return err
		}
		var messages []string
		for _, event := range events.Items {
			messages = append(messages, event.Message)
		}
		return lab.Expect(slices.ContainsFunc(messages, regexp.MustCompile(pattern).MatchString), "it has %q", messages)
	})
}

func annotated(key, value string) func(*corev1.Service) {
	return func(service *corev1.Service) { metav1.SetMetaDataAnnotation(&service.ObjectMeta, key, value) }
}

func only(protocol corev1.Protocol) func(*corev1.Service) {
	return func(service *corev1.Service) {
		service.Spec.Ports = slices.DeleteFunc(service.Spec.Ports, func(p corev1.ServicePort) bool { return p.Protocol != protocol })
	}
}

// together runs subtests at once, whatever -parallel says: most of their time is waiting.
func together(t *testing.T, tests map[string]func(*testing.T)) {
	var running sync.WaitGroup
	for name, test := range tests {
		running.Go(func() { t.Run(name, test) })
	}
	running.Wait()
}

var loopback = lab.ParseAddrs("127.0.0.1", "::1")

func TestLoadBalancerPorts(t *testing.T) {
	b := startBalanced(t)
	together(t, map[string]func(*testing.T){
		"are visible, and freed at once":    b.portsAreVisible,
		"stay with a host program":          b.aHostProgramKeepsItsPort,
		"stay with hostPorts and NodePorts": b.hostAndNodePortsAreHeld,
		"share 53 with a resolver":          b.dnsWorksBesideAResolver,
		"go to the older Service":           b.theOlderServiceKeepsAPort,
		"refuse without an endpoint":        b.noEndpointRefuses,
	})
}

func (b balanced) portsAreVisible(t *testing.T) {
	b.publish(t, "visible", 7110)
	b.ns.WaitService(t, "visible", "list every node", listing(b.Server.Addrs(), b.Agent.Addrs(), b.CloudPublic))
	sockets := b.Cloud.Run(t, "ss -Hltnup sport = :7110")
	for _, addr := range slices.Concat(b.Cloud.Addrs(), b.CloudPublic, b.VPN["cloud"], loopback) {
		for _, network := range []string{"tcp", "udp"} {
			mustMention(t, sockets, fmt.Sprintf(`(?m)^%s .* %s .*"skerry"`, network, regexp.QuoteMeta(lab.At(addr, 7110))))
		}
	}
	b.kubectl(t, "delete", "service", "visible")
	lab.Within(t, 10*time.Second, "the port to be free", func() error {
		out, err := b.Cloud.Exec("ss", "-Hltnu", "sport = :7110")
		return errors.Join(err, lab.Expect(out == "", "ss shows %s", out))
	})
	b.Cloud.Serve(t, ":7110")
	mustAnswer(t, "the host's own program", b.LANClient, b.Cloud.Addrs(), 7110, "cloud", nil)
}

func (b balanced) aHostProgramKeepsItsPort(t *testing.T) {
	held := b.Agent.Addrs()[:1]
	program := b.Agent.Serve(t, held.At(7111))
	pid := regexp.MustCompile(`pid=(\d+)`).FindStringSubmatch(b.Agent.Run(t, "ss -Hltnp sport = :7111"))[1]
	b.publish(t, "late", 7111)
	b.mustHaveEvent(t, "late", `7111/TCP on node agent .* held by probe \(pid `+pid+`\)`)
	service := b.ns.WaitService(t, "late", "list the other addresses", listing(b.Server.Addrs(), b.Agent.Addrs()[1:], b.CloudPublic))
	var portErrors []string
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		for _, port := range ingress.Ports {
			if port.Error != nil {
				portErrors = append(portErrors, *port.Error)
			}
		}
	}
	mustMention(t, strings.Join(portErrors, " "), "probe_pid_"+pid+"_on_agent")
	mustAnswer(t, "another address", b.VPNClient, b.VPN["agent"], 7111, "web", nil)
	mustAnswer(t, "another node", b.LANClient, b.Server.Addrs(), 7111, "web", nil)
	for _, client := range []lab.Asker{b.LANClient, b.Server, b.Agent} {
		mustAnswer(t, "the held address", client, held, 7111, "agent", nil)
	}

	program.Stop(t)
	time.Sleep(3 * time.Second) // the program is slow to restart
	program = b.Agent.Serve(t, held.At(7111))
	mustAnswer(t, "the restarted program", b.LANClient, held, 7111, "agent", nil)
	time.Sleep(2 * time.Second) // and then runs for a while
	stopped := time.Now()
	program.Stop(t)
	mustAnswer(t, "the freed address", b.LANClient, held, 7111, "web", nil)
	if waited := time.Since(stopped); waited < 14*time.Second {
		t.Errorf("skerry took the port after %v", waited)
	}
	b.ns.WaitService(t, "late", "list every node", listing(b.Server.Addrs(), b.Agent.Addrs(), b.CloudPublic))
}

func (b balanced) hostAndNodePortsAreHeld(t *testing.T) {
	b.ns.Pod(t, "direct", b.Server, func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: lab.Port, HostPort: 7112}}
	})
	b.publish(t, "on-hostport", 7112, only(corev1.ProtocolTCP))
	nodePort := b.ns.Service(t, "direct", corev1.ServiceTypeNodePort, 80).Spec.Ports[0].NodePort
	b.publish(t, "on-nodeport", nodePort, only(corev1.ProtocolTCP))
	b.mustHaveEvent(t, "on-hostport", "node server .* hostPort of pod "+b.ns.Name+"/direct")
	b.mustHaveEvent(t, "on-nodeport", "node server .* NodePort of Service "+b.ns.Name+"/direct")
	mustAnswer(t, "the hostPort", b.LANClient, b.Server.Addrs(), 7112, "direct", nil)
	mustAnswer(t, "the NodePort", b.LANClient, b.Server.Addrs(), nodePort, "direct", nil)
	mustAnswer(t, "a node without the hostPort", b.LANClient, b.Agent.Addrs(), 7112, "web", nil)
}

func (b balanced) dnsWorksBesideAResolver(t *testing.T) {
	stub := b.Agent.Serve(t, "127.0.0.53:53")
	defer stub.Stop(t)
	b.publish(t, "dns", 53)
	b.ns.WaitService(t, "dns", "list every node", listing(b.Server.Addrs(), b.Agent.Addrs(), b.CloudPublic))
	mustSeeClient(t, b.LANClient, b.Agent.Addrs().At(53), "web", b.LANClient.IP())
	if answer := lab.Reach(t, b.Agent, "udp", "127.0.0.53:53"); answer.Server != "agent" {
		t.Errorf("the resolver's address is answered by %s", answer.Server)
	}
}

func (b balanced) theOlderServiceKeepsAPort(t *testing.T) {
	b.ns.Pod(t, "other", b.Agent)
	b.publish(t, "z-older", 7113, only(corev1.ProtocolTCP), annotated("skerry.io/servicelb-listen", "eth0"))
	b.ns.WaitService(t, "z-older", "list every node", listing(b.Server.Addrs(), b.Agent.Addrs(), b.CloudPublic))
	b.publish(t, "a-younger", 7113, selecting("other"), only(corev1.ProtocolTCP), annotated("skerry.io/servicelb-listen", "eth0"))
	b.publish(t, "udp", 7113, selecting("other"), only(corev1.ProtocolUDP))
	b.publish(t, "on-vpn", 7113, selecting("other"), only(corev1.ProtocolTCP), annotated("skerry.io/servicelb-listen", "100.64.0.0/10, fd7a:115c:a1e0::/48"))
	b.mustHaveEvent(t, "a-younger", "older Service "+b.ns.Name+"/z-older")
	b.ns.WaitService(t, "on-vpn", "list the VPN's addresses", listing(b.VPN["server"], b.VPN["agent"], b.VPN["cloud"]))
	mustAnswer(t, "the older Service", b.LANClient, b.Server.Addrs(), 7113, "web", nil)
	mustAnswer(t, "the Service on the VPN", b.VPNClient, b.VPN["server"], 7113, "other", nil)
	if answer := lab.Reach(t, b.LANClient, "udp", b.Server.Addrs().At(7113)); answer.Server != "other" {
		t.Errorf("UDP is answered by %s", answer.Server)
	}
	b.kubectl(t, "delete", "service", "z-older")
	mustAnswer(t, "the younger Service", b.LANClient, b.Server.Addrs(), 7113, "other", nil)
}

func (b balanced) noEndpointRefuses(t *testing.T) {
	b.publish(t, "empty", 7114, selecting("nothing"))
	b.ns.WaitService(t, "empty", "list every node", listing(b.Server.Addrs(), b.Agent.Addrs(), b.CloudPublic))
	for _, addr := range b.Agent.Addrs() {
		mustBeRefused(t, b.LANClient, lab.At(addr, 7114))
	}
	for _, addr := range slices.Concat(loopback, b.Agent.Addrs(), b.CloudPublic) {
		if _, err := b.Agent.Ask("tcp", lab.At(addr, 7114)); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("the node itself got %v at %s", err, addr)
		}
	}
}

// steadyLoad sends requests on new connections and on one lasting one, until the returned function
// is called. That fails the test if any of them failed.
func steadyLoad(t *testing.T, from *lab.Host, address string, lasting bool) (stop func()) {
	var stopped atomic.Bool
	var senders sync.WaitGroup
	repeat := func(what string, request func() error) {
		senders.Go(func() {
			for sent := 0; !stopped.Load(); sent++ {
				if err := request(); err != nil {
					t.Errorf("request %d to %s on %s: %v", sent, address, what, err)
					return
				}
				time.Sleep(5 * time.Millisecond)
			}
		})
	}
	repeat("a new connection", func() error { _, err := from.Ask("tcp", address); return err })
	if lasting {
		conn, err := from.DialContext(t.Context(), "tcp", address)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		replies := bufio.NewReader(conn)
		repeat("the lasting connection", func() error {
			_ = conn.SetDeadline(time.Now().Add(20 * time.Second))
			_, _ = io.WriteString(conn, "GET / HTTP/1.1\r\nHost: web\r\n\r\n") // The read fails too.
			response, err := http.ReadResponse(replies, nil)
			if err != nil {
				return err
			}
			return response.Body.Close()
		})
	}
	stop = func() { stopped.Store(true); senders.Wait() }
	t.Cleanup(stop)
	return stop
}

func TestLoadBalancerOutlastsRestartsButNotAStop(t *testing.T) {
	b := startBalanced(t)
	b.publish(t, "web", 7120)
	entry, backend := b.Agent, b.Cloud
	t.Cleanup(func() {
		for _, node := range []*lab.Node{entry, backend} {
			if !node.Skerry.Running() {
				node.Restart(t)
			}
		}
	})
	for _, node := range []*lab.Node{entry, backend} {
		mustAnswer(t, "the Service", b.LANClient, node.Addrs(), 7120, "web", b.LANClient.Addrs())
	}
	stops := []func(){
		steadyLoad(t, b.LANClient, lab.At(entry.Addrs().V4(), 7120), true),
		steadyLoad(t, b.LANClient, lab.At(entry.Addrs().V6(), 7120), true),
	}
	stopAtBackend := steadyLoad(t, b.LANClient, backend.Addrs().At(7120), true)
	for _, node := range []*lab.Node{entry, backend} {
		node.Skerry.Kill(t)
		node.Restart(t)
		node.Restart(t)
	}
	for _, stop := range stops {
		stop()
	}

	// The backend's node was restarted just now, so it serves for longer than a lease would last.
	stopped := time.Now()
	entry.Skerry.Stop(t)
	entry.Serve(t, ":7120")
	mustAnswer(t, "the host's own program", b.LANClient, entry.Addrs(), 7120, "agent", nil)
	if waited := time.Since(stopped); waited < 29*time.Second || waited > 45*time.Second {
		t.Errorf("the host had its port back after %v", waited)
	}
	stopAtBackend()
	entry.Restart(t)
	b.mustHaveEvent(t, "web", "node agent .* held by probe")
	mustAnswer(t, "the host's own program, with skerry back", b.LANClient, entry.Addrs(), 7120, "agent", nil)
}
