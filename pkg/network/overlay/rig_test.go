package overlay

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/atomicfile"
	"skerry/pkg/config"
	"skerry/pkg/network/plan"
	"skerry/tests/lab"
	"skerry/tests/lab/bounded"
	"skerry/tests/lab/netns"
)

// The families of a rig's pods.
var (
	pods4, pods6 = netip.MustParsePrefix("10.42.0.0/16"), netip.MustParsePrefix("fd00:42::/56")
	dualStack    = []netip.Prefix{pods4, pods6}
)

// rig is a cluster without Kubernetes.
type rig struct {
	*lab.Lab
	t       *testing.T
	api     string
	cluster config.Cluster
	nodes   []*node
}

// node is a host with one pod, which is a host of its own on the pod bridge.
type node struct {
	*lab.Host
	rig      *rig
	spec     nodeSpec
	process  *lab.Process
	pod      *lab.Host
	podAddrs lab.Addrs
}

func newRig(t *testing.T, backend config.Backend, podRanges ...netip.Prefix) *rig {
	t.Parallel()
	r := &rig{t: t, api: t.TempDir(), cluster: config.Cluster{Backend: backend, PodRanges: podRanges, DisableKubeProxy: true}}
	for _, podRange := range podRanges {
		services := map[netip.Prefix]string{pods4: "10.43.0.0/16", pods6: "fd00:43::/112"}[podRange]
		r.cluster.ServiceRanges = append(r.cluster.ServiceRanges, netip.MustParsePrefix(services))
	}
	r.Lab = lab.New(t)
	return r
}

// join starts a node. The first is the server.
func (r *rig) join(host *lab.Host, network config.Network) *node {
	number := len(r.nodes)
	n := &node{Host: host, rig: r, spec: nodeSpec{API: r.api, Network: network, Node: plan.Node{Name: host.Name, Server: number == 0}}}
	for _, all := range r.cluster.PodRanges {
		format := map[netip.Prefix]string{pods4: "10.42.%d.0/24", pods6: "fd00:42:0:%d::/64"}[all]
		podRange := netip.MustParsePrefix(fmt.Sprintf(format, number))
		n.spec.Node.PodRanges, n.podAddrs = append(n.spec.Node.PodRanges, podRange), append(n.podAddrs, plan.Gateway(podRange).Next())
	}
	r.nodes = append(r.nodes, n)
	n.start()
	n.pod = r.Host(r.t, host.Name+"-pod")
	n.pod.Serve(r.t, ":80")
	n.attachPod()
	return n
}

func (r *rig) program() string {
	program, err := os.Executable()
	if err != nil {
		r.t.Fatal(err)
	}
	return program
}

func (n *node) start() {
	n.spec.Cluster = n.rig.cluster
	description, err := json.Marshal(n.spec)
	if err != nil {
		n.rig.t.Fatal(err)
	}
	n.process = n.Start(n.rig.t, n.rig.program(), "node", string(description))
}

func (n *node) restart() {
	n.process.Stop(n.rig.t)
	n.start()
}

func (n *node) attachPod() {
	t := n.rig.t
	var mtu string
	lab.Eventually(t, "the pod bridge of "+n.Name, func() (err error) {
		mtu, err = n.Exec("cat", "/sys/class/net/cni0/mtu")
		return err
	})
	var addrs []string
	script := "ip link set eth0 mtu " + mtu
	for i, podRange := range n.spec.Node.PodRanges {
		addrs = append(addrs, netip.PrefixFrom(n.podAddrs[i], podRange.Bits()).String())
		script += fmt.Sprintf("ip route replace default via %s\n", plan.Gateway(podRange))
	}
	n.pod.Net().Run(t, "ip link delete eth0 || true")
	netns.Veth(t, netns.End{NS: n.pod.Net(), Name: "eth0", Addrs: addrs}, netns.End{NS: n.Net(), Name: "veth0"})
	n.Net().Run(t, "ip link set veth0 master cni0 mtu "+mtu)
	n.pod.Net().Run(t, script)
}

func (n *node) object() nodeObject {
	object, _ := atomicfile.ReadJSON[nodeObject](filepath.Join(n.rig.api, n.Name+".json")) // There is none at first.
	return object
}

// reaches checks, in every family, that the other's pod sees this one's own address, that it can
// send full packets, and that this node's host reaches it too.
func (n *node) reaches(other *node) error {
	for i, addr := range other.podAddrs {
		answer, err := n.pod.Ask("tcp", lab.At(addr, 80))
		if err == nil && answer.Client != n.podAddrs[i] {
			err = fmt.Errorf("the pod saw %s", answer.Client)
		}
		if err == nil {
			err = n.download(addr)
		}
		if err == nil {
			_, err = n.Ask("udp", lab.At(addr, 80))
		}
		if err != nil {
			return fmt.Errorf("%s to %s: %w", n.Name, other.Name, err)
		}
	}
	return nil
}

func (n *node) download(from netip.Addr) error {
	client := n.pod.HTTP()
	client.Timeout = 3 * time.Second
	response, err := client.Get(fmt.Sprintf("http://%s/bytes?n=200000", lab.At(from, 80)))
	if err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, response.Body)
	return errors.Join(err, response.Body.Close())
}

// connected waits until the given nodes, or else all, reach each other.
func (r *rig) connected(what string, nodes ...*node) {
	r.t.Helper()
	if len(nodes) == 0 {
		nodes = r.nodes
	}
	lab.Eventually(r.t, "pods to talk "+what, func() error {
		var wg sync.WaitGroup
		errs := make([]error, len(nodes)*len(nodes))
		for i, from := range nodes {
			for j, to := range nodes {
				wg.Go(func() { errs[i*len(nodes)+j] = from.reaches(to) })
			}
		}
		wg.Wait()
		return errors.Join(errs...)
	})
}

// shows waits until a command's output does or does not hold text.
func (n *node) shows(command, text string, wanted bool) {
	n.rig.t.Helper()
	lab.Eventually(n.rig.t, fmt.Sprintf("%q on %s to show %q: %t", command, n.Name, text, wanted), func() error {
		out, err := n.Exec("sh", "-ec", command)
		return errors.Join(err, lab.Expect(strings.Contains(out, text) == wanted, "it shows:\n%s", out))
	})
}

// reports waits until the node's condition is as wanted and mentions every text.
func (n *node) reports(status corev1.ConditionStatus, texts ...string) {
	n.rig.t.Helper()
	lab.Eventually(n.rig.t, fmt.Sprintf("%s on %s to be %s with %q", PeerUnreachable, n.Name, status, texts), func() error {
		c := n.object().Condition
		lacking := slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(c.Message, text) })
		return lab.Expect(c.Status == status && !lacking, "it is %s: %s", c.Status, c.Message)
	})
}

// withoutLoss sends datagrams from one pod to another during change, and fails if one is lost.
func withoutLoss(from, to *node, change func()) {
	from.rig.t.Helper()
	done, result := make(chan struct{}), make(chan error, 1)
	go func() {
		for {
			for _, addr := range to.podAddrs {
				if err := from.pod.Echo(lab.At(addr, 80), 100); err != nil {
					result <- err
					return
				}
			}
			select {
			case <-done:
				result <- nil
				return
			case <-time.After(2 * time.Millisecond):
			}
		}
	}()
	func() {
		defer close(done)
		change()
	}()
	if err := bounded.Receive(from.rig.t, "the last datagram", result); err != nil {
		from.rig.t.Fatalf("a datagram from %s to %s was lost: %v", from.Name, to.Name, err)
	}
}

// restartAndConverge returns when the new run has heard from all its peers.
func (n *node) restartAndConverge() {
	n.process.Kill(n.rig.t)
	object := n.object()
	object.Condition = corev1.NodeCondition{}
	if err := atomicfile.WriteJSON(filepath.Join(n.rig.api, n.Name+".json"), object); err != nil {
		n.rig.t.Fatal(err)
	}
	n.start()
	n.reports(corev1.ConditionFalse)
}
