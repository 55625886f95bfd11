package e2e

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"skerry/tests/lab"
)

func TestLoadBalancerSemantics(t *testing.T) {
	b := startBalanced(t)
	together(t, map[string]func(*testing.T){
		"loopback, pods and hostNetwork": b.everyKindOfClientConnects,
		"masquerading annotation":        b.anAnnotationMasquerades,
		"source ranges":                  b.sourceRangesHoldOnEveryPath,
		"session affinity":               b.affinityKeepsAClientOnOnePod,
		"health check and no NodePorts":  b.healthChecksTellWhereEndpointsAre,
		"rolling update":                 b.aRollingUpdateFailsNoRequest,
		"another class":                  b.anotherClassIsLeftAlone,
	})
	t.Run("labels choose nodes", b.labelsChooseNodes)
}

func (b balanced) everyKindOfClientConnects(t *testing.T) {
	b.ns.StartPod(t, "client", b.Agent)
	b.ns.Pod(t, "on-host", b.Agent, func(pod *corev1.Pod) {
		pod.Spec.HostNetwork, pod.Spec.Containers[0].Args = true, []string{":7139"}
		pod.Spec.Containers[0].Command = []string{"probe", "serve"}
	})
	b.publish(t, "pod", 7130)
	b.publish(t, "host", 7131, selecting("on-host"), func(service *corev1.Service) {
		for i := range service.Spec.Ports {
			service.Spec.Ports[i].TargetPort.IntVal = 7139
		}
	})
	clientAddrs := b.ns.WaitPod(t, "client").Addrs
	client, itself := b.Agent.Enter(t, "client"), b.Cloud.Enter(t, "web")
	mustAnswer(t, "a pod as the client", client, slices.Concat(b.Server.Addrs(), b.CloudPublic), 7130, "web", clientAddrs)
	for _, path := range []struct {
		from lab.Asker
		to   lab.Addrs
	}{
		{b.Agent, loopback}, {b.Cloud, loopback}, {client, b.Agent.Addrs()}, {itself, b.Agent.Addrs()}, {itself, b.CloudPublic},
		{b.LANClient, b.Server.Addrs()}, {b.VPNClient, b.VPN["server"]}, {b.VPNClient, b.VPN["agent"]},
	} {
		for port, server := range map[int32]string{7130: "web", 7131: "on-host"} {
			mustAnswer(t, "TCP", path.from, path.to, port, server, nil)
			for _, addr := range path.to {
				lab.Reach(t, path.from, "udp", lab.At(addr, port))
			}
		}
	}
}

func (b balanced) anAnnotationMasquerades(t *testing.T) {
	b.publish(t, "masked", 7132, annotated("skerry.io/servicelb-masquerade", "true"))
	for _, addr := range slices.Concat(b.Agent.Addrs(), b.Cloud.Addrs()) {
		if answer := lab.Reach(t, b.LANClient, "tcp", lab.At(addr, 7132)); slices.Contains(b.LANClient.Addrs(), answer.Client) {
			t.Errorf("by %s the backend sees the client", addr)
		}
	}
	b.kubectl(t, "annotate", "service", "masked", "skerry.io/servicelb-masquerade-")
	mustAnswer(t, "without the annotation", b.LANClient, b.Agent.Addrs(), 7132, "web", b.LANClient.Addrs())
}

func (b balanced) sourceRangesHoldOnEveryPath(t *testing.T) {
	ranges := []string{"100.64.0.0/10", "fd7a:115c:a1e0::/48"}
	b.publish(t, "field", 7133, func(service *corev1.Service) { service.Spec.LoadBalancerSourceRanges = ranges })
	b.publish(t, "annotation", 7134, annotated(corev1.AnnotationLoadBalancerSourceRangesKey, strings.Join(ranges, ", ")))
	pod := b.Cloud.Enter(t, "web")
	outsiders := map[string]func(*testing.T){}
	for _, port := range []int32{7133, 7134} {
		for _, node := range b.Nodes {
			mustAnswer(t, "an admitted client", b.VPNClient, b.VPN[node.Name], port, "web", b.VPN["vpn-client"])
		}
		for name, path := range map[string]struct {
			from lab.Asker
			to   lab.Addrs
		}{
			"LAN": {b.LANClient, b.Agent.Addrs()}, "internet": {b.Outside, b.CloudPublic}, "node": {b.Agent, b.Agent.Addrs()},
			"other node": {b.Server, b.CloudPublic}, "pod": {pod, b.Agent.Addrs()}, "loopback": {b.Agent, loopback},
		} {
			for _, addr := range path.to {
				for _, network := range []string{"tcp", "udp"} {
					outsiders[fmt.Sprint(name, " ", network, " ", lab.At(addr, port))] = func(t *testing.T) {
						if answer, err := path.from.Ask(network, lab.At(addr, port)); err == nil {
							t.Errorf("it was admitted: %+v", answer)
						}
					}
				}
			}
		}
	}
	together(t, outsiders)
}

func (b balanced) affinityKeepsAClientOnOnePod(t *testing.T) {
	for _, node := range []*lab.Node{b.Server, b.Agent} {
		b.ns.StartPod(t, "sticky-"+node.Name, node, func(pod *corev1.Pod) { pod.Labels["app"] = "sticky" })
	}
	b.publish(t, "sticky", 7135, selecting("sticky"))
	servers := func() int {
		seen := map[string]bool{}
		for range 30 {
			seen[lab.Reach(t, b.LANClient, "tcp", b.Agent.Addrs().At(7135)).Server] = true
		}
		return len(seen)
	}
	lab.Eventually(t, "both pods to answer", func() error { return lab.Expect(servers() == 2, "one does") })
	b.kubectl(t, "patch", "service", "sticky", "-p", `{"spec":{"sessionAffinity":"ClientIP"}}`)
	lab.Eventually(t, "one pod to answer", func() error { return lab.Expect(servers() == 1, "both do") })
}

func (b balanced) healthChecksTellWhereEndpointsAre(t *testing.T) {
	service := b.publish(t, "checked", 7136, policyLocal, func(service *corev1.Service) { service.Spec.AllocateLoadBalancerNodePorts = new(false) })
	if service.Spec.Ports[0].NodePort != 0 {
		t.Fatal("the Service has a NodePort")
	}
	mustAnswer(t, "without NodePorts", b.LANClient, b.Cloud.Addrs(), 7136, "web", b.LANClient.Addrs())
	lab.Eventually(t, "the health checks", func() error {
		_, with := b.LANClient.Get("http://" + b.Cloud.Addrs().At(service.Spec.HealthCheckNodePort))
		_, without := b.LANClient.Get("http://" + b.Agent.Addrs().At(service.Spec.HealthCheckNodePort))
		return errors.Join(with, lab.Expect(without != nil && strings.Contains(without.Error(), "503"), "a node without an endpoint gives %v", without))
	})
}

// The first replacement starts only after the old pod is terminating, so that is all there is.
func (b balanced) aRollingUpdateFailsNoRequest(t *testing.T) {
	version := func(name string, node *lab.Node) {
		b.ns.StartPod(t, name, node, func(pod *corev1.Pod) {
			pod.Labels["app"], pod.Spec.TerminationGracePeriodSeconds = "rolling", new(int64(120))
			pod.Spec.Containers[0].Command, pod.Spec.Containers[0].Args = []string{"probe", "serve"}, []string{"-drain", "100s"}
			pod.Spec.Containers[0].ReadinessProbe = &corev1.Probe{PeriodSeconds: 1, TimeoutSeconds: 10, ProbeHandler: corev1.ProbeHandler{
				TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(lab.Port)},
			}}
		})
	}
	retire := func(name string, grace int64) {
		if err := b.CoreV1().Pods(b.ns.Name).Delete(t.Context(), name, metav1.DeleteOptions{GracePeriodSeconds: &grace}); err != nil {
			t.Fatal(err)
		}
	}
	version("v1", b.Agent)
	b.publish(t, "rolling", 7137, selecting("rolling"))
	entry := b.Agent.Addrs()[:1]
	mustAnswer(t, "the first version", b.LANClient, entry, 7137, "v1", nil)
	stop := steadyLoad(t, b.LANClient, entry.At(7137), false)
	retire("v1", 120)
	version("v2", b.Server)
	mustAnswer(t, "the second version", b.LANClient, entry, 7137, "v2", nil)
	retire("v1", 1)
	version("v3", b.Agent)
	mustAnswer(t, "the third version", b.LANClient, entry, 7137, "v3", nil)
	stop()
	retire("v2", 1)
	retire("v3", 1)
}

func (b balanced) anotherClassIsLeftAlone(t *testing.T) {
	service := b.publish(t, "foreign", 7138, func(service *corev1.Service) { service.Spec.LoadBalancerClass = new("example.com/other") })
	service.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "198.51.100.1"}}
	written, err := b.CoreV1().Services(b.ns.Name).UpdateStatus(t.Context(), service, metav1.UpdateOptions{})
	if err != nil {
		t.Fatal(err)
	}
	// A later Service gets the same port, which shows that every node has seen the first.
	b.publish(t, "native", 7138)
	b.ns.WaitService(t, "native", "list every node", listing(b.Server.Addrs(), b.Agent.Addrs(), b.CloudPublic))
	b.ns.WaitService(t, "foreign", "be as it was", func(now *corev1.Service) error {
		return lab.Expect(now.ResourceVersion == written.ResourceVersion, "its status is %+v", now.Status)
	})
}

func (b balanced) labelsChooseNodes(t *testing.T) {
	const enable, pool = "svccontroller.k3s.cattle.io/enablelb", "svccontroller.k3s.cattle.io/lbpool"
	t.Cleanup(func() { b.Kubectl(t, "label", "nodes", "--all", enable+"-", pool+"-") })
	b.publish(t, "anywhere", 7140)
	b.publish(t, "pooled", 7141, func(service *corev1.Service) { service.Labels = map[string]string{pool: "edge"} })
	b.mustHaveEvent(t, "pooled", "no ready node may serve")
	b.Kubectl(t, "label", "nodes", "server", "agent", enable+"=true")
	b.Kubectl(t, "label", "nodes", "agent", "cloud", pool+"=edge")
	b.ns.WaitService(t, "anywhere", "list the enabled nodes", listing(b.Server.Addrs(), b.Agent.Addrs()))
	b.ns.WaitService(t, "pooled", "list the pool's enabled node", listing(b.Agent.Addrs()))
	mustAnswer(t, "the pool's node", b.LANClient, b.Agent.Addrs(), 7141, "web", b.LANClient.Addrs())
	mustBeRefused(t, b.LANClient, b.Server.Addrs().At(7141))
	mustBeRefused(t, b.LANClient, b.Cloud.Addrs().At(7140))
}

func TestLoadBalancerFollowsItsConfiguration(t *testing.T) {
	s := plain(t)
	ns, node := s.Namespace(t), s.Server
	ns.StartPod(t, "web", node)
	ns.Service(t, "web", corev1.ServiceTypeLoadBalancer, 7150)
	ns.Service(t, "spare", corev1.ServiceTypeLoadBalancer, 7151, selecting("web"), annotated("skerry.io/servicelb-listen", "198.51.100.0/24"))
	ns.WaitService(t, "web", "list the internal address", listing(node.Addrs()))
	restartWith := func(args ...string) {
		node.Options.Args = args
		node.Restart(t)
	}
	t.Cleanup(func() {
		node.Run(t, "ip addr flush dev eth0 to 198.51.100.0/24")
		restartWith()
	})

	spare := lab.Addrs{netip.MustParseAddr("198.51.100.7")}
	node.Run(t, "ip addr add 198.51.100.7/32 dev eth0")
	lab.Within(t, 5*time.Second, "the status to follow a new address", func() error {
		service, err := s.CoreV1().Services(ns.Name).Get(t.Context(), "spare", metav1.GetOptions{})
		return errors.Join(err, listing(spare)(service))
	})
	mustAnswer(t, "the new address", node, spare, 7150, "web", spare)

	restartWith("--servicelb-listen", "198.51.100.0/24")
	ns.WaitService(t, "web", "list the one address that is served", listing(spare))
	mustBeRefused(t, s.Router.Host, node.Addrs().At(7150))

	restartWith("--disable", "servicelb")
	ns.WaitService(t, "web", "have no status", func(service *corev1.Service) error {
		return errors.Join(listing()(service), lab.Expect(len(service.Status.Conditions) == 0, "it has %v", service.Status.Conditions))
	})
	lab.Eventually(t, "the load balancer to be gone", func() error {
		left := node.Run(t, "ss -Hltnu sport = :7150; (nft list tables; ip link; ip rule) | grep skerry-lb || true")
		return lab.Expect(left == "", "there is still\n%s", left)
	})
	s.WaitNode(t, node.Name, "lose its report", func(node *corev1.Node) error {
		return lab.Expect(node.Annotations["skerry.io/servicelb"] == "", "it has one")
	})

	t.Log("The host's denials still hold for externalIPs, also before the node has heard from a server")
	ns.Service(t, "outer", corev1.ServiceTypeClusterIP, 7152, selecting("web"), func(service *corev1.Service) {
		service.Spec.ExternalIPs = []string{node.IP().String()}
	})
	lab.Reach(t, s.Router.Host, "udp", node.Addrs().At(7152))
	node.Run(t, "iptables -A INPUT -p udp --dport 7152 -j DROP")
	defer node.Run(t, "iptables -D INPUT -p udp --dport 7152 -j DROP")
	lab.Eventually(t, "the denial", func() error {
		return lab.Expect(!answers(s.Router.DialContext, "udp", node.Addrs().At(7152)), "the port answers")
	})
	defer keepKnocking(t, lab.Inside{Client: s.Router.Client}, node.Addrs().At(7152))()
	restartWith("--disable", "servicelb")
}
