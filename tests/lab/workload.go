package lab

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"skerry/tests/lab/probe"
)

// Port is where a probe pod serves HTTP and UDP.
const Port = 8080

// Namespace is one test's Kubernetes namespace.
type Namespace struct {
	Name    string
	cluster *Cluster
}

// Namespace makes a namespace that is emptied and deleted at the end of the test.
func (c *Cluster) Namespace(t T) *Namespace {
	t.Helper()
	core := c.CoreV1()
	made, err := core.Namespaces().Create(context.Background(),
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "lab-"}}, metav1.CreateOptions{})
	must(t, err)
	ns := &Namespace{Name: made.Name, cluster: c}
	t.Cleanup(ns.delete)
	c.Server.lab.KeepLogsOnFailure(t)
	await(t, "the service account of "+ns.Name, core.ServiceAccounts(ns.Name).Get, "default", func(*corev1.ServiceAccount) error { return nil })
	return ns
}

// delete frees the test's ports for the next one at once: the namespace controller takes seconds.
func (ns *Namespace) delete() {
	ctx, cancel := briefly()
	defer cancel()
	core := ns.cluster.CoreV1()
	_ = errors.Join( // A test may well have stopped the cluster.
		core.Namespaces().Delete(ctx, ns.Name, metav1.DeleteOptions{}),
		core.RESTClient().Delete().Namespace(ns.Name).Resource("services").Do(ctx).Error(),
		core.Pods(ns.Name).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
}

// ProbePod describes a pod that serves on Port and has the label app=name. With a nil node, the
// scheduler places it.
func ProbePod(name string, node *Node) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": name}},
		Spec: corev1.PodSpec{
			AutomountServiceAccountToken:  new(false),
			TerminationGracePeriodSeconds: new(int64(5)),
			Containers: []corev1.Container{{
				Name:            "probe",
				Image:           Image,
				ImagePullPolicy: corev1.PullNever,
				Env: []corev1.EnvVar{{Name: "POD_NAME", ValueFrom: &corev1.EnvVarSource{
					FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.name"},
				}}},
			}},
		},
	}
	if node != nil {
		pod.Spec.NodeName = node.Name
	}
	return pod
}

// Pod is a pod that was ready when it was read.
type Pod struct {
	*corev1.Pod
	Addrs   Addrs
	cluster *Cluster
}

// Pod starts a ProbePod, with any changes, and waits until it is ready.
func (ns *Namespace) Pod(t T, name string, node *Node, changes ...func(*corev1.Pod)) *Pod {
	t.Helper()
	ns.StartPod(t, name, node, changes...)
	return ns.WaitPod(t, name)
}

// StartPod is Pod without the wait, so that several can start at once.
func (ns *Namespace) StartPod(t T, name string, node *Node, changes ...func(*corev1.Pod)) {
	t.Helper()
	pod := ProbePod(name, node)
	for _, change := range changes {
		change(pod)
	}
	_, err := ns.cluster.CoreV1().Pods(ns.Name).Create(context.Background(), pod, metav1.CreateOptions{})
	must(t, err)
}

// WaitPod waits until a pod is ready, and returns it as it is then.
func (ns *Namespace) WaitPod(t T, name string) *Pod {
	t.Helper()
	pod := &Pod{cluster: ns.cluster}
	pod.Pod = await(t, "pod "+name+" to be ready", ns.cluster.CoreV1().Pods(ns.Name).Get, name, func(pod *corev1.Pod) error {
		ready := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		})
		status, _ := json.Marshal(pod.Status) // It was decoded from the API, so it encodes.
		return Expect(ready && len(pod.Status.PodIPs) > 0, "its status is %s", status)
	})
	for _, ip := range pod.Status.PodIPs {
		pod.Addrs = append(pod.Addrs, ParseAddrs(ip.IP)...)
	}
	return pod
}

// Exec runs a program in the pod through `kubectl exec`, and returns its standard output.
func (p *Pod) Exec(args ...string) (string, error) {
	return p.cluster.Server.Exec(append([]string{"skerry", "kubectl", "exec", "--namespace", p.Namespace, p.Name, "--"}, args...)...)
}

// Ask asks a probe server from inside the pod. The address may hold a name.
func (p *Pod) Ask(network, address string) (answer probe.Answer, err error) {
	out, err := p.Exec("probe", "ask", network, address)
	if err == nil {
		err = json.Unmarshal([]byte(out), &answer)
	}
	return answer, err
}

// Service makes a Service for the pods with the label app=name, in every family of the cluster.
// It sends TCP and UDP from port to Port.
func (ns *Namespace) Service(t T, name string, kind corev1.ServiceType, port int32, changes ...func(*corev1.Service)) *corev1.Service {
	t.Helper()
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.ServiceSpec{
			Type:           kind,
			Selector:       map[string]string{"app": name},
			IPFamilyPolicy: new(corev1.IPFamilyPolicyPreferDualStack),
			Ports: []corev1.ServicePort{
				{Name: "tcp", Protocol: corev1.ProtocolTCP, Port: port, TargetPort: intstr.FromInt32(Port)},
				{Name: "udp", Protocol: corev1.ProtocolUDP, Port: port, TargetPort: intstr.FromInt32(Port)},
			},
		},
	}
	for _, change := range changes {
		change(service)
	}
	service, err := ns.cluster.CoreV1().Services(ns.Name).Create(context.Background(), service, metav1.CreateOptions{})
	must(t, err)
	return service
}

// WaitService waits until a Service meets a condition, and returns it.
func (ns *Namespace) WaitService(t T, name, to string, condition func(*corev1.Service) error) *corev1.Service {
	t.Helper()
	return await(t, "service "+name+" to "+to, ns.cluster.CoreV1().Services(ns.Name).Get, name, condition)
}

// Asker is a Host, a Node or a Pod.
type Asker interface {
	Ask(network, address string) (probe.Answer, error)
}

// Reach waits until a probe server answers over "tcp" or "udp", and returns its answer.
func Reach(t T, from Asker, network, address string) (answer probe.Answer) {
	t.Helper()
	Probe(t, from, fmt.Sprintf("an answer from %s over %s", address, network), func() (err error) {
		answer, err = from.Ask(network, address)
		return err
	})
	return answer
}
