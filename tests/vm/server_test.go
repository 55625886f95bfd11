package vm

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/tests/lab"
)

func TestAServerThatAUserInstalls(t *testing.T) {
	l := lab.New(t)
	home := l.LAN(t, "192.168.1.0/24")
	g := bootKernel(t, l, home, l.Host(t, "client", home), "6.12", ampleMiB)
	release := g.terminal.ServeRelease(t)
	release.Put("/probe.tar", []byte(lab.ImageArchive(t, lab.Image)))
	asUser := func(script string) string { return "su - user -c '" + script + "'" }
	g.run(t, `echo "Defaults secure_path=/usr/sbin:/usr/bin" >/etc/sudoers.d/path
		modprobe nf_conntrack; echo 8192 >/proc/sys/net/netfilter/nf_conntrack_max`)
	g.run(t, asUser("curl -fsS "+release.URL+"/install.sh | sh -s - server --disable traefik,metrics-server"),
		"server vm is ready", "sudo does not search /usr/local/bin")
	g.run(t, "rm /etc/sudoers.d/path; "+asUser("sudo kubectl get nodes"), `vm +Ready`)
	g.run(t, asUser("! kubectl get nodes"), `^error: you may not read .* use sudo[^\n]*\n$`)

	t.Log("a pod in a user namespace")
	g.run(t, "curl -fsS -o "+lab.DataDir+"/agent/images/probe.tar "+release.URL+"/probe.tar")
	pod := lab.ProbePod("mapped", nil)
	pod.Spec.HostUsers = new(false)
	pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: lab.Port, HostPort: 80}}
	api := g.client(t)
	lab.Eventually(t, "the API to take a pod", func() error {
		_, err := api.CoreV1().Pods("default").Create(t.Context(), pod, metav1.CreateOptions{})
		return err
	})
	lab.Reach(t, g.terminal, "tcp", guestAddr+":80")
	g.run(t, "cat /proc/$(pgrep -x probe)/uid_map", `^ +0 +[1-9]\d{4,} +65536\n$`)

	t.Log("what only a whole machine shows")
	g.run(t, "for name in skerry control-plane containerd kubelet probe; do cat /proc/$(pgrep -x $name)/oom_score_adj; done", "^(-999\n){4}1000\n$")
	g.run(t, "kubectl exec mapped -- dd if=/dev/zero of=/written bs=1M count=2 conv=fsync")
	lab.Eventually(t, "cAdvisor to count the container's writes", func() error {
		_, err := g.exec(t, `kubectl get --raw /api/v1/nodes/vm/proxy/metrics/cadvisor |
			grep -E '^container_fs_writes_bytes_total.container="probe".*pod="mapped". [1-9]'`)
		return err
	})
	g.run(t, "cd /proc/sys/net/netfilter; cat nf_conntrack_max nf_conntrack_tcp_timeout_close_wait", "^131072\n3600\n$")
}
