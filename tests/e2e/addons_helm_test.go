package e2e

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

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
	change(refused + ", failurePolicy: reinstall")
	a.await(t, chart, isDeployed, `"revision":1\b`)
	mustMention(t, a.read(t, note), `"a":"new"`)
}
