package e2e

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"skerry/pkg/pki"
	"skerry/tests/lab"
)

const manifestsDir = lab.DataDir + "/server/manifests/"

// addonSite is a dual-stack server and agent at home, with a host that serves charts.
type addonSite struct {
	*site
	charts *lab.Host
	// chartsCA has certified the charts host, by its address and by the name of Traefik's repository.
	chartsCA pki.CA
	guarded  guardedPods
	// volume is the directory of the claim that outlives restarts.
	volume string
}

func TestAddons(t *testing.T) {
	t.Parallel()
	a := startAddonSite(t)
	// These namespaces outlive the subtests that fill them.
	a.guarded.ns, a.guarded.other = a.Namespace(t), a.Namespace(t)
	together(t, map[string]func(*testing.T){
		"NetworkPolicy": a.testPolicies, "manifests": a.testManifests, "coredns-custom": a.testCustomDNS,
		"chart sources": a.testChartSources, "chart values": a.testChartValues, "chart failures": a.testChartFailures,
		"ingress": a.testIngress, "volumes": a.testVolumes, "metrics": a.testMetrics,
		"manifests keep data": a.testManifestsKeepData, "charts keep data": a.testChartsKeepData,
		"values from Secrets":      a.testValuesStayInTheirNamespace,
		"chart inputs that vanish": a.testVanishedChartInputs, "charts converge": a.testChartsConverge,
		"a second disk": a.testSecondDisk, "a repository in the cluster": a.testRepositoryInTheCluster,
	})
	if a.guarded.web == nil || a.volume == "" {
		t.FailNow()
	}
	t.Run("ignored fields", a.testIgnoredFields)
	t.Run("policies and volumes outlast skerry and a reboot", a.testRestarts)
	t.Run("uninstall removes the rules and keeps the volumes", a.testUninstall)
	t.Run("disabling removes what each made", a.testDisabling)
	t.Run("they come back, and a policy that cannot be enforced is a problem", a.testEnablingAgain)
	t.Run("deleting Helm's kinds changes no release", a.testDeletedHelmKinds)
}

func startAddonSite(t *testing.T) *addonSite {
	a := &addonSite{site: newSite(t, homeIPv4, homeIPv6)}
	server := a.Lab.Host(t, "server", a.Home)
	server.WriteFile(t, manifestsDir+"dns.yaml", customDNS)
	a.Cluster = lab.StartServer(t, server, lab.Options{Config: dualStack + "kube-controller-manager-arg: horizontal-pod-autoscaler-sync-period=2s"})
	a.Agent = a.Join(t, a.Lab.Host(t, "agent", a.Home), lab.Options{Config: "local-storage-paths: /var/lib/hdd"})
	a.charts, a.VPNClient = a.Lab.Host(t, "charts", a.Home), a.Lab.Host(t, "vpn-client")
	a.serveCharts(t, lab.ChartRepository(t, "me", "hunter2", noteChart("1.0.0"), noteChart("2.0.0"), a.traefikChart(t)))
	a.WaitReady(t)
	vpn := a.Lab.VPN(t, "vpn0", "100.64.0.0/10")
	a.VPN = map[string]lab.Addrs{}
	for _, host := range []*lab.Host{server, a.Agent.Host, a.VPNClient} {
		a.VPN[host.Name] = vpn.Join(t, host)
	}
	return a
}

func (a *addonSite) serveCharts(t *testing.T, repository http.Handler) {
	var err error
	if a.chartsCA, err = pki.NewCA("charts", time.Now()); err != nil {
		t.Fatal(err)
	}
	pair, err := a.chartsCA.Issue(pki.Identity{Name: "charts", DNSNames: []string{traefikRepositoryHost}, Addrs: a.charts.Addrs()}, time.Now())
	certificate, pairErr := tls.X509KeyPair(pair.Cert, pair.Key)
	if err != nil || pairErr != nil {
		t.Fatal(err, pairErr)
	}
	a.charts.Handle(t, 443, &tls.Config{Certificates: []tls.Certificate{certificate}}, repository)
	a.charts.Handle(t, 80, nil, repository)
}

func (a *addonSite) apply(t *testing.T, namespace, objects string) {
	t.Helper()
	if _, err := a.Server.ExecInput(strings.ReplaceAll(objects, "\t", " "), "skerry", "kubectl", "apply", "--namespace", namespace, "-f", "-"); err != nil {
		t.Fatal(err)
	}
}

// gone is what read gives for a path that the API does not have.
const gone = "^the server could not find"

// read returns the JSON at a path of the API, or the error. It costs far less than a run of kubectl.
func (a *addonSite) read(t *testing.T, path string) string {
	body, err := a.Discovery().RESTClient().Get().RequestURI(path).DoRaw(t.Context())
	if err != nil {
		return err.Error()
	}
	return string(body)
}

// await waits until what read gives matches every pattern.
func (a *addonSite) await(t *testing.T, path string, patterns ...string) {
	t.Helper()
	// A dozen subtests queue for one server's deployer and Helm workers.
	lab.Eventually(lab.WithTimeout(t, 5*time.Minute), fmt.Sprintf("%s to match %q", path, patterns), func() error {
		body := a.read(t, path)
		for _, pattern := range patterns {
			if !regexp.MustCompile(pattern).MatchString(body) {
				return fmt.Errorf("it is %.4000s", body)
			}
		}
		return nil
	})
}

func configMapAt(namespace, name string) string {
	return "/api/v1/namespaces/" + namespace + "/configmaps/" + name
}

func (a *addonSite) testRestarts(t *testing.T) {
	g, friend := a.guarded, a.Server.Enter(t, "friend")
	stop := keepKnocking(t, a.Agent.Enter(t, "outsider"), g.web.Addrs.At(lab.Port))
	a.Agent.Skerry.Kill(t)
	lab.Reach(t, friend, "tcp", g.web.Addrs.At(lab.Port))
	a.Agent.Up(t)
	a.Agent.WaitStarted(t)
	lab.Reach(t, friend, "tcp", g.web.Addrs.At(lab.Port))
	stop()

	a.Agent.Reboot(t)
	a.Agent.Up(t)
	a.Agent.WaitStarted(t)
	web := a.Agent.Enter(t, "guarded")
	addr := strings.Fields(strings.ReplaceAll(web.Net.Run(t, "ip -4 -brief address show eth0"), "/", " "))[2]
	lab.Reach(t, friend, "tcp", addr+":8080")
	mustBeDropped(t, a.Server.Enter(t, "far-outsider"), "tcp", addr+":8080")
	mustShow(t, a.Agent.Host, "cat "+a.volume+"/starts", "^started\nstarted\nstarted\n$", true)
}

func (a *addonSite) testUninstall(t *testing.T) {
	mustMention(t, a.Agent.Run(t, "nft list tables"), "skerry-policy")
	a.Agent.Skerry.Stop(t)
	mustMention(t, a.Agent.Run(t, "skerry uninstall; cat "+a.volume+"/starts"), "keeping the volumes", "started\n")
	mustShow(t, a.Agent.Host, "nft list tables; cat /proc/mounts", "skerry-policy|/pvc-", false)
}

func (a *addonSite) testDisabling(t *testing.T) {
	made := []string{
		"/apis/storage.k8s.io/v1/storageclasses/local-path", "/apis/metrics.k8s.io/v1beta1/nodes",
		"/apis/apiregistration.k8s.io/v1/apiservices/v1beta1.metrics.k8s.io", "/apis/apps/v1/namespaces/kube-system/deployments/coredns",
		helmChartAt("kube-system", "traefik"), "/api/v1/namespaces/kube-system/services/traefik",
		configMapAt("kube-system", "coredns-custom"), configMapAt("kube-public", "skerry-pods-server"),
	}
	for _, path := range made {
		a.await(t, path, `"kind"`)
	}
	mustMention(t, a.Server.Run(t, "nft list tables"), "skerry-policy")
	a.apply(t, "default", helmChart("lasting", "chart: note, repo: "+a.repository("charts")))
	a.await(t, helmChartAt("default", "lasting"), isDeployed)

	a.Server.Options.Config = dualStack + `
disable: [coredns, traefik, local-storage, metrics-server, dns, gateway-api-crd]
disable-network-policy: true
disable-helm-controller: true`
	a.Server.Restart(t)
	for _, path := range made {
		a.await(t, path, gone)
	}
	mustMention(t, a.read(t, definitionsAt+"httproutes.gateway.networking.k8s.io"), `"Established"`)
	mustShow(t, a.Server.Host, "nft list tables", "skerry-policy", false)
	if a.Server.ReadFile(t, manifestsDir+"dns.yaml") != customDNS {
		t.Error("the disabled manifest's file has changed")
	}
	// The user's own charts are let go of, and their releases stay.
	a.Kubectl(t, "delete", "helmchart", "lasting", "--timeout=1m")
	a.await(t, configMapAt("default", "lasting"), `"kind"`)
}

func (a *addonSite) testEnablingAgain(t *testing.T) {
	a.Server.Options.Config = dualStack + "flannel-backend: none\ndefault-local-storage-path: /var/lib/elsewhere"
	a.Server.Restart(t)
	a.Server.Skerry.WaitFor(t, "skerry cannot enforce them on this node: with flannel-backend: none")
	a.await(t, "/api/v1/nodes/server", `"skerry.io/local-path":"/var/lib/elsewhere"`)
	a.await(t, "/apis/storage.k8s.io/v1/storageclasses/local-path", `is-default-class":"true"`)
	a.await(t, configMapAt("kube-system", "coredns-custom"), `"kind"`)
	a.await(t, helmChartAt("kube-system", "traefik"), isDeployed)
}
