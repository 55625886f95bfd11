package footprint

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"skerry/pkg/pki"
	"skerry/tests/lab"
)

const (
	baselineContainerd = `version = 4
[plugins."io.containerd.cri.v1.images"]
pinned_images = { sandbox = "lab.test/pause:1" }
[plugins."io.containerd.cri.v1.runtime"]
restrict_oom_score_adj = true
cni = { bin_dirs = [%q], use_internal_loopback = true }
`
	baselineNetwork = `{"name": "pods", "cniVersion": "1.0.0", "plugins": [{"type": "bridge", "bridge": "cni0", "isDefaultGateway": true,
  "ipam": {"type": "host-local", "subnet": "10.42.0.0/24"}}]}`
	baselineKubelet = `{"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
  "failSwapOn": false, "failCgroupV1": false, "evictionHard": {"nodefs.available": "5%"},
  "tlsCertFile": "/etc/k8s/serving.crt", "tlsPrivateKeyFile": "/etc/k8s/serving.key"}`
	asAdmin = " --kubeconfig=/etc/k8s/admin.yaml"
	serving = " --tls-cert-file=/etc/k8s/serving.crt --tls-private-key-file=/etc/k8s/serving.key"
)

// baseline is Kubernetes and etcd as separate processes, with no DNS and no overlay. Its certificates
// are made before the clock starts, and each process starts the moment that it can succeed.
type baseline struct {
	host    *lab.Host
	client  kubernetes.Interface
	running []*lab.Process
	started bool
}

func baselinePrograms() string { return filepath.Join(lab.Checkout(), ".build/baseline") }

func newBaseline(b *testing.B, host *lab.Host) contender {
	now := time.Now()
	ca := must(pki.NewCA("baseline", now))
	server := must(ca.Issue(pki.Identity{Name: "server", Addrs: []netip.Addr{netip.MustParseAddr("127.0.0.1"), host.IP()}}, now))
	admin := must(ca.Issue(pki.Identity{Name: "admin", Groups: []string{"system:masters"}}, now))
	kubeconfig := string(must(pki.Access{URL: "https://127.0.0.1:6443", CA: ca.Cert, Pair: admin}.Kubeconfig()))
	for path, content := range map[string]string{
		"/etc/k8s/ca.crt": string(ca.Cert), "/etc/k8s/serving.crt": string(server.Cert), "/etc/k8s/serving.key": string(server.Key),
		"/etc/k8s/admin.yaml": kubeconfig, "/etc/k8s/kubelet.yaml": baselineKubelet, "/etc/cni/net.d/10-pods.conflist": baselineNetwork,
		"/etc/containerd/config.toml": fmt.Sprintf(baselineContainerd, baselinePrograms()),
		"/var/lib/images/probe.tar":   lab.ImageArchive(b, lab.Image),
		"/var/lib/images/pause.tar":   lab.ProgramImage(b, "lab.test/pause:1", filepath.Join(baselinePrograms(), "pause")),
	} {
		host.WriteFile(b, path, content)
	}
	host.Run(b, fmt.Sprintf("cp -sf %q/* /usr/local/bin/", baselinePrograms()))
	return &baseline{host: host, client: clientOf(b, host, kubeconfig)}
}

func (c *baseline) run(b *testing.B, command string) {
	c.running = append(c.running, c.host.Start(b, strings.Fields(command)...))
}

func (c *baseline) start(b *testing.B) (kubernetes.Interface, time.Time) {
	c.run(b, "etcd --data-dir=/var/lib/etcd --listen-client-urls=http://127.0.0.1:2379 --advertise-client-urls=http://127.0.0.1:2379")
	c.run(b, "containerd")
	poll(b, "etcd to listen", func() error { return connect(c.host, "127.0.0.1:2379") })
	c.run(b, "kube-apiserver --etcd-servers=http://127.0.0.1:2379 --service-cluster-ip-range=10.43.0.0/16 --client-ca-file=/etc/k8s/ca.crt"+
		" --authorization-mode=Node,RBAC --enable-admission-plugins=NodeRestriction --service-account-issuer=https://kubernetes.default.svc"+
		" --service-account-key-file=/etc/k8s/serving.key --service-account-signing-key-file=/etc/k8s/serving.key"+serving)
	if !c.started {
		c.host.Start(b, "sh", "-ec", "until [ -S /run/containerd/containerd.sock ]; do sleep 0.05; done; for f in /var/lib/images/*; do ctr -n k8s.io image import $f; done")
	}
	c.started = true
	ready := awaitAPI(b, c.client)
	c.run(b, "kube-controller-manager --use-service-account-credentials --root-ca-file=/etc/k8s/ca.crt"+
		" --service-account-private-key-file=/etc/k8s/serving.key --kube-api-qps=100 --kube-api-burst=200"+asAdmin+serving)
	c.run(b, "kube-scheduler"+asAdmin+serving)
	c.run(b, "kubelet --config=/etc/k8s/kubelet.yaml"+asAdmin)
	poll(b, "the Node", func() error {
		_, err := c.client.CoreV1().Nodes().Get(b.Context(), c.host.Name, metav1.GetOptions{})
		return err
	})
	c.run(b, "kube-proxy --proxy-mode=nftables --cluster-cidr=10.42.0.0/16 --conntrack-max-per-core=0"+
		" --conntrack-tcp-timeout-established=0s --conntrack-tcp-timeout-close-wait=0s"+asAdmin)
	return c.client, ready
}

// stop lets etcd close its files. The others keep no state, and the apiserver would drain for a minute.
func (c *baseline) stop(b *testing.B) {
	for _, process := range slices.Backward(c.running[1:]) {
		process.Kill(b)
	}
	c.running[0].Stop(b)
	c.running = nil
}
