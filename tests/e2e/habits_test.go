package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	cloudnode "k8s.io/cloud-provider/controllers/node"
	fakecloud "k8s.io/cloud-provider/fake"
	controllermetrics "k8s.io/component-base/metrics/prometheus/controllers"

	"skerry/tests/lab"
)

func TestWhatK3sUsersRelyOn(t *testing.T) {
	s := shared(t)
	ns := s.Namespace(t)
	web := ns.Pod(t, "web", s.Agent)
	t.Run("the node proxy needs no DNS", func(t *testing.T) {
		for _, node := range s.Nodes {
			mustMention(t, s.Kubectl(t, "get", "--raw", "/api/v1/nodes/"+node.Name+"/proxy/healthz"), "^ok")
		}
		s.Agent.Serve(t, ":7411")
		mustShow(t, s.Server.Host, "skerry kubectl get --raw /api/v1/nodes/agent:7411/proxy/ || true", "agent", true)
		// The server's own name must not lead to its loopback.
		mustFail(t, s.Server.Host, "skerry kubectl get --raw /api/v1/nodes/server:10248/proxy/healthz", "connection refused")
	})
	t.Run("cAdvisor names containers, and counts their traffic", func(t *testing.T) {
		of := `\S*namespace="` + ns.Name + `",pod="web"`
		lab.Eventually(t, "the figures of web", func() error {
			text := s.Kubectl(t, "get", "--raw", "/api/v1/nodes/agent/proxy/metrics/cadvisor")
			for _, pattern := range []string{
				`container_memory_working_set_bytes\{container="[^"]+"\S*image="` + regexp.QuoteMeta(lab.Image) + of,
				`container_network_receive_bytes_total\S*interface="eth0"` + of,
			} {
				if !regexp.MustCompile(pattern).MatchString(text) {
					return fmt.Errorf("no line matches %s", pattern)
				}
			}
			return nil
		})
	})
	t.Run("NodePorts answer on loopback", func(t *testing.T) {
		port := ns.Service(t, "web", corev1.ServiceTypeNodePort, 80, func(service *corev1.Service) {
			service.Spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyRequireDualStack)
		}).Spec.Ports[0].NodePort
		for _, node := range []*lab.Node{s.Server, s.Agent} {
			lab.Reach(t, node, "tcp", fmt.Sprint("127.0.0.1:", port))
		}
		lab.Reach(t, s.Agent, "tcp", fmt.Sprint("[::1]:", port))
	})
	t.Run("pods resolve the nodes' names", func(t *testing.T) {
		mustResolve(t, web, "server", s.Server.Addrs()[:2])
		mustResolve(t, web, "outside.test", s.Outside.Addrs())
	})
	t.Run("Longhorn finds the kubelet, and its root directory", func(t *testing.T) {
		line := succeed(os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", s.Agent.PID(t, "internal kubelet"))))(t)
		mustMention(t, string(line), "^[^\x00]*/kubelet\x00.*\x00--root-dir=/var/lib/kubelet\x00")
	})
	t.Run("kubectl says how to get access", func(t *testing.T) {
		const nobody = "env HOME=/nonexistent setpriv --reuid=65534 --regid=65534 --clear-groups skerry kubectl "
		mustFail(t, s.Server.Host, nobody+"get nodes", `^error: you may not read .* use sudo[^\n]*\n$`)
		mustFail(t, s.Agent.Host, nobody+"get nodes", `^error: no server has run on this machine[^\n]*\n$`)
		mustMention(t, s.Server.Run(t, nobody+"create configmap a --dry-run=client -o name 2>&1"), "^configmap/a\n$")
	})
	t.Run("the run directory can be passed through, and shows others nothing but DNS", func(t *testing.T) {
		for _, node := range []*lab.Node{s.Server, s.Agent} {
			mustMention(t, node.Run(t, "stat -c %a /run/skerry"), "^711")
			open := node.Run(t, `cd /run/skerry; find . -xdev -mindepth 1 \( -type d ! -perm -o+x -o -name containerd -o -name dns `+
				`-o -name tools \) -prune -o \( -type f -perm -o+r -o -type s -perm -o+w \) -print`)
			if open != "" {
				t.Errorf("on %s, anyone can use\n%s", node.Name, open)
			}
		}
	})
}

const k3sConfig = `
embedded-registry: true
servicelb-namespace: lb
service-node-port-range: 0-32767
prefer-bundled-bin: true
default-runtime: crun
nonroot-devices: true
with-node-id: true
node-internal-dns: nas.lan
node-external-dns: [a.example.com, b.example.com]
system-default-registry: mirror.test:5000
image-credential-provider-config: /etc/providers.yaml
image-credential-provider-bin-dir: /etc/providers
kube-apiserver-arg: [authorization-config=/etc/authz.yaml, authentication-config=/etc/authn.yaml]
`

func TestAK3sUsersConfigurationStarts(t *testing.T) {
	onlyInTheLongRun(t)
	t.Parallel()
	l := lab.New(t)
	host := l.Host(t, "server", l.LAN(t, homeIPv4))
	host.WriteFile(t, "/etc/authz.yaml", `apiVersion: apiserver.config.k8s.io/v1
kind: AuthorizationConfiguration
authorizers: [{type: Node, name: node}, {type: RBAC, name: rbac}]`)
	host.WriteFile(t, "/etc/authn.yaml", `apiVersion: apiserver.config.k8s.io/v1
kind: AuthenticationConfiguration
anonymous: {enabled: true, conditions: [{path: /livez}]}`)
	host.WriteFile(t, "/etc/providers.yaml", `---
{apiVersion: kubelet.config.k8s.io/v1, kind: CredentialProviderConfig, providers: [
  {name: login, matchImages: [private.test], defaultCacheDuration: 1h, apiVersion: credentialprovider.kubelet.k8s.io/v1}]}`)
	host.WriteFile(t, "/etc/providers/login", "#!/bin/sh\ncat >/var/lib/asked\n")
	host.Run(t, "chmod +x /etc/providers/login; rm -f /usr/bin/crun")
	server := lab.NewNode(t, host, lab.Options{Config: k3sConfig}, "server")
	server.Up(t)
	if status := server.Skerry.Wait(t); status != 1 || !strings.Contains(server.Skerry.Output(), "default-runtime is crun") {
		t.Fatalf("without crun it exits with %d:\n%s", status, server.Skerry.Output())
	}
	// crun runs a copy of itself, which would not find the libraries beside the original.
	crun := succeed(filepath.EvalSymlinks(filepath.Join(lab.Checkout(), ".build/lab/crun")))(t)
	host.WriteFile(t, "/usr/bin/crun", fmt.Sprintf("#!/bin/sh\nLD_LIBRARY_PATH=%q exec %q \"$@\"\n", filepath.Dir(crun)+"/../lib", crun))
	host.Run(t, "chmod +x /usr/bin/crun")
	c := lab.StartServer(t, host, lab.Options{Config: k3sConfig})
	c.Server.WaitStarted(t)
	mustMention(t, c.Server.Skerry.Output(), "embedded-registry has no effect")
	c.Server.Restart(t)
	mustMention(t, c.Kubectl(t, "get", "nodes", "-o", "jsonpath={.items[*].status.addresses[*]['type','address']}"),
		`^InternalIP Hostname InternalDNS ExternalDNS ExternalDNS \S+ server-[0-9a-f]{8} nas.lan a.example.com b.example.com$`)
	mustMention(t, c.Kubectl(t, "get", "helmchart", "-n", "kube-system", "traefik", "-o", "json"), `"registry": "mirror.test:5000"`)
	ns := c.Namespace(t)
	ns.Pod(t, "plain", nil)
	ns.StartPod(t, "private", nil, func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Image, pod.Spec.Containers[0].ImagePullPolicy = "private.test/a:1", corev1.PullAlways
	})
	mustShow(t, host, "cat /var/lib/asked", "private.test/a", true)
	ns.Pod(t, "named", nil, func(pod *corev1.Pod) { pod.Spec.RuntimeClassName = new("crun") })
	mustMention(t, host.Run(t, "cat /run/skerry/containerd/io.containerd.runtime.v2.task/k8s.io/*/runtime"), `^(/usr/bin/crun){4,}$`)
	anonymous := "skerry kubectl --kubeconfig=/dev/null --insecure-skip-tls-verify --server=https://127.0.0.1:6443 --username=x --password=x get --raw "
	mustMention(t, host.Run(t, anonymous+"/livez"), "^ok")
	mustFail(t, host, anonymous+"/version", "logged in|Unauthorized")
}

// TestACloudsControllerCompletesNodes runs upstream's node controller, with a cloud that knows only public addresses.
func TestACloudsControllerCompletesNodes(t *testing.T) {
	onlyInTheLongRun(t)
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN(t, homeIPv4)
	c := lab.StartServer(t, l.Host(t, "server", lan), lab.Options{Config: offline + "disable-cloud-controller: true"})
	agent := c.Join(t, l.Host(t, "agent", lan), lab.Options{Config: "kubelet-arg: cloud-provider=external"})
	agent.WaitStarted(t)
	awaitFindings(t, agent.Host, "cloud-controller-missing")
	const state = "jsonpath={range .items[*]}{.spec.providerID},{.spec.taints[*].key},{.status.addresses[*].type};{end}"
	mustShow(t, c.Server.Host, "skerry kubectl get nodes -o '"+state+"'", "^,node.cloudprovider.kubernetes.io/uninitialized,InternalIP Hostname;,,InternalIP Hostname;$", true)

	cloud := &fakecloud.Cloud{
		EnableInstancesV2: true, ProviderID: map[types.NodeName]string{"agent": "cloud://1"},
		Addresses: []corev1.NodeAddress{{Type: corev1.NodeExternalIP, Address: agent.IP().String()}},
	}
	agents := informers.NewSharedInformerFactoryWithOptions(c, 0,
		informers.WithTweakListOptions(func(options *metav1.ListOptions) { options.FieldSelector = "metadata.name=agent" }))
	controller := succeed(cloudnode.NewCloudNodeController(agents.Core().V1().Nodes(), c, cloud, time.Second, 1, 1))(t)
	agents.Start(t.Context().Done())
	go controller.RunWithContext(t.Context(), controllermetrics.NewControllerManagerMetrics("lab"))
	mustShow(t, c.Server.Host, "skerry kubectl get nodes -o '"+state+"'", "^cloud://1,,ExternalIP Hostname;,,InternalIP Hostname;$", true)
	ns := c.Namespace(t)
	ns.Service(t, "web", corev1.ServiceTypeLoadBalancer, 80)
	ns.Pod(t, "web", c.Server)
	lab.Reach(t, ns.Pod(t, "client", agent), "tcp", "web:80")
	mustSeeClient(t, l.Host(t, "client", lan), agent.Addrs().At(80), "web", lab.ParseAddrs("192.168.1.12")[0])
	c.WaitHealthy(t)
}

func TestADataDirectoryThatCannotRunPodsIsRefused(t *testing.T) {
	onlyInTheLongRun(t)
	t.Parallel()
	l := lab.New(t)
	host := l.Host(t, "server", l.LAN(t, homeIPv4))
	host.Run(t, `cd /var/lib; mkdir lower upper work layered closed
		mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work overlay layered; mount -t tmpfs -o noexec tmpfs closed`)
	mustFail(t, host, "skerry server --data-dir /var/lib/closed/data", "mounted noexec")
	mustFail(t, host, "skerry server --data-dir /var/lib/layered/data", "layers cannot be mounted.*snapshotter: native")
}

func TestDNSKeepsItsLastGoodConfiguration(t *testing.T) {
	onlyInTheLongRun(t)
	t.Parallel()
	l := lab.New(t)
	host := l.Host(t, "server", l.LAN(t, homeIPv4))
	host.WriteFile(t, manifestsDir+"dns.yaml", customDNS)
	a := &addonSite{site: &site{Cluster: lab.StartServer(t, host, lab.Options{Config: offline})}}
	a.testCustomDNS(t)
	a.await(t, configMapAt("kube-system", "coredns-last-good"), "home.server")
	replacePod := func() { a.Kubectl(t, "delete", "pod", "-n", "kube-system", "-l", "k8s-app=kube-dns") }
	// A change to the pod makes the kubelet renew its volumes at once.
	poke := func(value string) {
		a.Kubectl(t, "annotate", "--overwrite", "pod", "-n", "kube-system", "-l", "k8s-app=kube-dns", "poke="+value)
	}
	for _, mistake := range []string{"  bad.override: nosuchplugin", "  bad.server: 'a.test {'"} {
		host.WriteFile(t, manifestsDir+"dns.yaml", customDNS+mistake)
		a.await(t, configMapAt("kube-system", "coredns-custom"), strings.Trim(strings.Fields(mistake)[0], ":"))
		poke(mistake)
		awaitFindings(t, host, "dns-config")
		a.testCustomDNS(t)
		replacePod()
		a.testCustomDNS(t)
		awaitFindings(t, host, "dns-config")
	}
	t.Log("With nothing to go back to, the cluster's own names still resolve")
	a.Kubectl(t, "delete", "configmap", "-n", "kube-system", "coredns-last-good")
	replacePod()
	mustShow(t, host, "busybox nslookup -timeout=1 -type=a kubernetes.default.svc.cluster.local 10.43.0.10", `Address: +10\.43\.0\.1\b`, true)
	host.WriteFile(t, manifestsDir+"dns.yaml", customDNS+"  good.override: log")
	a.await(t, configMapAt("kube-system", "coredns-custom"), "good.override")
	poke("mended")
	a.testCustomDNS(t)
	a.WaitHealthy(t)
}
