package e2e

import (
	"strings"
	"testing"

	"skerry/tests/lab"
)

func TestDNSKeepsItsLastGoodConfiguration(t *testing.T) {
	onlyInTheLongRun(t)
	t.Parallel()
	l := lab.New(t)
	host := l.Host(t, "server", l.LAN(t, homeIPv4))
	host.WriteFile(t, manifestsDir+"dns.yaml", customDNS)
	a := &addonSite{site: &site{Cluster: lab.StartServer(t, host, lab.Options{Config: offline})}}
	a.testCustomDNS(t)
	a.await(t, configMapAt("kube-system", "coredns-last-good"), "home.server")
	mustShow(t, host, "skerry kubectl logs -n kube-system -l k8s-app=kube-dns", "No files matching", false)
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
