package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"skerry/tests/lab"
)

func TestSmoke(t *testing.T) {
	l := lab.New(t)
	cluster := lab.StartServer(t, l.Host(t, "server", l.LAN(t, "192.168.1.0/24")), lab.Options{})
	cluster.WaitReady(t)
	ns := cluster.Namespace(t)
	web := ns.Pod(t, "web", nil)
	lab.Reach(t, cluster.Server, "tcp", web.Addrs.At(lab.Port))
	service := ns.Service(t, "web", corev1.ServiceTypeClusterIP, 80)
	lab.Reach(t, cluster.Server, "tcp", lab.ParseAddrs(service.Spec.ClusterIP).At(80))
	lab.Reach(t, web, "tcp", "web:80")
	t.Log(cluster.Server.Skerry.Output())
}
