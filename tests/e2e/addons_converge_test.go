package e2e

import (
	"encoding/base64"
	"fmt"
	"testing"

	"skerry/tests/lab"
)

// storeChart has a hook that waits for its claim.
var storeChart = lab.Chart{Name: "store", Version: "1.0.0", Files: map[string]string{"templates/all.yaml": `
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: store}
spec: {storageClassName: {{ .Values.class }}, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}
---
apiVersion: v1
kind: Pod
metadata:
  name: fill
  annotations: {helm.sh/hook: post-install}
spec:
  restartPolicy: Never
  containers: [{name: fill, image: "` + lab.Image + `", imagePullPolicy: Never, command: [sh, -c, "true"]}]
  volumes: [{name: store, persistentVolumeClaim: {claimName: store}}]
---
{apiVersion: v1, kind: Pod, metadata: {name: last, annotations: {helm.sh/hook: pre-delete}}, spec: {restartPolicy: Never,
  containers: [{name: last, image: "` + lab.Image + `", imagePullPolicy: Never, command: [sleep, "6"]}]}}`}}

func (a *addonSite) testChartsConverge(t *testing.T) {
	ns := a.Namespace(t).Name
	note := func(value string) string {
		return helmChart("note", "chart: note, repo: "+a.repository("charts")+", values: {data: {a: "+value+"}}")
	}
	store := func(class string) string {
		content := base64.StdEncoding.EncodeToString(storeChart.Archive(t))
		return helmChart("store", fmt.Sprintf("chartContent: %q, values: {class: %s}", content, class))
	}
	a.apply(t, ns, note("one")+store("wrong"))

	t.Log("The file wins over a hand edit")
	a.await(t, helmChartAt(ns, "note"), isDeployed)
	a.Kubectl(t, "patch", "--namespace", ns, "configmap", "note", "--patch", `{"data": {"a": "by hand"}}`)
	a.apply(t, ns, note("two"))
	a.await(t, helmChartAt(ns, "note"), isDeployed, `"revision":2\b`)
	a.await(t, configMapAt(ns, "note"), `"a":"two"`)
	a.Kubectl(t, "delete", "--namespace", ns, "secrets,configmaps", "--selector=app.kubernetes.io/managed-by=Helm")
	a.Kubectl(t, "delete", "--namespace", ns, "secrets", "--selector=owner=helm,name=note")

	t.Log("A correction ends the wait for a hook, which then runs")
	a.await(t, helmChartAt(ns, "store"), `"reason":"Progressing"`)
	a.apply(t, ns, store("local-path"))
	a.await(t, helmChartAt(ns, "store"), isDeployed)
	a.await(t, "/api/v1/namespaces/"+ns+"/pods/fill", `"phase":"Succeeded"`)

	a.Kubectl(t, "delete", "--namespace", ns, "helmchart", "store", "--wait=false")
	a.await(t, helmChartAt(ns, "store"), `uninstalling the release[^}]*"reason":"Progressing"`)

	t.Log("A release that was removed by hand comes back")
	a.await(t, configMapAt(ns, "note"), `"a":"two"`)
}
