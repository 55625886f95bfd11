package e2e

import (
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/tests/lab"
)

// mustMention fails the test unless text matches every pattern.
func mustMention(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(text) {
			t.Errorf("%q is not in:\n%s", pattern, text)
		}
	}
}

// The lab reaches no registry, so this also shows that none is needed.
func TestSmoke(t *testing.T) {
	s := plain(t)
	ns := s.Namespace(t)
	web := ns.Pod(t, "web", nil)
	lab.Reach(t, s.Server, "tcp", web.Addrs.At(lab.Port))
	service := ns.Service(t, "web", corev1.ServiceTypeClusterIP, 80)
	lab.Reach(t, s.Server, "tcp", lab.ParseAddrs(service.Spec.ClusterIP).At(80))
	lab.Reach(t, web, "tcp", "web."+ns.Name+":80")
	t.Log(s.StartUp)
}

func TestServerHasTheUsualDefaults(t *testing.T) {
	s := plain(t)
	version, err := s.Discovery().ServerVersion()
	if err != nil {
		t.Fatal(err)
	}
	mustMention(t, version.GitVersion, `^v1\.\d+\.\d+\+skerry\.\d+$`)
	mustMention(t, s.Token, `^K10[0-9a-f]{64}::server:\w{32,}$`)
	mustMention(t, s.Config.Host, `^https://127\.0\.0\.1:6443$`)
	mustMention(t, s.Kubectl(t, "get", "node", "server", "-o", "wide"), `Ready +control-plane .* 192\.168\.1\.10 .* containerd://2\.`)
	mustMention(t, s.Kubectl(t, "get", "node", "server", "-o", "jsonpath={.spec.podCIDRs}"), `^\["10\.42\.0\.0/24"\]$`)
	mustMention(t, s.Server.Run(t, "ip -details link show flannel.1"), `vxlan id 1 .*dstport 8472`)
	mustMention(t, s.Server.Run(t, "head -c 15 "+lab.DataDir+"/server/db/state.db"), "^SQLite format 3")
	mustMention(t, s.Server.ReadFile(t, lab.DataDir+"/format"), `^1\n$`)
	mustMention(t, s.Kubectl(t, "get", "service", "-n", "kube-system", "kube-dns"), `10\.43\.0\.10 .*53/UDP,53/TCP`)
	lab.Eventually(t, "the DNS Deployment", func() error {
		found, err := s.AppsV1().Deployments("kube-system").List(t.Context(), metav1.ListOptions{LabelSelector: "k8s-app=kube-dns"})
		if err != nil {
			return err
		}
		return lab.Expect(len(found.Items) == 1 && found.Items[0].Status.AvailableReplicas == 1, "found %v", found.Items)
	})
}

func TestStartUpPrintsAFewPlainLines(t *testing.T) {
	s := plain(t)
	out := s.StartUp
	mustMention(t, out, `(?s)(\d ?s\b.*){3}`, `skerry kubectl`, `skerry agent --server https://192\.168\.1\.10:6443 --token`)
	if strings.Count(out, "\n") > 20 || regexp.MustCompile(`(?m)^([IWEF]\d{4} |time=|warning:|error:)`).MatchString(out) {
		t.Errorf("the start-up is not a few plain lines:\n%s", out)
	}
	for _, name := range []string{"control-plane", "kubelet", "containerd"} {
		s.Server.Run(t, "test -s "+lab.DataDir+"/logs/"+name+".log")
	}
}

func TestNodesGetTheirAddressesAndRoles(t *testing.T) {
	s := shared(t)
	for node, external := range map[*lab.Node]lab.Addrs{s.Server: nil, s.Agent: nil, s.Cloud: s.CloudPublic} {
		got := s.WaitNode(t, node.Name, "have its addresses", func(got *corev1.Node) error {
			addrs := map[corev1.NodeAddressType][]string{}
			for _, address := range got.Status.Addresses {
				addrs[address.Type] = append(addrs[address.Type], address.Address)
			}
			return lab.Expect(strings.Join(addrs[corev1.NodeInternalIP], ",") == node.Addrs().String() &&
				strings.Join(addrs[corev1.NodeExternalIP], ",") == external.String(), "it has %v", addrs)
		})
		if _, labelled := got.Labels["node-role.kubernetes.io/control-plane"]; labelled != (node == s.Server) {
			t.Errorf("%s has the labels %v", node.Name, got.Labels)
		}
	}
}

func TestTheAPIsDeletedEndpointsComeBack(t *testing.T) {
	s := plain(t)
	s.Kubectl(t, "delete", "--wait=false", "endpoints/kubernetes", "endpointslice/kubernetes")
	mustShow(t, s.Server.Host, "skerry kubectl get endpoints,endpointslices", `(?s)endpoints/kubernetes .*endpointslice\S+/kubernetes `, true)
}
