package e2e

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"skerry/tests/lab"
)

// codesOf returns those of all that doctor finds on a host, with the consequences, and what it prints of them.
func codesOf(host *lab.Host) (codes []string, text string, err error) {
	report, _, err := askSkerry[struct{ Findings []finding }](host, "skerry doctor")
	for _, root := range report.Findings {
		for _, f := range append([]finding{root}, root.Consequences...) {
			codes, text = append(codes, f.Code), text+fmt.Sprintln(f.Code+":", f.Cause, f.Evidence, f.Remedy)
		}
	}
	return codes, text, err
}

// mustAgree waits out a finding that comes or goes between the two commands.
func mustAgree(t *testing.T, host *lab.Host) {
	t.Helper()
	if _, err := host.Exec("test", "-S", "/run/skerry/status/status.sock"); err != nil {
		return // The flags that doctor takes before a start are not status's.
	}
	lab.Within(t, 20*time.Second, "status to say what doctor does", func() error {
		found, _, doctorErr := codesOf(host)
		status, _, statusErr := askSkerry[struct{ Problems []finding }](host, "skerry status")
		same := slices.EqualFunc(found, status.Problems, func(code string, problem finding) bool { return code == problem.Code })
		return errors.Join(doctorErr, statusErr, lab.Expect(same, "doctor has %q, and status %+v", found, status.Problems))
	})
}

// mustTell waits until doctor has told of each pattern, though not all at once.
func mustTell(t *testing.T, host *lab.Host, patterns ...string) {
	t.Helper()
	lab.Eventually(t, "doctor on "+host.Name, func() error {
		_, text, err := codesOf(host)
		patterns = slices.DeleteFunc(patterns, func(pattern string) bool { return regexp.MustCompile(pattern).MatchString(text) })
		return errors.Join(err, lab.Expect(len(patterns) == 0, "it has not said %q:\n%s", patterns, text))
	})
}

// brokenObjects each keep something from working, and the API takes them all.
const brokenObjects = `
{apiVersion: v1, kind: ConfigMap, metadata: {name: coredns-custom, namespace: kube-system}, 
  data: {bad.server: "a.test {\n nonsense \n}", lost.conf: log}}
---
{apiVersion: helm.cattle.io/v1, kind: HelmChart, metadata: {name: broken, namespace: kube-system}, spec: {chartContent: bm8gY2hhcnQ=}}
---
{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: absent}, handler: absent}
`

// testOutcomes plants its faults together, since each takes a while to count.
func (c clinic) testOutcomes(t *testing.T) {
	const orphan = lab.DataDir + "/storage/pvc-01234567-89ab-cdef-0123-456789abcdef_default_old"
	c.Server.Run(t, "mkdir -p "+orphan+"; echo rows >"+orphan+"/table")
	c.Server.WriteFile(t, "/run/broken.yaml", brokenObjects)
	c.Kubectl(t, "apply", "-f", "/run/broken.yaml")
	// CoreDNS fails only if it has nothing to fall back on.
	c.Server.Run(t, `export kubectl="skerry kubectl --namespace=kube-system"; $kubectl get configmap coredns -o json >/run/corefile.json
		$kubectl delete configmap coredns-last-good; sed 's/loadbalance/nonsense/' /run/corefile.json | $kubectl replace -f -`)
	c.Kubectl(t, "delete", "pod", "--namespace=kube-system", "--selector=k8s-app=kube-dns", "--grace-period=1", "--wait=false")
	tcp := only(corev1.ProtocolTCP)
	c.ns.Service(t, "empty", corev1.ServiceTypeLoadBalancer, 8093, tcp, func(s *corev1.Service) { s.Spec.Selector = nil })
	c.ns.Service(t, "astray", corev1.ServiceTypeLoadBalancer, 8094, tcp, selecting("web"), func(s *corev1.Service) {
		s.Spec.Ports[0].TargetPort = intstr.FromInt32(9)
	})
	c.ns.Service(t, "beside", corev1.ServiceTypeNodePort, 80, tcp, selecting("web"), func(s *corev1.Service) {
		s.Spec.Ports[0].TargetPort = intstr.FromInt32(9)
	})
	c.Server.Run(t, "skerry kubectl get storageclass local-path -o yaml >/run/class.yaml; skerry kubectl delete storageclass local-path")
	const volumes = lab.DataDir + "/storage"
	c.Agent.Run(t, "mkdir -p "+volumes+"; mount -t tmpfs -o size=1m,mode=700 none "+volumes+"; head -c 1M /dev/zero >"+volumes+"/full")
	defer c.Server.Serve(t, ":8097").Stop(t)
	c.ns.Service(t, "thief", corev1.ServiceTypeClusterIP, 8097, tcp, selecting("web"), func(s *corev1.Service) {
		s.Spec.ExternalIPs = []string{c.Server.IP().String()}
	})
	c.ns.StartPod(t, "stuck", c.Server, func(pod *corev1.Pod) { pod.Spec.RuntimeClassName = new("absent") })
	c.contestAndGuard(t)
	c.awaitServed(t, "empty", "False NoBackend")
	c.awaitServed(t, "astray", "False BackendRefuses")
	c.awaitServed(t, "guarded", "False BackendRefuses")
	c.Kubectl(t, "delete", "--namespace", c.ns.Name, "networkpolicy/guarded")
	c.awaitServed(t, "guarded", "True Served")
	c.Kubectl(t, "delete", "--namespace", c.ns.Name, "service/guarded", "pod/guarded", "--wait=false")

	kubelet := c.Agent.PID(t, "internal kubelet")
	for _, name := range []string{"kubelet", "containerd"} {
		if err := syscall.Kill(c.Agent.PID(t, "internal "+name), syscall.SIGSTOP); err != nil {
			t.Fatal(err)
		}
	}
	mustTell(t, c.Agent.Host, "process-unresponsive: kubelet hung", "process-unresponsive: containerd hung", "dns-down: ",
		"disk-full: .*"+volumes)
	c.Agent.Run(t, "umount "+volumes)
	lab.Eventually(t, "the stopped kubelet to go", func() error {
		return lab.Expect(c.Agent.Processes()[kubelet] == "", "it is still there")
	})
	mustTell(t, c.Server.Host, `component-unhealthy: Deployment kube-system/coredns has no pod that is ready: coredns-\S+ keeps ending`,
		`chart-failed: the HelmChart kube-system/broken has failed`, `no-backend: Service \S+/empty: port 8093/TCP.*give the Service a selector`,
		`backend-refuses: Service \S+/astray: .* such as \S+:9 `, `port-hijacked: Service \S+/thief: .*:8097/TCP from probe`,
		`backend-refuses: Service \S+/beside: every endpoint of NodePort`, "the StorageClass local-path is gone",
		"dns-config: .*nonsense", "field-ignored: key lost.conf",
		`pods-cannot-start: .*/stuck.*absent`, "local-volume-orphan: "+orphan)
	mustAgree(t, c.Server.Host)
	lab.Eventually(t, "kubectl to show the trouble", func() error {
		text := c.Kubectl(t, "describe", "node", "server") + c.Kubectl(t, "get", "events", "--namespace", c.ns.Name)
		for _, pattern := range []string{
			`SkerryProblem +True`, `Warning +ChartFailed .* skerry`, `Warning +NoBackend +service/empty`,
			`Warning +FieldIgnored +service/contested`,
		} {
			if !regexp.MustCompile(pattern).MatchString(text) {
				return fmt.Errorf("it lacks %q:\n%s", pattern, text)
			}
		}
		return nil
	})

	c.Kubectl(t, "patch", "service", "astray", "--namespace", c.ns.Name, "--type=json",
		"-p", fmt.Sprintf(`[{"op":"replace","path":"/spec/ports/0/targetPort","value":%d}]`, lab.Port))
	c.awaitServed(t, "astray", "True Served")
	c.blockTheBackend(t)
	c.Kubectl(t, "create", "-f", "/run/class.yaml")
	c.Kubectl(t, "delete", "--namespace", c.ns.Name, "service/empty", "service/astray", "service/thief",
		"service/contested", "service/beside", "pod/stuck")
	c.Kubectl(t, "delete", "-f", "/run/broken.yaml")
	c.Kubectl(t, "replace", "--force", "-f", "/run/corefile.json")
	c.Kubectl(t, "delete", "pod", "--namespace=kube-system", "--selector=k8s-app=kube-dns", "--grace-period=1", "--wait=false")
	c.Server.Run(t, "rm -r "+orphan)
	c.WaitHealthy(t)
	c.WaitNode(t, "server", "have no problem", func(node *corev1.Node) error {
		return lab.Expect(slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == "SkerryProblem" && c.Status == corev1.ConditionFalse
		}), "its conditions are %v", node.Status.Conditions)
	})
}

func (c clinic) blockTheBackend(t *testing.T) {
	c.Agent.Run(t, fmt.Sprintf(`nft 'add table inet stray; add chain inet stray on { type filter hook forward priority 5; }
		add rule inet stray on tcp dport %d drop'`, lab.Port))
	mustTell(t, c.Agent.Host, `service-blocked: .*/astray`)
	c.awaitServed(t, "astray", "False ClientsBlocked")
	c.Agent.Run(t, "nft delete table inet stray")
	c.awaitServed(t, "astray", "True Served")
}

// contestAndGuard fights over one Service's status, and shuts the clients out of another.
func (c clinic) contestAndGuard(t *testing.T) {
	tcp := only(corev1.ProtocolTCP)
	c.ns.Service(t, "contested", corev1.ServiceTypeLoadBalancer, 8095, tcp, selecting("web"), func(s *corev1.Service) {
		s.Annotations = map[string]string{"metallb.io/loadBalancerIPs": "192.168.1.240"}
	})
	c.ns.StartPod(t, "guarded", c.Agent)
	c.ns.Service(t, "guarded", corev1.ServiceTypeLoadBalancer, 8096, tcp)
	c.awaitServed(t, "guarded", "True Served")
	succeed(c.Server.ExecInput(`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: guarded},
  spec: {podSelector: {matchLabels: {app: guarded}}, ingress: [{from: [{podSelector: {}}]}]}}`,
		"skerry", "kubectl", "apply", "--namespace", c.ns.Name, "-f", "-"))(t)
	c.awaitServed(t, "contested", "True Served")
	for range 6 {
		c.Kubectl(t, "patch", "service", "contested", "--namespace", c.ns.Name, "--subresource=status", "--type=merge",
			"-p", `{"status":{"conditions":null,"loadBalancer":{"ingress":[{"ip":"192.0.2.1"}]}}}`)
		c.awaitServed(t, "contested", "True Served")
	}
	mustTell(t, c.Server.Host, "controller-conflict: .*service/contested", `field-ignored: Service \S+/contested: .*metallb`)
}

func (c clinic) awaitServed(t *testing.T, name, want string) {
	t.Helper()
	c.ns.WaitService(t, name, "be Served: "+want, func(service *corev1.Service) error {
		served := cmp.Or(meta.FindStatusCondition(service.Status.Conditions, "skerry.io/Served"), &metav1.Condition{})
		return lab.Expect(string(served.Status)+" "+served.Reason == want, "its condition is %+v", served)
	})
}

func TestAServerSaysWhatItCannotDo(t *testing.T) {
	onlyInTheLongRun(t)
	t.Parallel()
	l := lab.New(t)
	c := lab.StartServer(t, l.Host(t, "server", l.LAN(t, homeIPv4)), lab.Options{Config: offline})
	c.WaitReady(t)
	ns := c.Namespace(t)
	ns.Pod(t, "web", c.Server)
	addr := ns.Service(t, "web", corev1.ServiceTypeClusterIP, 80).Spec.ClusterIP
	lab.Reach(t, c.Server, "tcp", addr+":80")

	t.Run("kube-proxy has lost a rule", func(t *testing.T) {
		c.Server.Run(t, fmt.Sprintf("nft delete element ip kube-proxy service-ips '{ %s . tcp . 80 }'", addr))
		mustBeUnknown(t, c.Server.Host, fmt.Sprintf("--from %s --to %s:80", c.Server.IP(), addr), "kube-proxy")
	})
	t.Run("the datastore takes no writes", func(t *testing.T) {
		limitFiles := func(size uint64) {
			limit := &unix.Rlimit{Cur: size, Max: unix.RLIM_INFINITY}
			if err := unix.Prlimit(c.Server.PID(t, "internal control-plane"), unix.RLIMIT_FSIZE, limit, nil); err != nil {
				t.Fatal(err)
			}
		}
		awaitSnapshots(t, c.Server.Host, "etcd-snapshot", 1) // One that fails stays a finding for minutes.
		limitFiles(0)
		mustTell(t, c.Server.Host, "datastore-unwritable: ")
		limitFiles(unix.RLIM_INFINITY)
		c.WaitHealthy(t)
	})
	t.Run("it is stopped", func(t *testing.T) {
		c.Server.Skerry.Stop(t)
		mustMention(t, printedBy(t, c.Server.Host, "skerry", "status"), "server: server, .*not running")
	})
}
