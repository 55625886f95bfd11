package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/tests/lab"
)

const clinicToken = "plain-words-for-a-token"

func TestAHealthyClusterExplainsItself(t *testing.T) {
	s := shared(t)
	ns := s.Namespace(t)
	ns.Service(t, "web", corev1.ServiceTypeLoadBalancer, 7190, func(service *corev1.Service) { service.Spec.LoadBalancerSourceRanges = []string{"192.168.1.0/24"} })
	web := ns.Pod(t, "web", s.Agent, func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: lab.Port, HostPort: 7191}}
	})
	mustAnswer(t, "the Service", s.LANClient, s.Server.Addrs()[:1], 7190, "web", s.LANClient.Addrs())
	t.Run("doctor finds nothing", func(t *testing.T) {
		for _, node := range s.Nodes {
			mustFind(t, node.Host, "skerry doctor", "")
		}
	})
	t.Run("status", func(t *testing.T) {
		mustShowStatus(t, s.Server, `internal +`+s.Server.IP().String(), "families +IPv4, IPv6", "iptables mode nft, kube-proxy mode nftables\n +the host has no iptables rules",
			"from agent up, from cloud up", `SQLite, \d+\.\d MiB`, `valid for \d{3} days`, `agent +LAN +\d+\.\d ms +1450 +UDP`,
			`7190/UDP +Service \S+/web +192\.168\.1\.0/24 +skerry +.*`+s.Server.IP().String(),
			`7190/UDP +Service \S+/web +nobody +skerry +fd00:1::`, `NodePort of Service \S+/web +192\.168\.1\.0/24`,
			"No active problems")
		mustShowStatus(t, s.Agent, `7191/TCP +hostPort of pod \S+/web`, "to server up")
		mustShowStatus(t, s.Cloud, `external +`+s.CloudPublic[0].String())
		status, _, err := askSkerry[struct{ Peers []struct{ Name, Path string } }](s.Agent.Host, "skerry status")
		if got := fmt.Sprint(status.Peers); got != "[{cloud LAN} {server LAN}]" {
			t.Errorf("the peers are %s (%v)", got, err)
		}
	})
	t.Run("only root may ask", func(t *testing.T) {
		for _, command := range []string{"skerry status", "curl -s --unix-socket /run/skerry/status/status.sock http://skerry/node"} {
			if out, err := s.Server.Exec("sh", "-c", "setpriv --reuid=65534 --regid=65534 --clear-groups "+command); err == nil {
				t.Errorf("%s gives:\n%s", command, out)
			}
		}
	})
	t.Run("trace", func(t *testing.T) { mustTraceEveryKindOfPath(t, s, ns, web) })
	t.Run("connectivity", func(t *testing.T) {
		text := s.Server.Run(t, "skerry doctor --connectivity")
		t.Log("\n" + text)
		// In two families: four grids of nine, and DNS from three nodes. Then four checks of each node.
		mustMention(t, text, `load balancer +agent +cloud +server\n +from agent +ok +ok +ok`, fmt.Sprintf("All %d checks pass", 2*(4*9+3)+4*3))
		lab.Eventually(t, "the test's namespace to go", func() error {
			left, err := s.CoreV1().Namespaces().List(t.Context(), metav1.ListOptions{LabelSelector: "skerry.io/connectivity-test"})
			return errors.Join(err, lab.Expect(err != nil || len(left.Items) == 0, "it is still there"))
		})
	})
}

func mustShowStatus(t *testing.T, node *lab.Node, patterns ...string) {
	t.Helper()
	var text string
	lab.Eventually(t, "the status of "+node.Name, func() (err error) {
		text, _, err = exitOf(node.Host, "skerry", "status")
		missing := slices.DeleteFunc(slices.Clone(patterns), func(pattern string) bool { return regexp.MustCompile(pattern).MatchString(text) })
		return errors.Join(err, lab.Expect(len(missing) == 0, "it lacks %q:\n%s", missing, text))
	})
	t.Log("\n" + text)
}

func (c clinic) testBrokenPath(t *testing.T) {
	c.Server.Run(t, `nft 'add table inet stray; add chain inet stray through { type filter hook forward priority 0; }
		add rule inet stray through iifname cni0 oifname eth0 ip daddr `+c.PodRanges(t, c.Agent)[0].String()+` ct direction original udp length > 1000 drop'`)
	defer c.Server.Run(t, "nft delete table inet stray")
	report, status, err := askSkerry[struct {
		Connectivity struct {
			Results []struct{ Path, From, To, Failure string }
		}
	}](c.Server.Host, "skerry doctor --connectivity")
	var failed []string
	for _, r := range report.Connectivity.Results {
		if step, _, _ := strings.Cut(r.Failure, ":"); step != "" {
			failed = append(failed, fmt.Sprintf("%s, %s to %s: %s", r.Path, r.From, r.To, step))
		}
	}
	if want := []string{"pod to pod, server to agent: large UDP", "pod to Service, server to agent: large UDP"}; status != 2 || !slices.Equal(failed, want) {
		t.Errorf("it exits with %d (%v), and these fail: %q\n%+v", status, err, failed, report)
	}
}

func (c clinic) testBundle(t *testing.T) {
	const secret = "what-the-secret-holds"
	c.Kubectl(t, "create", "--namespace", c.ns.Name, "secret", "generic", "hidden", "--from-literal=key="+secret)
	c.Kubectl(t, "annotate", "--namespace", c.ns.Name, "service", "web", "note="+secret)
	for _, node := range c.Nodes {
		node.Run(t, fmt.Sprintf("echo 'E0101 00:00:00.000000 1 x.go:1] refused %s and %s' >>%s/logs/kubelet.log", c.Token, clinicToken, lab.DataDir))
		node.Run(t, "skerry doctor --bundle /run/report.tar.gz")
		mustMention(t, node.Run(t, "stat -c %a /run/report.tar.gz; tar -tzf /run/report.tar.gz"), "^600", "doctor.json", "status.json", "config-on-disk.json", "logs/kubelet.log")
		content := node.Run(t, "tar -xzOf /run/report.tar.gz")
		for _, wanted := range []string{"table inet skerry-lb", "default via 192.168.1.1", "refused ******** and ********\n", `"backend": "host-gw"`} {
			if !strings.Contains(content, wanted) {
				t.Errorf("the bundle of %s lacks %q", node.Name, wanted)
			}
		}
		secrets := append(strings.Fields(node.Run(t, "cat /etc/skerry/node/password; cat "+lab.DataDir+"/agent/pki/*.key | grep -E '^.{64}$'")),
			clinicToken, secret, "PRIVATE KEY", "gossipKey")
		for _, hidden := range secrets {
			if strings.Contains(content, hidden) {
				t.Errorf("the bundle of %s has %q", node.Name, hidden)
			}
		}
	}
	if _, err := c.Server.Exec("skerry", "doctor", "--bundle", lab.ConfigFile); err == nil || !strings.Contains(c.Server.ReadFile(t, lab.ConfigFile), "host-gw") {
		t.Errorf("the bundle replaced a file: %v", err)
	}
}

// scrape gets a node's metrics from the LAN, and checks the node's certificate.
func (c clinic) scrape(node *lab.Node, token string, certs ...tls.Certificate) (int, string, error) {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(c.Config.CAData)
	client := c.LANClient.HTTP()
	client.Transport.(*http.Transport).TLSClientConfig = &tls.Config{RootCAs: roots, Certificates: certs}
	request, err := http.NewRequest(http.MethodGet, "https://"+node.Addrs().At(10262)+"/metrics", nil)
	if err != nil {
		return 0, "", err
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := client.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	return response.StatusCode, string(body), err
}

func (c clinic) testMetrics(t *testing.T) {
	tokenOf := func(account string) string {
		return strings.TrimSpace(c.Kubectl(t, "create", "--namespace", c.ns.Name, "token", account))
	}
	c.Kubectl(t, "create", "--namespace", c.ns.Name, "serviceaccount", "prometheus")
	c.Kubectl(t, "create", "clusterrolebinding", "prometheus", "--clusterrole=system:monitoring", "--serviceaccount="+c.ns.Name+":prometheus")
	for token, want := range map[string]int{"": http.StatusUnauthorized, "no-such-token": http.StatusUnauthorized, tokenOf("default"): http.StatusForbidden} {
		if code, body, err := c.scrape(c.Agent, token); code != want || strings.Contains(body, "skerry_") {
			t.Errorf("the answer is %d, not %d (%v):\n%s", code, want, err, body)
		}
	}
	lab.Reach(t, c.LANClient, "tcp", c.Agent.Addrs().At(clinicPort))
	_, body, err := c.scrape(c.Agent, tokenOf("prometheus"))
	if err != nil {
		t.Error(err)
	}
	mustMention(t, body, `skerry_servicelb_endpoints{port="8080",protocol="TCP",service="\S+/web"} 1\n`, `skerry_servicelb_connections{port="8080".*} [1-9]`,
		`skerry_servicelb_return_path_up{peer="server"} 1\n`, `skerry_overlay_peer_up{peer="server"} 1\n`, `skerry_overlay_peer_round_trip_seconds{peer="server"} \d`,
		`skerry_overlay_peer_mtu_bytes{peer="server"} 1500\n`, `skerry_tunnel_up{server="server"} 1\n`, `skerry_device_bytes_total{device="skerry-lb",direction="sent"} [1-9]`)
	admin, err := tls.X509KeyPair(c.Config.CertData, c.Config.KeyData)
	if code, body, scrapeErr := c.scrape(c.Server, "", admin); code != http.StatusOK {
		t.Errorf("the administrator's certificate gets %d (%v, %v): %s", code, err, scrapeErr, body)
	}
}
