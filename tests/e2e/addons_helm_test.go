package e2e

import (
	"encoding/base64"
	"fmt"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"skerry/tests/lab"
)

const isDeployed = `"reason":"Deployed","status":"True"`

// noteChart makes one ConfigMap of its values, which the API refuses if a key is no valid one.
func noteChart(version string) lab.Chart {
	return lab.Chart{Name: "note", Version: version, Files: map[string]string{
		"values.yaml": "data: {a: chart}",
		"templates/note.yaml": `apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
immutable: {{ .Values.frozen | default false }}
data:
  version: {{ .Chart.Version }}
  {{- range $key, $value := .Values.data }}
  {{ $key }}: {{ $value | quote }}
  {{- end }}
{{ if .Values.unrenderable }}{{ fail "the values are wrong" }}{{ end }}`,
	}}
}

func helmChart(name, spec string) string {
	return fmt.Sprintf("---\n{apiVersion: helm.cattle.io/v1, kind: HelmChart, metadata: {name: %s}, spec: {%s}}\n", name, spec)
}

func helmChartConfig(name, spec string) string {
	return strings.Replace(helmChart(name, spec), "HelmChart", "HelmChartConfig", 1)
}

func helmChartAt(namespace, name string) string {
	return "/apis/helm.cattle.io/v1/namespaces/" + namespace + "/helmcharts/" + name
}

func secret(name, data string) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: Secret, metadata: {name: %s}, stringData: {%s}}\n", name, data)
}

func (a *addonSite) repository(path string) string {
	return fmt.Sprintf(`"http://%s/%s"`, a.charts.IP(), path)
}

func (a *addonSite) testChartSources(t *testing.T) {
	ns, host, archive := a.Namespace(t).Name, a.charts.IP().String(), noteChart("1.0.0").Archive(t)
	a.Server.WriteFile(t, lab.DataDir+"/server/static/charts/note.tgz", string(archive))
	objects := secret("login", "username: me, password: hunter2") +
		secret("docker", fmt.Sprintf(`.dockerconfigjson: '{"auths": {%q: {"auth": "bWU6aHVudGVyMg=="}}}'`, host)) +
		configMap(ns, "ca", fmt.Sprintf("%q", a.chartsCA.Cert))
	sources := map[string]string{
		"repository": fmt.Sprintf(`chart: note, version: "^1", repo: "https://%s/private", repoCA: %q, authSecret: {name: login}`, host, a.chartsCA.Cert),
		"archive":    "chart: " + a.repository("charts/note-1.0.0.tgz") + ", driver: configmap",
		"oci":        fmt.Sprintf(`chart: "oci://%s/charts/note", version: 1.0.0, repoCAConfigMap: {name: ca}, dockerRegistrySecret: {name: docker}`, host),
		"inline":     "chart: ignored, chartContent: " + base64.StdEncoding.EncodeToString(archive),
		"static":     `chart: "https://%{KUBERNETES_API}%/static/charts/note.tgz", bootstrap: true, jobImage: unused`,
	}
	for name, spec := range sources {
		objects += helmChart(name, spec)
	}
	a.apply(t, ns, objects+helmChart("no-login", "chart: note, repo: "+a.repository("private")))
	for name := range sources {
		a.await(t, helmChartAt(ns, name), isDeployed, `"chart":"note-1.0.0"`)
		mustMention(t, a.read(t, configMapAt(ns, name)), `"version":"1.0.0"`)
	}
	a.await(t, helmChartAt(ns, "no-login"), `401 Unauthorized[^}]*"reason":"ChartUnavailable","status":"True","type":"Failed"`)
}

func (a *addonSite) testChartValues(t *testing.T) {
	ns := a.Namespace(t).Name
	// Each source sets its own key and those of all stronger ones.
	from := func(keys, origin string) string {
		return "{data: {" + strings.Join(strings.Split(keys, ""), ": "+origin+", ") + ": " + origin + "}}"
	}
	tuning := func(keys, kind string) string {
		return fmt.Sprintf("valuesContent: '%s', values: %s, valuesSecrets: [{name: values, keys: [%s]}]",
			from(keys, kind+"-content"), from(keys[1:], kind+"-values"), kind)
	}
	secrets := func(suffix string) string {
		return secret("values", fmt.Sprintf("chart: '%s', config: '%s'", from("defgh", "chart-secret"), from("gh", "config-"+suffix)))
	}
	source, target := "chart: note, repo: "+a.repository("charts")+", createNamespace: true, targetNamespace: "+ns+"-target, ", configMapAt(ns+"-target", "note")
	a.apply(t, ns, secrets("secret")+helmChartConfig("note", tuning("efgh", "config"))+
		helmChart("note", source+`version: 1.0.0, set: {data.h: "set,too"}, `+tuning("bcdefgh", "chart")))
	a.await(t, helmChartAt(ns, "note"), `ConfigMap `+ns+`-target/note is not the same without`)
	a.Kubectl(t, "annotate", "--namespace", ns, "helmchart", "note", "skerry.io/trust-values-secrets=true")
	a.await(t, target, `"a":"chart","b":"chart-content","c":"chart-values","d":"chart-secret",`+
		`"e":"config-content","f":"config-values","g":"config-secret","h":"set,too","version":"1.0.0"`)
	a.apply(t, ns, secrets("changed"))
	a.await(t, target, `"g":"config-changed"`)
	a.Kubectl(t, "delete", "--namespace", ns, "helmchartconfig", "note")
	a.await(t, target, `"g":"chart-secret"`)
	a.apply(t, ns, helmChart("note", source+"version: 2.0.0"))
	a.await(t, target, `"data":{"a":"chart","version":"2.0.0"}`)
	a.await(t, helmChartAt(ns, "note"), `"revision":4`)
	a.Kubectl(t, "delete", "--namespace", ns, "helmchart", "note", "--timeout=1m")
	mustMention(t, a.read(t, target), gone)
}

func (a *addonSite) testChartFailures(t *testing.T) {
	ns := a.Namespace(t).Name
	chart, note := helmChartAt(ns, "note"), configMapAt(ns, "note")
	change := func(spec string) {
		a.apply(t, ns, helmChart("note", "chart: note, repo: "+a.repository("charts")+", "+spec))
	}
	change("values: {frozen: true}")
	a.await(t, chart, isDeployed)
	working := a.read(t, note)
	const refused = "values: {frozen: true, data: {a: new}}"
	for _, step := range [][]string{
		{refused, `immutable[^}]*"reason":"ReleaseFailed"`},
		{refused + ", failurePolicy: abort", `"reason":"Aborted"`},
		{"values: {unrenderable: true}, failurePolicy: reinstall", `the values are wrong[^}]*"reason":"InvalidInput"`},
		{"targetNamespace: default", "cannot move"},
	} {
		change(step[0])
		if a.await(t, chart, step[1]); a.read(t, note) != working {
			t.Errorf("with %s the working release has become %s", step[0], a.read(t, note))
		}
	}
	a.await(t, "/api/v1/namespaces/"+ns+"/events", `"reason":"ReleaseFailed"`, `"reason":"Aborted"`)
	change(refused + ", failurePolicy: reinstall")
	a.await(t, chart, isDeployed, `"revision":1\b`)
	mustMention(t, a.read(t, note), `"a":"new"`)
}

func (a *addonSite) testChartsKeepData(t *testing.T) {
	ns := a.Namespace(t).Name
	chart := noteChart("1.0.0")
	chart.Files["templates/data.yaml"] = declaredClaim(ns, "rows", "") + declaredClaim(ns, "cache", mayBePruned) +
		"{{ if .Values.extra }}\n" + declaredClaim(ns, "extra", "") + "{{ end }}"
	content, status := base64.StdEncoding.EncodeToString(chart.Archive(t)), helmChartAt(ns, "store")
	write := func(spec string) {
		a.Server.WriteFile(t, manifestsDir+"store.yaml",
			helmChart("store, namespace: "+ns, "chartContent: "+content+", "+spec))
	}
	write("values: {frozen: true, extra: true}")
	a.await(t, status, isDeployed)
	unharmed := a.pin(t, claimPath(ns, "rows"), claimPath(ns, "extra"))

	write("values: {frozen: true}")
	a.await(t, status, isDeployed, `"revision":2`, "skerry kept .*PersistentVolumeClaim "+ns+"/extra")
	write("values: {frozen: true, data: {a: new}}, failurePolicy: reinstall")
	a.await(t, configMapAt(ns, "store"), `"a":"new"`)
	a.await(t, status, isDeployed, `"revision":1\b`)
	unharmed()

	a.Server.WriteFile(t, manifestsDir+"store.yaml", "{apiVersion: v1, kind: List, items: []}")
	for _, path := range []string{status, configMapAt(ns, "store"), claimPath(ns, "cache")} {
		a.await(t, path, gone)
	}
	unharmed()
	mustMention(t, a.Server.Skerry.Output(), "pruned HelmChart "+ns+"/store", "deleted ConfigMap "+ns+"/store")
	a.Server.Run(t, a.printedCommand(t, "would have deleted: PersistentVolumeClaim "+ns+"/rows"))
	a.await(t, claimPath(ns, "rows"), gone)
}

func (a *addonSite) testVanishedChartInputs(t *testing.T) {
	ns := a.Namespace(t).Name
	const file = lab.DataDir + "/server/static/changing.tgz"
	status, note := helmChartAt(ns, "note"), configMapAt(ns, "note")
	change := func(value, spec string) {
		a.apply(t, ns, helmChart("note", `chart: "https://%{KUBERNETES_API}%/static/changing.tgz", failurePolicy: reinstall,
			valuesSecrets: [{name: values, keys: [all], ignoreUpdates: true}], set: {data.b: `+value+"}, "+spec))
	}
	const values = "all: 'data: {a: secret}'"
	a.Server.WriteFile(t, file, string(noteChart("2.0.0").Archive(t)))
	a.apply(t, ns, secret("values", values))
	change("first", "")
	a.await(t, status, isDeployed)
	working := a.read(t, note)
	mustRefuse := func(value, cause string) {
		t.Helper()
		change(value, "")
		if a.await(t, status, regexp.QuoteMeta(cause), `"reason":"InvalidInput"`); a.read(t, note) != working {
			t.Errorf("though %s, the release has become %s", cause, a.read(t, note))
		}
	}
	a.apply(t, ns, secret("values", `all: ""`))
	mustRefuse("second", "is now missing or empty")
	a.apply(t, ns, secret("values", values))
	a.Server.WriteFile(t, file, "")
	mustRefuse("third", "this is not a chart's archive")
	a.Server.WriteFile(t, file, string(noteChart("1.0.0").Archive(t)))
	mustRefuse("fourth", "set version: 1.0.0 to go back")
	change("fifth", "version: 1.0.0")
	a.await(t, note, `"a":"secret","b":"fifth","version":"1.0.0"`)
}

// testDeletedHelmKinds leaves the cluster without them.
func (a *addonSite) testDeletedHelmKinds(t *testing.T) {
	a.apply(t, "default", helmChartConfig("steady", "values: {data: {a: config}}")+
		helmChart("steady", "chart: note, repo: "+a.repository("charts")))
	a.await(t, helmChartAt("default", "steady"), isDeployed)
	a.Kubectl(t, "delete", "crd", "helmchartconfigs.helm.cattle.io", "--timeout=1m")
	a.await(t, helmChartAt("default", "steady"), "the CRD of HelmChartConfig was deleted")
	a.Kubectl(t, "delete", "crd", "helmcharts.helm.cattle.io", "--timeout=1m")
	mustMention(t, a.read(t, configMapAt("default", "steady")), `"a":"config"`)
}

func (a *addonSite) testRepositoryInTheCluster(t *testing.T) {
	ns := a.Namespace(t)
	ns.Pod(t, "museum", a.Agent, func(pod *corev1.Pod) {
		archive := base64.StdEncoding.EncodeToString(noteChart("1.0.0").Archive(t))
		pod.Spec.TerminationGracePeriodSeconds = new(int64(0))
		pod.Spec.Containers[0].Command = []string{"sh", "-c", "echo " + archive + " | base64 -d >/note.tgz; httpd -f -p 8080 -h /"}
	})
	ns.Service(t, "museum", corev1.ServiceTypeClusterIP, 80)
	hosts := map[string]string{"full": "museum." + ns.Name + ".svc.cluster.local", "short": "museum." + ns.Name, "none": "other." + ns.Name + ".svc"}
	for name, host := range hosts {
		a.apply(t, ns.Name, helmChart(name, `chart: "http://`+host+`/note.tgz"`))
	}
	a.await(t, helmChartAt(ns.Name, "full"), isDeployed)
	a.await(t, helmChartAt(ns.Name, "short"), isDeployed)
	a.await(t, helmChartAt(ns.Name, "none"), `services \\"other\\" not found`)
	a.Kubectl(t, "delete", "--namespace", ns.Name, "helmchart/none")
}
