package lab

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"skerry/tests/lab/bounded"
)

// Cluster is a server and the agents that joined it.
type Cluster struct {
	// Interface is the administrator's client, dialled from the server's host.
	kubernetes.Interface
	Config *rest.Config
	Server *Node
	// Nodes are the server and then the agents.
	Nodes []*Node
	Token string
	// URL is where Join sends agents: the server's first address, unless it is changed.
	URL string
}

// StartServer starts `skerry server` on a host and waits until its API answers.
func StartServer(t T, host *Host, options Options) *Cluster {
	t.Helper()
	server := NewNode(t, host, options, "server")
	server.Up(t)
	c := &Cluster{Server: server, Nodes: []*Node{server}, URL: "https://" + host.Addrs().At(6443)}
	host.lab.update(func() { host.lab.clusters = append(host.lab.clusters, c) })

	var files [2]string
	Eventually(t, "the kubeconfig and token of "+host.Name, func() (err error) {
		for i, path := range []string{Kubeconfig, DataDir + "/server/token"} {
			if err == nil {
				err = server.Skerry.alive()
			}
			if err == nil {
				files[i], err = host.Exec("cat", path)
			}
		}
		return err
	})
	c.Token = strings.TrimSpace(files[1])
	c.Config = host.RESTConfig(t, files[0])
	client, err := kubernetes.NewForConfig(c.Config)
	must(t, err)
	c.Interface = client
	c.WaitAPI(t)
	return c
}

// RESTConfig makes the text of a kubeconfig into a client's settings, dialled from the host.
func (h *Host) RESTConfig(t T, kubeconfig string) *rest.Config {
	t.Helper()
	config, err := clientcmd.RESTConfigFromKubeConfig([]byte(kubeconfig))
	must(t, err)
	config.Dial, config.QPS, config.WarningHandler = h.DialContext, -1, rest.NoWarnings{}
	config.Timeout = bounded.Limit()
	config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	return config
}

// WaitAPI waits until the apiserver is ready.
func (c *Cluster) WaitAPI(t T) {
	t.Helper()
	Eventually(t, "the API of "+c.Server.Name, func() error {
		if err := c.Server.Skerry.alive(); err != nil {
			return err
		}
		return c.apiReady()
	})
}

func (c *Cluster) apiReady() error {
	ctx, cancel := briefly()
	defer cancel()
	return c.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error()
}

// briefly bounds one try of a wait, so that a dead connection cannot use it all up.
func briefly() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), 10*time.Second)
}

// Join starts `skerry agent` on a host, and does not wait for it.
func (c *Cluster) Join(t T, host *Host, options Options) *Node {
	t.Helper()
	host.WriteFile(t, "/etc/skerry/token", c.Token)
	host.Run(t, "chmod 600 /etc/skerry/token")
	agent := NewNode(t, host, options, "agent", "--server", c.URL, "--token-file", "/etc/skerry/token")
	agent.Up(t)
	host.lab.update(func() { c.Nodes = append(c.Nodes, agent) })
	return agent
}

// WaitReady waits until the given nodes, or else all, have started and can take pods.
func (c *Cluster) WaitReady(t T, nodes ...*Node) {
	t.Helper()
	if len(nodes) == 0 {
		nodes = c.Nodes
	}
	for _, node := range nodes {
		node.WaitStarted(t)
		c.WaitNode(t, node.Name, "be Ready", func(node *corev1.Node) error {
			for _, taint := range node.Spec.Taints {
				if strings.HasPrefix(taint.Key, "node.") {
					return fmt.Errorf("it has the taint %s and the conditions %v", taint.Key, node.Status.Conditions)
				}
			}
			for _, condition := range node.Status.Conditions {
				if condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue {
					return nil
				}
			}
			return fmt.Errorf("its conditions are %v", node.Status.Conditions)
		})
	}
}

// WaitNode waits until a Node meets a condition, and returns it.
func (c *Cluster) WaitNode(t T, name, to string, condition func(*corev1.Node) error) *corev1.Node {
	t.Helper()
	return await(t, "node "+name+" to "+to, c.CoreV1().Nodes().Get, name, condition)
}

// PodRanges returns a node's. They cannot be foretold: upstream's allocator sometimes skips one.
func (c *Cluster) PodRanges(t T, node *Node) (ranges []netip.Prefix) {
	t.Helper()
	for _, text := range c.WaitNode(t, node.Name, "have pod ranges", func(object *corev1.Node) error {
		return Expect(len(object.Spec.PodCIDRs) > 0, "it has none")
	}).Spec.PodCIDRs {
		ranges = append(ranges, netip.MustParsePrefix(text))
	}
	return ranges
}

// await waits until the named object exists and meets a condition.
func await[O any](t T, what string, get func(context.Context, string, metav1.GetOptions) (O, error), name string, condition func(O) error) (object O) {
	t.Helper()
	Eventually(t, what, func() (err error) {
		ctx, cancel := briefly()
		defer cancel()
		if object, err = get(ctx, name, metav1.GetOptions{}); err != nil {
			return err
		}
		return condition(object)
	})
	return object
}

// Kubectl runs `skerry kubectl` on the server's host and returns its standard output.
func (c *Cluster) Kubectl(t T, args ...string) string {
	t.Helper()
	out, err := c.Server.Exec(append([]string{"skerry", "kubectl"}, args...)...)
	must(t, err)
	return out
}
