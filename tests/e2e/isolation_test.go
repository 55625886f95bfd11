package e2e

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"skerry/tests/lab"
)

const apiAddress, keyFile = "192.168.1.100", lab.DataDir + "/agent/overlay/wireguard.key"

// neighbours are a server, an honest agent, and an agent whose owner wants more than its share.
type neighbours struct {
	balanced
	greedy *lab.Node
}

func TestNoOneHarmsTheRest(t *testing.T) {
	t.Parallel()
	s := newSite(t, homeIPv4)
	s.Cluster = lab.StartServer(t, s.Lab.Host(t, "server", s.Home), lab.Options{
		Config: withoutAddons + "flannel-backend: wireguard-native\nservice-node-port-range: 1000-32767\ntls-san: " + apiAddress,
	})
	agent := s.Lab.Host(t, "agent", s.Home)
	agent.Run(t, "sysctl -qw net.ipv4.ip_local_port_range='60000 60999'")
	s.Agent = s.Join(t, agent, lab.Options{
		Config: "node-label: [skerry.io/lbpool=edge, disk=ssd]\nkubelet-arg: node-labels=lbpool.skerry.io/lan=true",
	})
	s.WaitReady(t)
	ns := s.Namespace(t)
	n := &neighbours{balanced: balanced{s, ns, ns.Pod(t, "web", s.Agent)}}
	t.Run("labels go by way of the server", n.testLabels)
	t.Run("some ports are never given away", n.testPorts)
	step(t, "a holder of the token gets nothing of the API's or another node's", n.testToken)
	step(t, "a deleted Node comes back cordoned", n.testCordon)
	step(t, "a removed node stays out until it is readmitted", n.testRemoval)
}

func (n *neighbours) awaitLabels(t *testing.T, want string) {
	t.Helper()
	n.WaitNode(t, "agent", "have the labels "+want, func(node *corev1.Node) error {
		got := fmt.Sprint([]string{node.Labels["skerry.io/lbpool"], node.Labels["lbpool.skerry.io/lan"], node.Labels["disk"]})
		return lab.Expect(got == want, "it has %s", got)
	})
}

func (n *neighbours) testLabels(t *testing.T) {
	n.awaitLabels(t, "[edge true ssd]")
	kubelet := identities(t, n.site, n.Agent)["system:node:agent"]
	for _, change := range []string{
		`"skerry.io/enablelb": "true"`, `"svccontroller.k3s.cattle.io/enablelb": "true"`, `"skerry.io/lbpool": "other"`,
		`"skerry.io/lbpool": null`, `"skerry.io/site": "elsewhere"`,
	} {
		patch := []byte(`{"metadata": {"labels": {` + change + `}}}`)
		_, err := kubelet.CoreV1().Nodes().Patch(t.Context(), "agent", types.MergePatchType, patch, metav1.PatchOptions{})
		mustMention(t, fmt.Sprint(change, err), "only a server writes the labels")
	}
	n.Kubectl(t, "label", "--overwrite", "node", "agent", "skerry.io/lbpool=admins", "disk-")
	mustTell(t, n.Agent.Host, "label-refused: the Node keeps skerry.io/lbpool=admins")
	n.awaitLabels(t, "[admins true ssd]")
	n.Kubectl(t, "label", "node", "agent", "skerry.io/enabelb=true")
	mustTell(t, n.Agent.Host, "field-ignored: on this Node, label skerry.io/enabelb is ignored")
	n.Kubectl(t, "label", "node", "agent", "skerry.io/lbpool-", "skerry.io/enabelb-")
	n.awaitLabels(t, "[edge true ssd]")
	n.Agent.Options.Config = "node-label: disk=hdd"
	n.Agent.Restart(t)
	n.awaitLabels(t, "[  hdd]")
}

func (n *neighbours) testPorts(t *testing.T) {
	for port, refused := range map[int32]bool{6443: true, 6444: true, 10250: true, 7999: false} {
		_, err := n.CoreV1().Services(n.ns.Name).Create(t.Context(), &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Name: "thief"},
			Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeNodePort, Ports: []corev1.ServicePort{{Port: 80, NodePort: port}}},
		}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if strings.Contains(fmt.Sprint(err), "a NodePort cannot be") != refused || !refused && err != nil {
			t.Errorf("the NodePort %d: %v", port, err)
		}
	}
	_, err := n.CoreV1().Services(n.ns.Name).Create(t.Context(), &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "thief"},
		Spec: corev1.ServiceSpec{
			ExternalIPs: []string{n.Agent.IP().String()}, Ports: []corev1.ServicePort{{Port: 51820, Protocol: corev1.ProtocolUDP}},
		},
	}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	mustMention(t, fmt.Sprint(err), "externalIPs cannot take a port that node agent needs")
	withoutNodePorts := func(s *corev1.Service) { s.Spec.AllocateLoadBalancerNodePorts = new(false) }
	n.publish(t, "api", 6443, only(corev1.ProtocolTCP), withoutNodePorts)
	n.mustHaveEvent(t, "api", "node server .* held by the API")
	n.publish(t, "wide", 1, withoutNodePorts, func(s *corev1.Service) {
		s.Spec.Ports = nil
		for port := range int32(600) {
			s.Spec.Ports = append(s.Spec.Ports, corev1.ServicePort{
				Name: fmt.Sprint("p", port), Protocol: corev1.ProtocolUDP, Port: 60000 + port, TargetPort: intstr.FromInt32(lab.Port),
			})
		}
	})
	n.mustHaveEvent(t, "wide", "node agent does not serve it: .* too few ports")
	n.ns.WaitService(t, "wide", "list the other node", listing(n.Server.Addrs()))
	if held := n.Agent.Run(t, "ss -Hlun '( sport >= 60000 and sport < 60600 )' | wc -l"); len(strings.TrimSpace(held)) > 1 {
		t.Errorf("the agent holds %s of its ports", held)
	}
	n.ns.Service(t, "outer", corev1.ServiceTypeClusterIP, 7998, selecting("web"), func(s *corev1.Service) {
		s.Spec.ExternalIPs = []string{n.Server.IP().String()}
	})
	mustShow(t, n.Server.Host, "skerry status || true", `7998/TCP +externalIPs of Service \S+/outer +anyone +kube-proxy +192`, true)
	n.kubectl(t, "delete", "service", "api", "wide", "outer")
}

func (n *neighbours) testToken(t *testing.T) {
	host := n.Lab.Host(t, "greedy", n.Home)
	n.Token = strings.TrimSpace(n.Server.ReadFile(t, lab.DataDir+"/server/agent-token"))
	n.greedy = n.Join(t, host, lab.Options{Config: "node-name: server"})
	if status := n.greedy.Skerry.Wait(t); status != 1 || !strings.Contains(n.greedy.Skerry.Output(), "is a server's") {
		t.Errorf("under the server's name it exits with %d:\n%s", status, n.greedy.Skerry.Output())
	}
	host.WriteFile(t, keyFile, n.Agent.ReadFile(t, keyFile))
	n.greedy.Options.Config = "node-name: greedy\nnode-external-ip: " + apiAddress
	n.greedy.Restart(t)
	block, _ := pem.Decode([]byte(host.ReadFile(t, lab.DataDir+"/agent/pki/serving-kubelet.crt")))
	if cert := succeed(x509.ParseCertificate(block.Bytes))(t); fmt.Sprint(cert.IPAddresses) != fmt.Sprint([]string{host.IP().String()}) {
		t.Errorf("it is certified for %v", cert.IPAddresses)
	}
	mustShow(t, n.Server.Host, "skerry kubectl get events --field-selector reason=ClaimRefused", "key is that of node agent", true)
	lab.Reach(t, n.Server, "tcp", n.web.Addrs.At(lab.Port))
}

func (n *neighbours) testCordon(t *testing.T) {
	n.Kubectl(t, "drain", "greedy")
	before := n.Kubectl(t, "get", "node", "greedy", "-o", "jsonpath={.metadata.uid}")
	n.Kubectl(t, "delete", "node", "greedy")
	back := n.WaitNode(t, "greedy", "come back", func(node *corev1.Node) error {
		return lab.Expect(string(node.UID) != before && node.Spec.ProviderID != "", "it is %v", node.Spec)
	})
	if !back.Spec.Unschedulable {
		t.Error("it takes pods")
	}
	mustShow(t, n.Server.Host, "skerry kubectl get events --field-selector reason=NodeReturned", "skerry node remove greedy", true)
}

// podsClient has the token of a new pod on the node, and may read its namespace.
func (n *neighbours) podsClient(t *testing.T, node *lab.Node) kubernetes.Interface {
	n.ns.Pod(t, "tenant", node)
	n.kubectl(t, "create", "rolebinding", "tenant", "--clusterrole=view", "--serviceaccount="+n.ns.Name+":default")
	config := rest.AnonymousClientConfig(n.Config)
	config.BearerToken = strings.TrimSpace(n.Kubectl(t, "-n", n.ns.Name, "create", "token", "default", "--bound-object-kind=Pod", "--bound-object-name=tenant"))
	return kubernetes.NewForConfigOrDie(config)
}

func hasEnded(w watch.Interface) bool {
	for {
		select {
		case _, running := <-w.ResultChan():
			if !running {
				return true
			}
		default:
			return false
		}
	}
}

func (n *neighbours) testRemoval(t *testing.T) {
	n.greedy.Run(t, "rm "+keyFile)
	n.greedy.Options.Config = "node-name: greedy"
	n.greedy.Restart(t)
	lab.Reach(t, n.greedy, "tcp", n.web.Addrs.At(lab.Port))
	const tunnels, itsTunnel = "skerry kubectl get --raw /metrics | grep -a ^skerry_tunnel_connected", `{node="greedy"} 1`
	mustShow(t, n.Server.Host, tunnels, itsTunnel, true)
	n.greedy.Run(t, "busybox ping -c1 -W5 "+n.web.Addrs[0].String())
	old := identities(t, n.site, n.greedy)
	mustBeEnded := func() {
		t.Helper()
		for _, user := range []string{"system:node:greedy", "skerry:node:greedy", "system:kube-proxy"} {
			if _, err := old[user].CoreV1().Services("").List(t.Context(), metav1.ListOptions{}); !apierrors.IsUnauthorized(err) {
				t.Errorf("%s gets %v", user, err)
			}
		}
	}
	mustFail(t, n.Server.Host, "skerry node remove --yes server", "is this server")
	mustFail(t, n.Server.Host, "skerry node remove --yes gredy", "no Node gredy")
	mustMention(t, n.Server.Run(t, "skerry node remove --yes --deleted sold"), "Removed sold")
	mustFail(t, n.Server.Host, "skerry node remove greedy", "nothing was removed")
	mustMention(t, n.Server.Run(t, "skerry node list"), `\ngreedy +agent +Ready +v1\S+ +\d+s ago`)
	const gossipKey = "grep gossipKey " + lab.DataDir + "/agent/cluster.json"
	known := n.Agent.Run(t, gossipKey)
	open := map[string]watch.Interface{
		"the node's": succeed(old["skerry:node:greedy"].CoreV1().Services("").Watch(t.Context(), metav1.ListOptions{}))(t),
		"its pod's":  succeed(n.podsClient(t, n.greedy).CoreV1().ConfigMaps(n.ns.Name).Watch(t.Context(), metav1.ListOptions{}))(t),
	}
	mustMention(t, n.Server.Run(t, "echo y | skerry node remove greedy"), "no controller, and will be lost: .*/tenant", "Draining greedy", "Removed greedy", "joined with the agents' token")
	lab.Within(t, 10*time.Second, "its watches, its tunnel and its keys to end", func() error {
		if _, err := n.greedy.Exec("busybox", "ping", "-c1", "-W1", n.web.Addrs[0].String()); err == nil {
			return errors.New("a peer takes its packets")
		} else if strings.Contains(n.Server.Run(t, tunnels), itsTunnel) {
			return errors.New("its tunnel is open")
		}
		for whose, w := range open {
			if !hasEnded(w) {
				return fmt.Errorf("%s watch is open", whose)
			}
		}
		return lab.Expect(n.Agent.Run(t, gossipKey) != known, "a peer has its key")
	})
	mustBeEnded()
	mustMention(t, n.greedy.Run(t, "ip route get "+n.web.Addrs[0].String()), "dev flannel-wg") // So it is the peer that refuses.
	if keys := n.greedy.Run(t, "sleep 6; "+gossipKey); keys == n.Agent.Run(t, gossipKey) {
		t.Error("its token has got it the new gossip key")
	}
	n.greedy.Skerry.Stop(t)
	n.Server.Restart(t)
	mustBeEnded()
	for _, name := range []string{"greedy", "alias"} {
		n.greedy.Options.Config = "node-name: " + name
		n.greedy.Up(t)
		if status := n.greedy.Skerry.Wait(t); status != 1 || !strings.Contains(n.greedy.Skerry.Output(), "node readmit greedy") {
			t.Errorf("as %s it exits with %d:\n%s", name, status, n.greedy.Skerry.Output())
		}
	}
	mustMention(t, n.Kubectl(t, "get", "nodes", "-o", "name"), "^node/agent\nnode/server\n$")
	lab.Reach(t, n.Server, "tcp", n.web.Addrs.At(lab.Port))

	n.Server.Run(t, "skerry node readmit greedy")
	n.greedy.Options.Config = "node-name: greedy"
	n.greedy.Restart(t)
	mustBeEnded()
	mustShow(t, n.Server.Host, "skerry kubectl get node greedy", `greedy +Ready +`, true)
}
