package e2e

import (
	"fmt"
	"testing"
)

// customDNS names its file by the path at which k3s mounts the ConfigMap.
const customDNS = `
apiVersion: v1
kind: ConfigMap
metadata: {name: coredns-custom, namespace: kube-system}
data:
  alias.override: rewrite name api.alias.test kubernetes.default.svc.cluster.local
  home.server: |
    home.test:53 {
        hosts /etc/coredns/custom/home.hosts
    }
  home.hosts: 192.168.1.77 nas.home.test
`

func (a *addonSite) testCustomDNS(t *testing.T) {
	for name, addr := range map[string]string{"nas.home.test": `192\.168\.1\.77`, "api.alias.test": `10\.43\.0\.1\b`} {
		mustShow(t, a.Server.Host, "busybox nslookup -timeout=1 -type=a "+name+" 10.43.0.10", "Address: +"+addr, true)
	}
}

func configMap(namespace, name, value string) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: ConfigMap, metadata: {namespace: %q, name: %s}, data: {value: %s}}\n", namespace, name, value)
}

func definition(group, kind, plural, version string) string {
	return fmt.Sprintf(`---
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %[3]s.%[1]s},
 spec: {group: %[1]s, scope: Namespaced, names: {kind: %[2]s, plural: %[3]s}, versions: [
  {name: %[4]s, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}
`, group, kind, plural, version)
}

func (a *addonSite) testManifests(t *testing.T) {
	write := func(file, content string) { a.Server.WriteFile(t, manifestsDir+file, content) }
	const widget, widgetAt = "---\n{apiVersion: lab.test/v1, kind: Widget, metadata: {namespace: shop, name: one}}\n", "/apis/lab.test/v1/namespaces/shop/widgets/one"
	const records = "/api/v1/namespaces/kube-system/configmaps?labelSelector=skerry.io/manifest"
	write("ignored.yaml.skip", "")
	write("sub/ignored.yaml", configMap("default", "ignored", "x"))
	// Users come before what they need, in their file and among the files.
	write("a.yaml", widget+configMap("shop", "dropped", "x")+configMap("", "kept", "one")+configMap("", "moved", "x"))
	write("sub/a.yaml", definition("lab.test", "Widget", "widgets", "v1")+"---\n{apiVersion: v1, kind: Namespace, metadata: {name: shop}}")
	a.await(t, widgetAt, `"Widget"`)
	a.await(t, configMapAt("default", "kept"), `"value":"one"`)

	write("a.yaml", configMap("", "kept", "two")+"---\nkind: a: b\n")
	write("b.yaml", configMap("", "other", "x"))
	a.Server.Skerry.WaitFor(t, "manifests/a.yaml: line 4: ")
	a.await(t, configMapAt("default", "other"), `"kind"`)
	// What the API refuses prunes nothing either.
	write("a.yaml", configMap("", "kept", "two")+configMap("", "Not_A_Name", "x"))
	a.Server.Skerry.WaitFor(t, "manifests/a.yaml: line 4: ConfigMap Not_A_Name")
	a.await(t, records, `"status":"line 4: ConfigMap Not_A_Name`)
	mustMention(t, a.read(t, widgetAt)+a.read(t, configMapAt("shop", "dropped")), `"kind":"Widget"`, `"kind":"ConfigMap"`)

	write("b.yaml", configMap("", "other", "x")+configMap("", "moved", "new"))
	a.await(t, configMapAt("default", "moved"), `"value":"new"`)
	write("a.yaml", configMap("", "kept", "three"))
	a.await(t, widgetAt, gone)
	a.await(t, configMapAt("shop", "dropped"), gone)
	a.Server.Skerry.WaitFor(t, "cleared: "+manifestsDir+"a.yaml")

	a.Server.Run(t, "rm "+manifestsDir+"b.yaml")
	write("a.yaml", configMap("", "kept", "four"))
	a.await(t, configMapAt("default", "kept"), `"value":"four"`)
	mustMention(t, a.read(t, configMapAt("default", "moved")), `"value":"new"`)
	mustMention(t, a.read(t, configMapAt("default", "ignored")), gone)
}
