package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/tests/lab"
	"skerry/tests/lab/bounded"
)

// With this gate a watch outlives its handlers, among them the one with which skerry ends a revoked user's watches.
func TestAWatchInItsOwnGoroutineStaysOpen(t *testing.T) {
	onlyInTheLongRun(t)
	t.Parallel()
	l := lab.New(t)
	cluster := lab.StartServer(t, l.Host(t, "server", l.LAN(t, homeIPv4)), lab.Options{
		Config: withoutAddons + "disable-agent: true\nkube-apiserver-arg: feature-gates=APIServingWithRoutine=true",
	})
	open := succeed(cluster.CoreV1().ConfigMaps("kube-system").Watch(t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=later"}))(t)
	defer open.Stop()
	mustMention(t, cluster.Kubectl(t, "get", "--raw", "/metrics"), `kubernetes_feature_enabled\{name="APIServingWithRoutine".*\} 1`)
	putMark(t, cluster, "later", "seen")
	event := bounded.Receive(t, "the watch's event", open.ResultChan())
	if seen, _ := event.Object.(*corev1.ConfigMap); seen == nil || seen.Data["text"] != "seen" {
		t.Errorf("the watch gave %+v", event)
	}
}
