package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"skerry/tests/lab"
)

func TestANodeSizesItselfFromItsMemory(t *testing.T) {
	onlyInTheLongRun(t)
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN(t, "192.168.1.0/24")
	cluster, host := lab.StartServer(t, l.Host(t, "server", lan), lab.Options{Config: withoutAddons}), l.Host(t, "agent", lan)
	host.LimitMemory(t, 512)
	agent := cluster.Join(t, host, lab.Options{Config: "kubelet-arg: [kube-reserved=cpu=100m, system-reserved=cpu=100m]"})
	cluster.WaitReady(t)
	mustOffer := func(t *testing.T, mib int64) {
		t.Helper()
		cluster.WaitNode(t, "agent", "offer its memory", func(node *corev1.Node) error {
			offered := node.Status.Allocatable.Memory().Value() >> 20
			return lab.Expect(offered >= mib && offered <= mib+2, "it offers %d MiB", offered)
		})
	}
	mustOffer(t, 512-128-16)

	ns := cluster.Namespace(t)
	step(t, "a pod that takes too much ends, and no other", func(t *testing.T) {
		web := ns.Pod(t, "web", agent)
		ns.StartPod(t, "greedy", agent, func(pod *corev1.Pod) {
			pod.Spec.RestartPolicy = corev1.RestartPolicyNever
			pod.Spec.Containers[0].Command = []string{"busybox", "dd", "if=/dev/zero", "of=/dev/null", "bs=600M", "count=1"}
		})
		mustShow(t, cluster.Server.Host, "skerry kubectl -n "+ns.Name+" get pod greedy", "OOMKilled", true)
		mustExecThrough(t, web, cluster.Server)
	})
	step(t, "pods that came before the reserve stay", func(t *testing.T) {
		agent.Options.Config = "kubelet-arg: kube-reserved=memory=0"
		agent.Restart(t)
		mustOffer(t, cluster.WaitNode(t, "agent", "exist", func(*corev1.Node) error { return nil }).Status.Capacity.Memory().Value()>>20)
		large := ns.Pod(t, "large", agent, func(pod *corev1.Pod) {
			pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("450Mi")}
		})
		agent.Options.Config = "debug: false"
		agent.Restart(t)
		mustOffer(t, 450)
		mustMention(t, agent.Skerry.Output(), "keeps less than it needs")
		mustExecThrough(t, large, cluster.Server)
	})
	t.Run("the smallest server answers beside pods that take all they may", func(t *testing.T) {
		host := l.Host(t, "small", lan)
		host.LimitMemory(t, 330)
		small := lab.StartServer(t, host, lab.Options{Config: offline})
		small.WaitReady(t)
		ns := small.Namespace(t)
		ns.StartPod(t, "growing", small.Server, func(pod *corev1.Pod) {
			pod.Spec.RestartPolicy = corev1.RestartPolicyNever
			pod.Spec.Containers[0].Command = []string{"busybox", "dd", "if=/dev/zero", "of=/dev/null", "bs=100M"}
		})
		mustShow(t, host, "skerry kubectl -n "+ns.Name+" get pod growing", "OOMKilled", true)
		small.WaitReady(t)
	})
	t.Run("too little is reported", func(t *testing.T) {
		tiny := l.Host(t, "tiny", lan)
		tiny.LimitMemory(t, 256)
		tiny.WriteFile(t, lab.ConfigFile, withoutAddons)
		mustShow(t, tiny, "skerry doctor || true", "has 256 MiB of memory, and as server it needs 310", true)
		tiny.Start(t, "skerry", "server").WaitFor(t, "memory-short")
	})
}
