package e2e

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/pkg/pki"
	"skerry/tests/lab"
)

const egressLabel = "egress.skerry.io/cluster"

// webhook is a real validating webhook, which refuses ConfigMaps that carry its name as a label.
type webhook struct {
	name, namespace string
	cluster         *lab.Cluster
}

func startWebhook(t *testing.T, c *lab.Cluster, ns *lab.Namespace, name string, node *lab.Node, hostNetwork bool) webhook {
	t.Helper()
	hook, pair := registerWebhook(t, c, ns, name)
	ns.StartPod(t, name, node, func(pod *corev1.Pod) {
		pod.Spec.HostNetwork = hostNetwork
		container := &pod.Spec.Containers[0]
		container.Command = []string{"probe", "extend", fmt.Sprint(":", lab.Port)}
		container.Ports = []corev1.ContainerPort{{ContainerPort: lab.Port}}
		container.Env = append(container.Env, corev1.EnvVar{Name: "CERT", Value: string(pair.Cert)}, corev1.EnvVar{Name: "KEY", Value: string(pair.Key)})
	})
	ns.Service(t, name, corev1.ServiceTypeClusterIP, 443, only(corev1.ProtocolTCP))
	return hook
}

// startDeviceWebhook runs one on a machine that is no node, and whose endpoint names node.
func startDeviceWebhook(t *testing.T, c *lab.Cluster, ns *lab.Namespace, device *lab.Host, node *lab.Node) webhook {
	t.Helper()
	const name, port = "device", 8444
	hook, pair := registerWebhook(t, c, ns, name)
	device.Start(t, "env", "POD_NAME="+name, "CERT="+string(pair.Cert), "KEY="+string(pair.Key), "probe", "extend", fmt.Sprint(":", port))
	listEndpoint(t, c, ns.Service(t, name, corev1.ServiceTypeClusterIP, 443, withoutSelector), device.Addrs(), port, &node.Name)
	return hook
}

// registerWebhook returns the certificate that the Service of this name must show.
func registerWebhook(t *testing.T, c *lab.Cluster, ns *lab.Namespace, name string) (webhook, pki.Pair) {
	t.Helper()
	ca, err := pki.NewCA("webhook", time.Now())
	if err != nil {
		t.Fatal(err)
	}
	pair, err := ca.Issue(pki.Identity{DNSNames: []string{name + "." + ns.Name + ".svc"}}, time.Now())
	if err != nil {
		t.Fatal(err)
	}
	_, err = c.AdmissionregistrationV1().ValidatingWebhookConfigurations().Create(t.Context(), &admissionv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Webhooks: []admissionv1.ValidatingWebhook{{
			Name: name + ".lab.test", AdmissionReviewVersions: []string{"v1"}, SideEffects: new(admissionv1.SideEffectClassNone),
			TimeoutSeconds: new(int32(3)),
			ObjectSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"webhook": name}},
			ClientConfig: admissionv1.WebhookClientConfig{
				CABundle: ca.Cert, Service: &admissionv1.ServiceReference{Namespace: ns.Name, Name: name, Path: new("/deny")},
			},
			Rules: []admissionv1.RuleWithOperations{{
				Operations: []admissionv1.OperationType{admissionv1.Create},
				Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"configmaps"}},
			}},
		}},
	}, metav1.CreateOptions{})
	if err != nil {
		t.Fatal(err)
	}
	return webhook{name: name, namespace: ns.Name, cluster: c}, pair
}

// caller waits until the apiserver reaches the webhook, and returns the address that it came from.
func (w webhook) caller(t *testing.T) (from netip.Addr) {
	t.Helper()
	lab.Eventually(t, "the webhook "+w.name, func() error {
		object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "asked", Labels: map[string]string{"webhook": w.name}}}
		_, err := w.cluster.CoreV1().ConfigMaps(w.namespace).Create(t.Context(), object, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		match := regexp.MustCompile(w.name + ` saw (\S+)\.$`).FindStringSubmatch(fmt.Sprint(err))
		if match == nil {
			return fmt.Errorf("not its rejection: %v", err)
		}
		from, err = netip.ParseAddr(match[1])
		return err
	})
	return from
}

func waitForTunnel(t *testing.T, c *lab.Cluster, node *lab.Node, status corev1.ConditionStatus, limit time.Duration) {
	t.Helper()
	lab.Within(t, limit, fmt.Sprintf("TunnelConnected=%s on %s", status, node.Name), func() error {
		object, err := c.CoreV1().Nodes().Get(t.Context(), node.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return lab.Expect(slices.ContainsFunc(object.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == "TunnelConnected" && c.Status == status
		}), "conditions: %v", object.Status.Conditions)
	})
}

func TestWebhooksAreReachedInEveryEgressMode(t *testing.T) {
	onlyInTheLongRun(t)
	t.Parallel()
	l := lab.New(t)
	home := l.LAN(t, "192.168.1.0/24")
	c := lab.StartServer(t, l.Host(t, "server", home), lab.Options{Config: "disable: coredns"})
	agent := c.Join(t, l.Host(t, "agent", home), lab.Options{})
	c.WaitReady(t)
	ns := c.Namespace(t)
	hooks := []webhook{startWebhook(t, c, ns, "on-host", agent, true), startWebhook(t, c, ns, "in-pod", agent, false)}
	pod := ns.WaitPod(t, "in-pod")

	for i, mode := range []string{"agent", "pod", "disabled", "cluster"} {
		tunneled := mode == "pod" || mode == "cluster"
		if i > 0 {
			c.Server.Options.Args = []string{"--egress-selector-mode", mode}
			c.Server.Restart(t)
		}
		// A label that says the opposite changes nothing, and is put right.
		c.Kubectl(t, "label", "--overwrite", "node", "agent", egressLabel+"="+fmt.Sprint(!tunneled))
		c.WaitNode(t, "agent", "be labelled for mode "+mode, func(node *corev1.Node) error {
			value, has := node.Labels[egressLabel]
			return lab.Expect(has == tunneled && (value == "true") == tunneled, "labels: %v", node.Labels)
		})
		if mode != "disabled" {
			waitForTunnel(t, c, agent, corev1.ConditionTrue, time.Minute)
		}
		for _, hook := range hooks {
			// Through the tunnel, a webhook is called from its own node.
			from := hook.caller(t)
			if own := agent.Run(t, "ip -o address show to "+from.String()) != ""; own != tunneled {
				t.Errorf("in mode %s, %s was called from %s", mode, hook.name, from)
			}
		}
		if _, err := pod.Exec("true"); err != nil {
			t.Errorf("exec in mode %s: %v", mode, err)
		}
	}
}
