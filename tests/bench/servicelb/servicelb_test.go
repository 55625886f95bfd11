// Package servicelb measures the load balancer of the built skerry, on a cluster of two nodes.
package servicelb

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"

	"skerry/tests/bench/figure"
	"skerry/tests/lab"
	"skerry/tests/lab/netns"
)

const (
	manyPeers    = 200
	manyServices = 1000
	firstPort    = 20000
)

// rig is a client whose only path into the cluster is the entry node:
//
//	client ── front ── entry ── home ── other
type rig struct {
	*lab.Cluster
	api       kubernetes.Interface // without a rate limit
	ns        *lab.Namespace
	client    *lab.Host
	other     *lab.Node
	front     netip.Addr // the entry node's address for the client
	tracking  []*netns.Namespace
	near, far paths
}

// paths are the three paths to one backend.
type paths struct{ balanced, routed, forwarded path }

func newRig(b *testing.B) *rig {
	l := lab.New(b)
	home, front := l.LAN(b, "192.168.1.0/24"), l.LAN(b, "192.168.2.0/24")
	entry := l.Host(b, "entry", home, front)
	r := &rig{client: l.Host(b, "client", front), front: entry.NICs[1].Addrs[0]}
	r.Cluster = lab.StartServer(b, entry, lab.Options{
		Config: "allow-routing-from: 192.168.2.0/24\nkube-controller-manager-arg: [kube-api-qps=500, kube-api-burst=500]",
	})
	config := rest.CopyConfig(r.Config)
	config.QPS = -1
	r.api = kubernetes.NewForConfigOrDie(config)
	r.WaitReady(b)
	// The real peer comes last, so that it has the highest number.
	r.addPeers(b)
	r.other = r.Join(b, l.Host(b, "other", home), lab.Options{})
	r.WaitReady(b)
	r.ns = r.Namespace(b)
	r.tracking = []*netns.Namespace{entry.Net(), r.other.Net()}
	r.near, r.far = r.addBackend(b, "near", r.Server, 7000), r.addBackend(b, "far", r.other, 7100)

	// Plain routing takes the pod network both ways.
	r.client.Run(b, "ip route add 10.42.0.0/16 via "+r.front.String())
	tunnelEnd := netip.PrefixFrom(r.near.routed.addr, 24).Masked().Addr()
	r.other.Run(b, fmt.Sprintf("ip route add 192.168.2.0/24 via %s dev flannel.1 onlink", tunnelEnd))
	for _, w := range []paths{r.near, r.far} {
		for _, p := range []path{w.balanced, w.routed, w.forwarded} {
			lab.Eventually(b, "a connection to "+p.to.String(), func() error {
				conn, err := r.client.DialContext(b.Context(), "tcp", p.to.String())
				if err != nil {
					return err
				}
				return conn.Close()
			})
		}
	}
	return r
}

func (r *rig) addPeers(b *testing.B) {
	each(b, manyPeers, func(ctx context.Context, i int) error {
		_, err := r.api.CoreV1().Nodes().Create(ctx, lab.AbsentNode(i), metav1.CreateOptions{})
		return err
	})
	r.awaitPeers(b, manyPeers)
}

func (r *rig) awaitPeers(b *testing.B, count int) {
	lab.Eventually(b, fmt.Sprint(count, " peers"), func() error {
		found := strings.Count(r.Server.Run(b, "ip rule"), "/0xff000000 lookup")
		return lab.Expect(found == count, "there are %d", found)
	})
}

func each(b *testing.B, count int, do func(context.Context, int) error) {
	workqueue.ParallelizeUntil(b.Context(), 8, count, func(i int) {
		if err := do(b.Context(), i); err != nil {
			b.Error(err)
		}
	})
}

// addBackend starts a pod, its Service at port, and at port+10 a forwarding pod on the entry node.
// That pod has a hostPort, and does DNAT to the ClusterIP and masquerades, as k3s's does.
func (r *rig) addBackend(b *testing.B, name string, node *lab.Node, port int32) paths {
	r.ns.StartPod(b, name+"-hop", r.Server, func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: port, HostPort: port + 10}, {ContainerPort: port + 1, HostPort: port + 11}}
	})
	pod := r.ns.Pod(b, name, node)
	service := r.ns.Service(b, name, corev1.ServiceTypeLoadBalancer, port, func(service *corev1.Service) {
		service.Spec.Ports = []corev1.ServicePort{
			{Name: "bulk", Port: port, TargetPort: intstr.FromInt32(bulkPort)}, {Name: "accept", Port: port + 1, TargetPort: intstr.FromInt32(acceptPort)},
		}
	})
	hop := r.Server.Enter(b, name+"-hop").Net
	r.tracking = append(r.tracking, hop)
	hop.Run(b, fmt.Sprintf(`sysctl -qw net.ipv4.ip_forward=1
		nft 'add table ip hop
		add chain ip hop in { type nat hook prerouting priority -100; }; add rule ip hop in tcp dport %d-%d dnat to %s
		add chain ip hop out { type nat hook postrouting priority 100; }; add rule ip hop out masquerade'`, port, port+1, service.Spec.ClusterIP))
	served := serveIn(b, node.Enter(b, name).Net, pod.Addrs[0])
	return paths{
		balanced:  path{served, netip.AddrPortFrom(r.front, uint16(port))},
		routed:    path{served, netip.AddrPortFrom(served.addr, bulkPort)},
		forwarded: path{served, netip.AddrPortFrom(r.front, uint16(port+10))},
	}
}

// quiesce waits until the machine has finished with the last change.
func quiesce(b *testing.B) {
	lab.Eventually(b, "the machine to be idle", func() error {
		before := idleTicks(b)
		time.Sleep(time.Second)
		idle := float64(idleTicks(b)-before) / 100 / float64(runtime.NumCPU())
		return lab.Expect(idle > 0.8, "it is idle for %.2f of the time", idle)
	})
}

func idleTicks(b *testing.B) (idle int) {
	stat, err := os.ReadFile("/proc/stat")
	check(b, err)
	idle, err = strconv.Atoi(strings.Fields(string(stat))[4])
	check(b, err)
	return idle
}

// report returns the ratio of the connection rate to that of plain routing.
func (r *rig) report(b *testing.B, name string, w paths) (toRouted float64) {
	quiesce(b)
	b.Run(name, func(b *testing.B) {
		rate, ratios := compare(b, r.throughput, w.balanced, w.routed, w.forwarded)
		b.ReportMetric(rate, "Gbit/s")
		b.ReportMetric(ratios[0], "bulk/routed")
		b.ReportMetric(ratios[1], "bulk/hop")
		rate, ratios = compare(b, r.connections, w.balanced, w.routed, w.forwarded)
		b.ReportMetric(rate, "conns/s")
		b.ReportMetric(ratios[0], "conns/routed")
		b.ReportMetric(ratios[1], "conns/hop")
		toRouted = ratios[0]
	})
	return toRouted
}

func (r *rig) slice(i int, to backend) *discoveryv1.EndpointSlice {
	name := fmt.Sprint("many-", i)
	return &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Name: name, Labels: map[string]string{discoveryv1.LabelServiceName: name}},
		AddressType: discoveryv1.AddressTypeIPv4,
		Ports:       []discoveryv1.EndpointPort{{Port: new(int32(lab.Port))}},
		Endpoints:   []discoveryv1.Endpoint{{Addresses: []string{to.addr.String()}}},
	}
}

func (r *rig) addServices(b *testing.B) {
	each(b, manyServices, func(ctx context.Context, i int) error {
		slice := r.slice(i, r.near.balanced.backend)
		if _, err := r.api.DiscoveryV1().EndpointSlices(r.ns.Name).Create(ctx, slice, metav1.CreateOptions{}); err != nil {
			return err
		}
		_, err := r.api.CoreV1().Services(r.ns.Name).Create(ctx, &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Name: slice.Name},
			Spec: corev1.ServiceSpec{
				Type: corev1.ServiceTypeLoadBalancer, AllocateLoadBalancerNodePorts: new(false), Ports: []corev1.ServicePort{{Port: int32(firstPort + i)}},
			},
		}, metav1.CreateOptions{})
		return err
	})
	lab.Reach(b, r.client, "tcp", lab.At(r.front, firstPort+manyServices-1))
}

// changeTimes has the milliseconds from the start of an EndpointSlice's write to the new backend's
// first answer.
func (r *rig) changeTimes(b *testing.B) (times []float64) {
	for i := range 15 {
		started := time.Now()
		_, err := r.api.DiscoveryV1().EndpointSlices(r.ns.Name).Update(b.Context(), r.slice(i, r.far.balanced.backend), metav1.UpdateOptions{})
		check(b, err)
		for answered := ""; answered != "far"; time.Sleep(2 * time.Millisecond) {
			answer, err := r.client.Ask("tcp", lab.At(r.front, int32(firstPort+i)))
			if check(b, err); time.Since(started) > time.Minute {
				b.Fatal("the change has no effect")
			}
			answered = answer.Server
		}
		times = append(times, time.Since(started).Seconds()*1000)
		time.Sleep(300 * time.Millisecond)
	}
	return times
}

func BenchmarkLoadBalancer(b *testing.B) {
	r := newRig(b)
	r.report(b, "backend on another node, 200 peers", r.far)
	check(b, r.api.CoreV1().Nodes().DeleteCollection(b.Context(), metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: "absent"}))
	r.awaitPeers(b, 1)
	r.report(b, "backend on another node", r.far)
	few := r.report(b, "backend on the entry node", r.near)
	r.addServices(b)
	quiesce(b)
	b.Run("1000 Services", func(b *testing.B) {
		_, ratios := compare(b, r.connections, r.near.balanced, r.near.routed)
		b.ReportMetric(ratios[0]/few, "conns/few-services")
		times := r.changeTimes(b)
		b.ReportMetric(figure.Median(times), "median-change-ms")
		b.ReportMetric(slices.Max(times), "slowest-change-ms")
	})
}
