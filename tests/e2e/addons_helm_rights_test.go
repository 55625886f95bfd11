package e2e

import (
	"encoding/base64"
	"fmt"
	"testing"

	"skerry/tests/lab"
)

// openChart has a ClusterRole of its own, and takes objects and templates from its values, as many charts do.
var openChart = lab.Chart{Name: "open", Version: "1.0.0", Files: map[string]string{
	"values.yaml": "{verb: get, role: true, extraObjects: [], note: none}",
	"templates/all.yaml": `apiVersion: v1
kind: ConfigMap
metadata: {name: open}
data: {password: {{ required "give a password" .Values.password | quote }}, note: {{ tpl .Values.note . | quote }}}
{{- if .Values.role }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ .Release.Namespace }}}
rules: [{apiGroups: [""], resources: [nodes], verbs: [{{ .Values.verb }}]}]
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Namespace }}-farewell, namespace: kube-public, annotations: {helm.sh/hook: pre-delete}}
{{- range .Values.extraObjects }}
---
{{ toYaml . }}
{{- end }}`,
}}

func (a *addonSite) testValuesStayInTheirNamespace(t *testing.T) {
	ns := a.Namespace(t).Name
	give := func(values string) { a.apply(t, ns, secret("values", fmt.Sprintf("v: %q", "{"+values+"}"))) }
	content := base64.StdEncoding.EncodeToString(openChart.Archive(t))
	give(`password: one, note: '{{ len (lookup "v1" "ConfigMap" "kube-system" "coredns") }}'`)
	a.apply(t, ns, helmChart("open", "chartContent: "+content+", valuesSecrets: [{name: values, keys: [v]}]"))
	a.await(t, configMapAt(ns, "open"), `"password":"one"`, `"note":"0"`)
	a.await(t, "/apis/rbac.authorization.k8s.io/v1/clusterroles/"+ns, `"get"`)

	const planted = "{apiVersion: v1, kind: ConfigMap, metadata: {name: planted, namespace: kube-system%s}}"
	for i, attempt := range []struct{ values, object string }{
		{"extraObjects: [" + fmt.Sprintf(planted, "") + "]", "ConfigMap kube-system/planted"},
		{"verb: delete", "ClusterRole " + ns},
		{"extraObjects: [" + fmt.Sprintf(planted, ", annotations: {helm.sh/hook: pre-upgrade}") + "]", "ConfigMap kube-system/planted"},
		{"role: false", "ClusterRole " + ns},
		{"extraObjects: [{apiVersion: helm.cattle.io/v1, kind: HelmChart, metadata: {name: mine}}]", "HelmChart " + ns + "/mine"},
	} {
		give(fmt.Sprintf("password: attempt-%d, %s", i, attempt.values))
		// A change of the HelmChart is tried at once.
		a.Kubectl(t, "-n", ns, "patch", "helmchart", "open", "--type=merge", "-p", fmt.Sprintf(`{"spec":{"timeout":"%dm"}}`, i+1))
		a.await(t, helmChartAt(ns, "open"), attempt.object+` is not the same without[^}]*"reason":"InvalidInput"`)
	}
	mustMention(t, a.read(t, configMapAt("kube-system", "planted")), gone)
	mustMention(t, a.read(t, configMapAt(ns, "open")), `"password":"one"`)

	give("password: two, verb: list")
	a.Kubectl(t, "-n", ns, "annotate", "helmchart", "open", "skerry.io/trust-values-secrets=true")
	a.await(t, "/apis/rbac.authorization.k8s.io/v1/clusterroles/"+ns, `"list"`)
	a.await(t, helmChartAt(ns, "open"), isDeployed, `"revision":2`)

	// An editor rewrites Helm's record, so that the uninstall would plant an object.
	rewrite := func(from, to string) {
		a.Server.Run(t, fmt.Sprintf(`k='skerry kubectl -n %s'; name=sh.helm.release.v1.open.v2
			record=$($k get secret $name -o jsonpath={.data.release} | base64 -d | base64 -d | gzip -d | sed s/%s/%s/g | gzip | base64 -w0)
			$k patch secret $name -p "{\"stringData\": {\"release\": \"$record\"}}"`, ns, from, to))
	}
	rewrite("kube-public", "kube-system")
	a.Kubectl(t, "-n", ns, "delete", "helmchart", "open", "--wait=false")
	a.await(t, helmChartAt(ns, "open"), `hooks that skerry has no record of.*ConfigMap kube-system/`)
	mustMention(t, a.read(t, configMapAt("kube-system", ns+"-farewell")), gone)
	rewrite("kube-system", "kube-public")
	a.Kubectl(t, "-n", ns, "annotate", "helmchart", "open", "skerry.io/trust-values-secrets-")
	a.await(t, helmChartAt(ns, "open"), gone)
	a.await(t, configMapAt("kube-public", ns+"-farewell"), `"kind"`)
}
