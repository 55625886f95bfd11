package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/tests/lab"
	"skerry/tests/lab/bounded"
)

func TestAGateThatCannotWorkIsRefusedByName(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	const plain = withoutAddons + "disable-agent: true\n"
	server := lab.StartServer(t, l.Host(t, "server", l.LAN(t, homeIPv4)), lab.Options{Config: plain}).Server
	gates := plain + "kube-apiserver-arg:\n- runtime-config=api/all=true\n- feature-gates=AllAlpha=true,AllBeta=true"
	for _, gate := range []string{"ControllerManagerReleaseLeaderElectionLockOnExit", "ClientsPreferCBOR"} {
		server.Options.Config = gates
		mustRefuseToRun(t, server, `kube-apiserver-arg turns on the feature gate `+gate+`.*add `+gate+`=false`)
		gates += "," + gate + "=false"
	}
	server.Options.Config = gates
	server.Restart(t)
}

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
