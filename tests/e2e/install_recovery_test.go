package e2e

import (
	"fmt"
	"strings"
	"testing"

	"skerry/tests/lab"
)

func TestRecoveryAfterAShutdownAndAnUninstall(t *testing.T) {
	longRecoveryTest(t)
	l := lab.New(t)
	host := l.Host(t, "server", l.LAN(t, "192.168.1.0/24"))
	host.BootOpenRC(t)
	const dir, install = "/var/lib/my disk", "/opt/download/skerry install --data-dir '/var/lib/my disk' "
	host.Run(t, "mkdir /opt/download; cp "+lab.Binary()+" /opt/download/skerry")
	host.WriteFile(t, dir+"/agent/images/probe.tar", lab.ImageArchive(t, lab.Image))
	host.WriteFile(t, dir+"/agent/images/careful.tar", lab.StopSignalImage(t, carefulImage, "SIGUSR1"))
	undo := func(t *testing.T, output string) {
		t.Helper()
		_, commands, found := strings.Cut(output, "run as root:\n")
		if !found {
			t.Fatalf("no way back is shown:\n%s", output)
		}
		mustMention(t, host.Run(t, "PATH=/opt/download:$PATH\n"+commands), "server is ready")
		mustMention(t, host.Run(t, "kubectl get configmap precious; skerry config show"), `cluster-cidr +10\.50\.`)
	}
	host.Run(t, install+"--cluster-init --cluster-cidr 10.50.0.0/16; kubectl create configmap precious")

	t.Log("a shutdown, after the service was stopped")
	startCarefulPods(t, host)
	host.Run(t, "rc-service skerry stop; pgrep httpd; test ! -e /var/lib/stops/careful")
	host.Run(t, "mkdir /etc/runlevels/shutdown; openrc shutdown")
	checkCarefulPods(t, host)
	host.Run(t, "openrc default")
	lab.Eventually(t, "the pods to be back, and to go", func() error {
		_, err := host.Exec("sh", "-ec", "pgrep httpd; kubectl delete --now -f /var/lib/careful.yaml")
		return err
	})

	t.Log("a new install starts a new cluster, and the old one can still be restored")
	first := host.Run(t, "skerry uninstall")
	mustMention(t, host.Run(t, install), "settings of the install that was removed are not used", "server is ready")
	_, err := host.Exec("kubectl", "get", "configmap", "precious")
	mustMention(t, fmt.Sprint(err), "not found")
	host.Run(t, "skerry uninstall")
	undo(t, first)

	t.Log("with no last snapshot the datastore stays")
	host.WriteFile(t, "/var/lib/not-a-directory", "")
	host.WriteFile(t, lab.ConfigFile, "etcd-snapshot-dir: /var/lib/not-a-directory/snapshots")
	second := host.Run(t, "skerry uninstall; rm "+lab.ConfigFile)
	mustMention(t, second, "no last snapshot can be taken", "keeping the datastore")
	undo(t, second)

	t.Log("a purge leaves nothing")
	host.Run(t, "skerry uninstall --purge")
	if left := host.Run(t, "find /etc/skerry '"+dir+"' /var/lib/kubelet 2>/dev/null || true"); left != "" {
		t.Errorf("left are:\n%s", left)
	}
}
