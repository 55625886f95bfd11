package e2e

import (
	"crypto/tls"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/joinapi"
	"skerry/pkg/latest"
	"skerry/pkg/pki"
	"skerry/pkg/tunnel"
	"skerry/tests/lab"
	"skerry/tests/lab/bounded"
	"skerry/tests/lab/probe"
)

// natted is a server with no node of its own, and two agents that have the same private address,
// each behind a NAT that lets nothing in.
type natted struct {
	*lab.Cluster
	ns *lab.Namespace
	// home joins through doorway, a second address of the server. shed joins over IPv6, and its
	// kubelet is bound to one address and another port.
	home, shed *lab.Node
	entrance   string
}

func startNatted(t *testing.T) natted {
	l := lab.New(t)
	internet := l.LAN(t, "203.0.113.0/24", "2001:db8::/64")
	behindNAT := func(name string) *lab.Host {
		lan := l.LAN(t, "192.168.1.0/24", "fd00:1::/64")
		l.Router(t, name+"-router", lan, internet, lab.PortRandomisingNAT)
		return l.Host(t, name, lan)
	}
	n := natted{entrance: "203.0.113.200"}
	n.Cluster = lab.StartServer(t, l.Host(t, "server", internet), lab.Options{Config: "disable-agent: true\ndisable: coredns"})
	n.Server.Run(t, "ip address add "+n.entrance+"/32 dev eth0")
	n.URL = "https://" + n.entrance + ":6443"
	n.home = n.Join(t, behindNAT("home"), lab.Options{})
	n.URL = "https://" + lab.At(n.Server.Addrs().V6(), 6443)
	n.shed = n.Join(t, behindNAT("shed"), lab.Options{Config: "bind-address: 192.168.1.10\nkubelet-arg: port=10260"})
	n.WaitReady(t, n.home, n.shed)
	n.ns = n.Namespace(t)
	for _, node := range []*lab.Node{n.home, n.shed} {
		n.ns.StartPod(t, node.Name, node, func(pod *corev1.Pod) {
			pod.Spec.Containers[0].Stdin = true
			pod.Spec.Containers[0].Command = []string{"sh", "-c", `echo "I am $POD_NAME"; probe serve & while read -r line; do echo "heard $line"; done`}
		})
	}
	return n
}

func (n natted) kubectl(args string) string { return "skerry kubectl -n " + n.ns.Name + " " + args }

func (n natted) setMode(t *testing.T, mode string) {
	n.Server.Options.Args = []string{"--egress-selector-mode", mode}
	n.Server.Restart(t)
}

func TestTheTunnelReachesNodesBehindNAT(t *testing.T) {
	n := startNatted(t)
	step(t, "logs, exec, attach, cp and port-forward work", n.streamsWork)
	step(t, "a server with no node reaches extensions", n.extensionsAreReached)
	step(t, "a failed dial ends its own stream alone", n.failuresAreExplained)
	step(t, "kubectl top shows them", n.metricsAreScraped)
	step(t, "a dead link is noticed and mended", n.aDeadLinkIsNoticed)
	step(t, "an agent remembers the server's other addresses", n.addressesAreRemembered)
	step(t, "a tunnel needs a certificate and a Node", n.aTunnelNeedsANode)
}

func (n natted) streamsWork(t *testing.T) {
	for i, name := range []string{"home", "shed"} {
		n.ns.WaitPod(t, name)
		n.Server.Start(t, "sh", "-c", n.kubectl("logs -f "+name)).WaitFor(t, "I am "+name)
		mustMention(t, n.Server.Run(t, n.kubectl("logs "+name)), "I am "+name)
		n.Server.Start(t, "sh", "-c", "(echo attached; sleep 600) | "+n.kubectl("attach -i "+name)).WaitFor(t, "heard attached")
		n.Server.Run(t, "cd /run; head -c 3000000 /dev/urandom >sent; rm -f back; "+
			n.kubectl("cp sent "+name+":/copy")+"; "+n.kubectl("cp "+name+":/copy back")+"; cmp sent back")
		local := fmt.Sprint(9000 + i)
		n.Server.Start(t, "sh", "-c", n.kubectl("port-forward "+name+" "+local+":8080")).WaitFor(t, "Forwarding")
		mustMention(t, n.Server.Run(t, "probe ask tcp 127.0.0.1:"+local), `"`+name+`"`)
	}
}

func (n natted) extensionsAreReached(t *testing.T) {
	mustMention(t, n.Server.Skerry.Output(), "warning: .*cannot reach webhooks.*egress-selector-mode")
	hook := startWebhook(t, n.Cluster, n.ns, "extension", n.home, false)
	_, err := n.Server.ExecInput(fmt.Sprintf(`{"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": "v1.%[1]s"},
		"spec": {"group": %[1]q, "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1, "insecureSkipTLSVerify": true,
		"service": {"namespace": %[2]q, "name": "extension"}}}`, probe.ExtensionGroup, n.ns.Name), "skerry", "kubectl", "create", "-f", "-")
	if err != nil {
		t.Fatal(err)
	}
	for _, mode := range []string{"pod", "cluster"} {
		n.setMode(t, mode)
		hook.caller(t)
		lab.Eventually(t, "the aggregated API in mode "+mode, func() error {
			return n.Discovery().RESTClient().Get().AbsPath("/apis", probe.ExtensionGroup, "v1").Do(t.Context()).Error()
		})
		if output := n.Server.Skerry.Output(); strings.Contains(output, "cannot reach webhooks") {
			t.Errorf("in mode %s the server still warns:\n%s", mode, output)
		}
	}
	n.Kubectl(t, "delete", "apiservice", "v1."+probe.ExtensionGroup)
}

func (n natted) failuresAreExplained(t *testing.T) {
	following := n.Server.Start(t, "sh", "-c", n.kubectl("logs -f home"))
	following.WaitFor(t, "I am home")
	n.ns.Pod(t, "on-host", n.home, func(pod *corev1.Pod) { pod.Spec.HostNetwork = true })
	for target, wanted := range map[string]string{
		"home:81":      `cannot reach 10\.42\.\d+\.\d+:81 on node home through its tunnel: .*connection refused`,
		"on-host:8080": `192\.168\.1\.10:8080 is ambiguous: the nodes home and shed have that address`,
	} {
		_, err := n.Server.Exec("skerry", "kubectl", "get", "--raw", "/api/v1/namespaces/"+n.ns.Name+"/pods/"+target+"/proxy/")
		mustMention(t, fmt.Sprint(err), wanted)
	}
	n.Server.Run(t, n.kubectl("exec home -- sh -c 'echo afterwards >/proc/1/fd/1'"))
	following.WaitFor(t, "afterwards")
	n.Server.Run(t, "test -S /run/skerry/egress/egress.sock; setpriv --reuid=65534 --regid=65534 --clear-groups test ! -w /run/skerry/egress/egress.sock")
}

func (n natted) aDeadLinkIsNoticed(t *testing.T) {
	const slack = 3 * time.Second
	n.shed.NICs[0].Unplug(t)
	waitForTunnel(t, n.Cluster, n.shed, corev1.ConditionFalse, 15*time.Second+slack)
	mustMention(t, n.Kubectl(t, "get", "--raw", "/metrics"), `skerry_tunnel_connected\{node="shed"\} 0`, `skerry_tunnel_connected\{node="home"\} 1`)
	n.shed.NICs[0].Plug(t)
	waitForTunnel(t, n.Cluster, n.shed, corev1.ConditionTrue, 5*time.Second+slack)
	mustMention(t, n.Server.Run(t, n.kubectl("logs shed")), "I am shed")
}

func (n natted) addressesAreRemembered(t *testing.T) {
	n.home.Skerry.Stop(t)
	waitForTunnel(t, n.Cluster, n.home, corev1.ConditionFalse, time.Minute)
	n.Server.Run(t, "ip address del "+n.entrance+"/32 dev eth0")
	n.home.Restart(t)
	waitForTunnel(t, n.Cluster, n.home, corev1.ConditionTrue, time.Minute)
	lab.Eventually(t, "the logs, once the kubelet knows its pods again", func() error {
		_, err := n.Server.Exec("sh", "-c", n.kubectl("logs home"))
		return err
	})
}

// The test takes the stopped agent's place, so that nothing but the server can end the tunnel.
func (n natted) aTunnelNeedsANode(t *testing.T) {
	n.shed.Skerry.Stop(t)
	waitForTunnel(t, n.Cluster, n.shed, corev1.ConditionFalse, time.Minute)
	hold := func(credential joinapi.Credential) <-chan error {
		base := lab.DataDir + "/agent/pki/" + string(credential)
		cert, err := tls.X509KeyPair([]byte(n.shed.ReadFile(t, base+".crt")), []byte(n.shed.ReadFile(t, base+".key")))
		var conn net.Conn
		if err == nil {
			conn, err = n.shed.DialContext(t.Context(), "tcp", n.Server.Addrs().At(6443))
		}
		if err != nil {
			t.Fatal(err)
		}
		conn = tls.Client(conn, &tls.Config{
			Certificates: []tls.Certificate{cert}, RootCAs: pki.Pool(n.Config.CAData),
			ServerName: joinapi.ServerName, NextProtos: []string{joinapi.ALPN, "http/1.1"},
		})
		ended := make(chan error, 1)
		go func() {
			ended <- tunnel.Hold(t.Context(), conn, "https://"+joinapi.ServerName+joinapi.TunnelPath, latest.Of(tunnel.Offer{Mode: "agent"}), func() {})
		}()
		return ended
	}
	mustMention(t, fmt.Sprint(bounded.Receive(t, "a rejection", hold(joinapi.KubeProxy))), "401")
	ended := hold(joinapi.KubeletClient)
	waitForTunnel(t, n.Cluster, n.shed, corev1.ConditionTrue, time.Minute)
	n.Kubectl(t, "delete", "node", "shed")
	lab.Eventually(t, "the deleted node's tunnel to end", func() error { return lab.Expect(len(ended) > 0, "it is open") })
	mustMention(t, fmt.Sprint(bounded.Receive(t, "a rejection", hold(joinapi.KubeletClient))), "404")
}
