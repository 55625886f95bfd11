package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"skerry/pkg/network/plan"
	"skerry/tests/lab"
)

// skerryFiles lists what skerry writes, apart from programs and images.
const skerryFiles = `find /etc/skerry /var/lib/skerry /run/skerry \( -name 'io.containerd.*' -o -path /var/lib/skerry/data -o -name images \) -prune -o -type f -print0`

func mustNotLeak(t *testing.T, node *lab.Node, secret string) {
	t.Helper()
	for place, text := range map[string]string{
		"ps":              node.Run(t, "ps -eww -o args"),
		"its output":      node.Skerry.Output(),
		"upstream's logs": node.Run(t, "cat "+lab.DataDir+"/logs/*"),
	} {
		if strings.Contains(text, secret) {
			t.Errorf("%s has a secret in %s", node.Name, place)
		}
	}
}

func TestSecretsAreForRootAlone(t *testing.T) {
	s := shared(t)
	_, password, _ := strings.Cut(s.Token, "::server:")
	for _, node := range []*lab.Node{s.Server, s.Agent} {
		nodePassword := strings.TrimSpace(node.ReadFile(t, "/etc/skerry/node/password"))
		for _, secret := range []string{password, nodePassword, "PRIVATE KEY"} {
			mustNotLeak(t, node, secret)
		}
		modes := node.Run(t, skerryFiles+" | xargs -0 grep -lZ -e 'PRIVATE KEY' -e client-key-data -e "+password+" -e "+nodePassword+" | xargs -0 stat -c '%a %U %n'")
		for line := range strings.Lines(modes) {
			if !strings.HasPrefix(line, "600 root ") {
				t.Errorf("%s keeps a secret in %s", node.Name, line)
			}
		}
	}
	for _, path := range []string{lab.DataDir + "/server/db/state.db", "/run/skerry/kine/kine.sock", "/run/skerry/containerd/containerd.sock"} {
		s.Server.Run(t, "test -e "+path+"; setpriv --reuid=65534 --regid=65534 --clear-groups test ! -r "+path+" -a ! -w "+path)
	}
	if listeners := s.Server.Run(t, "ss -Hltn '( sport = 2379 or sport = 10255 )'"); listeners != "" {
		t.Errorf("the datastore or the kubelet's read-only port listens:\n%s", listeners)
	}
}

func TestAnonymousCallersAreRefused(t *testing.T) {
	s := shared(t)
	client := s.LANClient.HTTP()
	client.Transport.(*http.Transport).TLSClientConfig = &tls.Config{InsecureSkipVerify: true}
	for _, url := range []string{
		"https://" + s.Server.Addrs().At(10250) + "/pods",
		"https://" + s.Agent.Addrs().At(10250) + "/pods",
		s.URL + "/api/v1/nodes",
	} {
		response, err := client.Get(url)
		if err != nil {
			t.Fatal(err)
		}
		_ = response.Body.Close()
		if response.StatusCode != http.StatusUnauthorized {
			t.Errorf("%s answered %s", url, response.Status)
		}
	}
}

// identities maps the user name of each client certificate on a node to a client that uses it.
func identities(t *testing.T, s *site, node *lab.Node) map[string]kubernetes.Interface {
	t.Helper()
	clients := map[string]kubernetes.Interface{}
	for _, path := range strings.Fields(node.Run(t, `find /var/lib/skerry/ -maxdepth 3 -name 'client-*.crt'`)) {
		base := strings.TrimSuffix(path, ".crt")
		if strings.HasSuffix(base, "-ca") {
			continue
		}
		config := rest.AnonymousClientConfig(s.Config)
		config.CertData, config.KeyData = []byte(node.ReadFile(t, path)), []byte(node.ReadFile(t, base+".key"))
		block, _ := pem.Decode(config.CertData)
		cert, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			t.Fatal(err)
		}
		clients[cert.Subject.CommonName] = kubernetes.NewForConfigOrDie(config)
	}
	return clients
}

func TestComponentsHaveTheirOwnLimitedIdentities(t *testing.T) {
	s := shared(t)
	for node, users := range map[*lab.Node][]string{
		s.Server: {"system:kube-controller-manager", "system:kube-scheduler", "system:apiserver", "system:node:server"},
		s.Agent:  {"system:node:agent", "system:kube-proxy", "skerry:node:agent"},
	} {
		clients := identities(t, s, node)
		for _, user := range users {
			client, found := clients[user]
			if !found {
				t.Errorf("%s has no certificate for %s", node.Name, user)
				continue
			}
			if _, err := client.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=" + node.Name}); err != nil {
				t.Errorf("%s: %v", user, err)
			}
			err := client.RbacV1().ClusterRoles().Delete(t.Context(), "view", metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}})
			if !apierrors.IsForbidden(err) {
				t.Errorf("%s may delete a role: %v", user, err)
			}
		}
	}
}

func TestANodeWritesOnlyWhatIsItsOwn(t *testing.T) {
	s := shared(t)
	client := identities(t, s, s.Agent)["system:node:agent"]
	if client == nil {
		t.Fatal("the agent has no certificate of its own")
	}
	patch := func(node, body string, subresource ...string) error {
		options := metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}}
		_, err := client.CoreV1().Nodes().Patch(t.Context(), node, types.MergePatchType, []byte(body), options, subresource...)
		return err
	}
	const annotate = `{"metadata":{"annotations":{"a":"b"}}}`
	if err := patch("agent", annotate); err != nil {
		t.Errorf("annotating itself: %v", err)
	}
	_, listSecrets := client.CoreV1().Secrets("kube-system").List(t.Context(), metav1.ListOptions{})
	for what, err := range map[string]error{
		"list Secrets":          listSecrets,
		"annotate another node": patch("server", annotate),
		"give itself a role":    patch("agent", `{"metadata":{"labels":{"node-role.kubernetes.io/control-plane":"true"}}}`),
		"accept its own claims": patch("agent", `{"metadata":{"annotations":{"skerry.io/accepted":"{\"wireguardKey\":\"a\"}"}}}`),
		"change its address":    patch("agent", `{"status":{"addresses":[{"type":"InternalIP","address":"192.168.1.10"}]}}`, "status"),
	} {
		if !apierrors.IsForbidden(err) && !apierrors.IsInvalid(err) {
			t.Errorf("a node may %s: %v", what, err)
		}
	}
}

func TestNoServiceTakesAPortOfSkerrys(t *testing.T) {
	s := shared(t)
	ns := s.Namespace(t)
	for port, refused := range map[int32]bool{6443: true, 10250: true, 7999: false} {
		_, err := s.CoreV1().Services(ns.Name).Create(t.Context(), &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Name: "thief"},
			Spec:       corev1.ServiceSpec{ExternalIPs: []string{s.Server.IP().String()}, Ports: []corev1.ServicePort{{Port: port}}},
		}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if strings.Contains(fmt.Sprint(err), "that node server needs") != refused || !refused && err != nil {
			t.Errorf("externalIPs on port %d: %v", port, err)
		}
	}
	reserved := plan.Plan{Listeners: plan.Listeners{API: 6443, Kubelet: 10250, APIProxy: 6444}}.Reserved()
	// The supervisor's are mostly those of Services.
	listeners := s.Server.Run(t, `ss -Hltnp | grep -E "pid=($(pgrep -d '|' -f 'skerry [i]nternal')),"`)
	for line := range strings.Lines(listeners) {
		at := strings.Fields(line)[3]
		isNodePort := regexp.MustCompile(`^(127\.0\.0\.1|\[::1\]):3\d{4}$`).MatchString(at)
		if !isNodePort && !slices.ContainsFunc(reserved, func(port plan.Port) bool {
			return strings.HasSuffix(at, fmt.Sprint(":", port.Number)) && (port.Callers != plan.ThisHost || strings.HasPrefix(at, "127.0.0.1:"))
		}) {
			t.Errorf("this listener is not reserved: %s", line)
		}
	}
}
