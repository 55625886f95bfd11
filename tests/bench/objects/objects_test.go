// Package objects measures what one large object costs a node, at a size and at ten times that.
package objects

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"skerry/tests/bench/figure"
	"skerry/tests/lab"
)

const (
	supervisor = "skerry server"
	// calm lets the supervisor finish, and give its garbage back.
	calm = 10 * time.Second
)

type rig struct {
	*lab.Cluster
	api    kubernetes.Interface // without a rate limit
	ns     *lab.Namespace
	client *lab.Host
}

func check(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func BenchmarkLargeObjects(b *testing.B) {
	l := lab.New(b)
	home := l.LAN(b, "192.168.1.0/24")
	r := &rig{client: l.Host(b, "client", home), Cluster: lab.StartServer(b, l.Host(b, "server", home), lab.Options{Config: "disable: traefik"})}
	config := rest.CopyConfig(r.Config)
	config.QPS = -1
	r.api = kubernetes.NewForConfigOrDie(config)
	r.WaitReady(b)
	r.ns = r.Namespace(b)
	r.ns.Pod(b, "web", r.Server)
	r.laterRules(b)
	for _, measure := range []struct {
		of   func(*testing.B, int)
		size int
	}{{r.exceptions, 1000}, {r.affinity, 100}, {r.ports, 1000}, {r.replacement, 100}} {
		measure.of(b, measure.size)
		measure.of(b, 10*measure.size)
	}
}

// cpu returns the seconds that the supervisor takes for work, and for what follows from it.
func (r *rig) cpu(b *testing.B, work func()) []float64 {
	before := r.Server.OwnCPUTime(b, supervisor)
	work()
	time.Sleep(calm / 3)
	return []float64{(r.Server.OwnCPUTime(b, supervisor) - before).Seconds()}
}

func (r *rig) exceptions(b *testing.B, count int) {
	block := &networkingv1.IPBlock{CIDR: "0.0.0.0/0"}
	for i := range count {
		block.Except = append(block.Except, fmt.Sprintf("11.%d.%d.0/25", i/256, i%256))
	}
	policies, name := r.api.NetworkingV1().NetworkPolicies(r.ns.Name), fmt.Sprint("except-", count)
	figure.Report(b, fmt.Sprint(count, " except ranges/to apply"), "cpu-s", r.cpu(b, func() {
		_, err := policies.Create(b.Context(), &networkingv1.NetworkPolicy{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec:       networkingv1.NetworkPolicySpec{Ingress: []networkingv1.NetworkPolicyIngressRule{{From: []networkingv1.NetworkPolicyPeer{{IPBlock: block}}}}},
		}, metav1.CreateOptions{})
		check(b, err)
	}))
	r.Server.Run(b, "nft --terse list table inet skerry-policy | grep -q "+name)
	var starts []float64
	for range 7 {
		other := r.Namespace(b)
		starts = append(starts, r.cpu(b, func() { other.Pod(b, "other", r.Server) })...)
		check(b, r.api.CoreV1().Pods(other.Name).Delete(b.Context(), "other", metav1.DeleteOptions{}))
		time.Sleep(calm / 3)
	}
	figure.Report(b, fmt.Sprint(count, " except ranges/a pod's start"), "cpu-s", starts)
	check(b, policies.Delete(b.Context(), name, metav1.DeleteOptions{}))
}

func (r *rig) publish(b *testing.B, name string, spec corev1.ServiceSpec) {
	spec.Type, spec.AllocateLoadBalancerNodePorts = corev1.ServiceTypeLoadBalancer, new(false)
	_, err := r.api.CoreV1().Services(r.ns.Name).Create(b.Context(), &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}, metav1.CreateOptions{})
	check(b, err)
}

func (r *rig) unpublishAll(b *testing.B) {
	check(b, r.api.CoreV1().RESTClient().Delete().Namespace(r.ns.Name).Resource("services").Do(b.Context()).Error())
	time.Sleep(calm)
}

// laterRules times a rule that the admin appends to FORWARD, behind the cluster's accepts.
func (r *rig) laterRules(b *testing.B) {
	r.publish(b, "guarded", corev1.ServiceSpec{
		Selector: map[string]string{"app": "web"}, Ports: []corev1.ServicePort{{Port: 80, TargetPort: intstr.FromInt32(lab.Port)}},
	})
	address := r.Server.Addrs().At(80)
	const limit = 100 * time.Millisecond
	answers := func() bool {
		ctx, cancel := context.WithTimeout(b.Context(), limit)
		defer cancel()
		conn, err := r.client.DialContext(ctx, "tcp", address)
		return err == nil && conn.Close() == nil
	}
	for _, mode := range []string{"nft", "legacy"} {
		r.Server.Run(b, "iptables-"+mode+" -P FORWARD DROP")
		var delays []float64
		for range 5 {
			time.Sleep(calm / 3)
			lab.Reach(b, r.client, "tcp", address)
			rule := fmt.Sprintf("iptables-%s %%s FORWARD -s %s -j DROP", mode, r.client.IP())
			r.Server.Run(b, fmt.Sprintf(rule, "-A"))
			added := time.Now()
			lab.Eventually(b, "the rule to count", func() error { return lab.Expect(!answers(), "it does not") })
			delays = append(delays, (time.Since(added) - limit).Seconds())
			r.Server.Run(b, fmt.Sprintf(rule, "-D"))
		}
		r.Server.Run(b, "iptables-"+mode+" -P FORWARD ACCEPT")
		figure.Report(b, "a later FORWARD rule/"+mode, "s", delays)
	}
	r.unpublishAll(b)
}

func kernelKiB(b *testing.B) (total float64) {
	text, err := os.ReadFile("/proc/meminfo")
	check(b, err)
	for _, match := range regexp.MustCompile(`(?:SUnreclaim|VmallocUsed): +(\d+)`).FindAllSubmatch(text, -1) {
		size, err := strconv.ParseFloat(string(match[1]), 64)
		check(b, err)
		total += size
	}
	return total
}

// affinity counts kube-proxy's rules too.
func (r *rig) affinity(b *testing.B, count int) {
	name := fmt.Sprint("sticky-", count)
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Name: name, Labels: map[string]string{discoveryv1.LabelServiceName: name}},
		AddressType: discoveryv1.AddressTypeIPv4, Ports: []discoveryv1.EndpointPort{{Protocol: new(corev1.ProtocolUDP), Port: new(int32(lab.Port))}},
	}
	for i := range count {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{Addresses: []string{fmt.Sprintf("10.42.%d.%d", 100+i/250, 1+i%250)}})
	}
	before := kernelKiB(b)
	_, err := r.api.DiscoveryV1().EndpointSlices(r.ns.Name).Create(b.Context(), slice, metav1.CreateOptions{})
	check(b, err)
	r.publish(b, name, corev1.ServiceSpec{SessionAffinity: corev1.ServiceAffinityClientIP, Ports: []corev1.ServicePort{{Protocol: corev1.ProtocolUDP, Port: 80}}})
	time.Sleep(calm)
	figure.Report(b, fmt.Sprint("affinity among ", count, " endpoints/each"), "kernel-KiB", []float64{(kernelKiB(b) - before) / float64(count)})
	r.Server.Run(b, "nft list sets table inet skerry-lb | grep -q "+name)
	r.unpublishAll(b)
}

func (r *rig) ports(b *testing.B, count int) {
	const first = 12000
	spec := corev1.ServiceSpec{Selector: map[string]string{"app": "web"}}
	for i := range int32(count) {
		spec.Ports = append(spec.Ports, corev1.ServicePort{Name: fmt.Sprint("p", i), Protocol: corev1.ProtocolUDP, Port: first + i, TargetPort: intstr.FromInt32(lab.Port)})
	}
	before := r.Server.Memory(supervisor).Anonymous
	r.publish(b, fmt.Sprint("wide-", count), spec)
	lab.Reach(lab.WithTimeout(b, 5*time.Minute), r.client, "udp", r.Server.Addrs().At(first+int32(count)-1))
	time.Sleep(3 * calm)
	figure.Report(b, fmt.Sprint(count, " UDP ports/supervisor"), "more-MiB", []float64{r.Server.Memory(supervisor).Anonymous - before})
	r.unpublishAll(b)
}

func (r *rig) replacement(b *testing.B, count int) {
	const first = 12000
	old, next := fmt.Sprint("old-", count), fmt.Sprint("new-", count)
	behind := func(pod *corev1.Pod) { pod.Labels["app"] = old }
	r.ns.Pod(b, old, r.Server, behind)
	for i := range int32(count) {
		r.publish(b, fmt.Sprint("many-", i), corev1.ServiceSpec{
			Selector: map[string]string{"app": old}, Ports: []corev1.ServicePort{{Port: first + i, TargetPort: intstr.FromInt32(lab.Port)}},
		})
	}
	allReach := func(pod string) {
		next := 0
		lab.Eventually(lab.WithTimeout(b, 10*time.Minute), "every Service to lead to "+pod, func() error {
			for ; next < count; next++ {
				if answer, err := r.client.Ask("tcp", r.Server.Addrs().At(first+int32(next))); answer.Server != pod {
					return fmt.Errorf("number %d gives %+v (%w)", next, answer, err)
				}
			}
			return nil
		})
	}
	allReach(old)
	time.Sleep(2 * calm)
	figure.Report(b, fmt.Sprint("the pod behind ", count, " Services/to replace"), "cpu-s", r.cpu(b, func() {
		check(b, r.api.CoreV1().Pods(r.ns.Name).Delete(b.Context(), old, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}))
		r.ns.Pod(b, next, r.Server, behind)
		allReach(next)
	}))
	r.unpublishAll(b)
}
