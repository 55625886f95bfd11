package footprint

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/tests/bench/figure"
	"skerry/tests/lab"
)

// calming lets the collectors give back what the work left. A shim's runs every 30 s, and the
// window also holds a whole number of the kubelet's and metrics-server's rounds.
const calming, calmWindow = 35 * time.Second, 90 * time.Second

// cost is what a server spent on some objects, beyond what it uses without them.
type cost struct{ memoryMiB, cpuSeconds, idleCPU float64 }

// growth adds objects to a server in two steps, the second to ten times as many, and reports the cost
// of each object at both sizes. Cost grows no faster than the work where the ratio is at most 1.
func growth(b *testing.B, few int, add func(s site, from, to int), after func(s site, count int)) {
	s := newSite(b, lab.New(b), 0)
	calm := func() (memoryMiB, idleCPU float64) {
		time.Sleep(calming)
		before := s.host.CPUTime(b)
		time.Sleep(calmWindow)
		return s.host.Memory("").Anonymous, float64(s.host.CPUTime(b)-before) / float64(calmWindow)
	}
	emptyMiB, emptyCPU := calm()
	var costs []cost
	var count int
	var spent float64
	cpuBefore := emptyCPU
	for _, size := range []int{few, 10 * few} {
		before, started := s.host.CPUTime(b), time.Now()
		add(s, count, size)
		used, took := s.host.CPUTime(b)-before, time.Since(started)
		memory, cpu := calm()
		// What the objects that are already there use meanwhile counts as their cost afterwards.
		background := (cpuBefore + cpu) / 2 * took.Seconds()
		count, spent, cpuBefore = size, spent+used.Seconds()-background, cpu
		costs = append(costs, cost{(memory - emptyMiB) / float64(size), spent / float64(size), (cpu - emptyCPU) / float64(size)})
		if after != nil {
			after(s, size)
		}
	}
	report := func(name, unit string, pick func(cost) float64) {
		b.Run(name, func(b *testing.B) {
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(pick(costs[0]), fmt.Sprintf("%s-each-of-%d", unit, few))
			b.ReportMetric(pick(costs[1]), fmt.Sprintf("%s-each-of-%d", unit, 10*few))
			b.ReportMetric(pick(costs[1])/pick(costs[0]), "ratio")
		})
	}
	report("memory", "KiB", func(c cost) float64 { return 1024 * c.memoryMiB })
	report("CPU to add", "ms", func(c cost) float64 { return 1000 * c.cpuSeconds })
	report("CPU afterwards", "µs/s", func(c cost) float64 { return 1e6 * c.idleCPU })
}

// slowly is a poll whose own cost to the server does not count for much.
func slowly(b *testing.B, what string, condition func() error) {
	lab.Within(b, 10*time.Minute, what, func() error {
		time.Sleep(500 * time.Millisecond)
		return condition()
	})
}

func BenchmarkPods(b *testing.B) {
	growth(b, 10, func(s site, from, to int) {
		pods := s.client.CoreV1().Pods(metav1.NamespaceDefault)
		for i := from; i < to; i++ {
			pod := lab.ProbePod(fmt.Sprint("idle-", i), nil)
			pod.Spec.Containers[0].Command = []string{"sleep", "1d"}
			must(pods.Create(b.Context(), pod, metav1.CreateOptions{}))
		}
		slowly(b, "the pods to run", func() error {
			waiting := must(pods.List(b.Context(), metav1.ListOptions{FieldSelector: "status.phase!=Running", Limit: 1})).Items
			return lab.Expect(len(waiting) == 0, "some do not")
		})
	}, func(s site, count int) {
		const others = 2 // CoreDNS, and the site's own
		overhead := s.host.Memory(`containerd-shim|pause$`).Anonymous / float64(count+others)
		figure.Report(b, fmt.Sprint("shim and pause, each of ", count), "MiB", []float64{overhead})
	})
}

func BenchmarkServices(b *testing.B) {
	growth(b, 100, func(s site, from, to int) { addServices(b, s, from, to) }, nil)
}

// BenchmarkAfterABurst shows how much of the control plane's memory comes back.
func BenchmarkAfterABurst(b *testing.B) {
	const count, controlPlane = 1000, "internal control-plane"
	s := newSite(b, lab.New(b), 0)
	time.Sleep(warmUp)
	before := s.host.Memory(controlPlane).Anonymous
	addServices(b, s, 0, count)
	inParallel(b, 8, count, func(i int) error {
		name := fmt.Sprint("many-", i)
		if err := s.client.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault).Delete(b.Context(), name, metav1.DeleteOptions{}); err != nil {
			return err
		}
		return s.client.CoreV1().Services(metav1.NamespaceDefault).Delete(b.Context(), name, metav1.DeleteOptions{})
	})
	time.Sleep(10 * time.Minute)
	figure.Compare(b, "control plane, of before", "MiB", []float64{s.host.Memory(controlPlane).Anonymous}, []float64{before})
}

// addServices uses the costliest kind: each has a ClusterIP, and a port of the load balancer's.
func addServices(b *testing.B, s site, from, to int) {
	const firstPort = 20000
	backend := must(s.client.CoreV1().Pods(metav1.NamespaceDefault).Get(b.Context(), "web", metav1.GetOptions{})).Status.PodIP
	inParallel(b, 8, to-from, func(i int) error {
		name := fmt.Sprint("many-", from+i)
		must(s.client.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault).Create(b.Context(), &discoveryv1.EndpointSlice{
			ObjectMeta:  metav1.ObjectMeta{Name: name, Labels: map[string]string{discoveryv1.LabelServiceName: name}},
			AddressType: discoveryv1.AddressTypeIPv4, Ports: []discoveryv1.EndpointPort{{Port: new(int32(lab.Port))}},
			Endpoints: []discoveryv1.Endpoint{{Addresses: []string{backend}}},
		}, metav1.CreateOptions{}))
		_, err := s.client.CoreV1().Services(metav1.NamespaceDefault).Create(b.Context(), &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec: corev1.ServiceSpec{
				Type: corev1.ServiceTypeLoadBalancer, AllocateLoadBalancerNodePorts: new(false),
				Ports: []corev1.ServicePort{{Port: int32(firstPort + from + i)}},
			},
		}, metav1.CreateOptions{})
		return err
	})
	for i := from; i < to; i++ {
		var service *corev1.Service
		poll(b, "an address", func() error {
			service = must(s.client.CoreV1().Services(metav1.NamespaceDefault).Get(b.Context(), fmt.Sprint("many-", i), metav1.GetOptions{}))
			return lab.Expect(len(service.Status.LoadBalancer.Ingress) > 0, "%s has none", service.Name)
		})
		for _, addr := range lab.ParseAddrs(service.Spec.ClusterIP, service.Status.LoadBalancer.Ingress[0].IP) {
			poll(b, "an answer", func() error { return connect(s.host, lab.At(addr, int32(firstPort+i))) })
		}
	}
}

// BenchmarkNodes adds Nodes that no machine stands behind. The overlay and the load balancer route to each.
func BenchmarkNodes(b *testing.B) {
	var kubelets sync.WaitGroup
	b.Cleanup(kubelets.Wait)
	growth(b, 20, func(s site, from, to int) {
		inParallel(b, 8, to-from, func(i int) error {
			node, err := s.client.CoreV1().Nodes().Create(b.Context(), lab.AbsentNode(from+i), metav1.CreateOptions{})
			if err == nil {
				kubelets.Go(func() { renewLease(b, s, node.Name, renewEvery*time.Duration(i)/time.Duration(to-from)) })
			}
			return err
		})
		slowly(b, "routes to them", func() error {
			state := s.host.Run(b, "ip rule; ip route")
			pods, paths := strings.Count(state, "dev flannel.1"), strings.Count(state, "/0xff000000 lookup")
			return lab.Expect(pods == to && paths == to, "the overlay has %d, and the load balancer %d", pods, paths)
		})
	}, nil)
}

const renewEvery = 10 * time.Second

// renewLease does what a kubelet does for a quiet Node. Without it, every Node would be given up
// at once, at some point in the measurement.
func renewLease(b *testing.B, s site, node string, firstAfter time.Duration) {
	leases := s.client.CoordinationV1().Leases(corev1.NamespaceNodeLease)
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: node}}
	for wait := firstAfter; ; wait = renewEvery {
		select {
		case <-b.Context().Done():
			return
		case <-time.After(wait):
		}
		var err error
		if lease.Spec.RenewTime = new(metav1.NowMicro()); lease.UID == "" {
			lease, err = leases.Create(b.Context(), lease, metav1.CreateOptions{})
		} else {
			lease, err = leases.Update(b.Context(), lease, metav1.UpdateOptions{})
		}
		if err != nil {
			if b.Context().Err() == nil {
				b.Errorf("renewing the lease of %s: %v", node, err)
			}
			return
		}
	}
}
