package e2e

import (
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"skerry/tests/lab"
)

func (c clinic) testIgnoredFiles(t *testing.T) {
	const (
		list   = lab.DataDir + "/agent/images/list.csv"
		k3s    = "/etc/rancher/k3s/registries.yaml"
		dropIn = lab.ConfigFile + ".d/late.yaml"
	)
	c.Server.WriteFile(t, list, "lab.test/probe:1\n")
	c.Server.WriteFile(t, k3s, "mirrors: {docker.io: {endpoint: [mirror.test]}}\n")
	mustMention(t, c.Server.Run(t, "skerry config check 2>&1"), "warning: .*"+list, "warning: .*"+k3s)
	c.Server.WriteFile(t, dropIn, "tls-san: late.test\n")
	awaitFindings(t, c.Server.Host, "file-ignored: .*"+list, "file-ignored: .*"+k3s, "restart-needed: .*tls-san")
	c.Server.Run(t, "mv "+list+" "+list+".disabled; rm -r /etc/rancher "+dropIn)
	mustFind(t, c.Server.Host, "skerry doctor", "")
}

// awaitFindings waits until what doctor prints matches every pattern, whatever else it finds.
func awaitFindings(t *testing.T, host *lab.Host, patterns ...string) {
	t.Helper()
	lab.Eventually(t, "doctor to find "+strings.Join(patterns, " and "), func() error {
		text := printedBy(t, host, "skerry", "doctor")
		for _, pattern := range patterns {
			if err := lab.Expect(regexp.MustCompile(pattern).MatchString(text), "it prints:\n%s", text); err != nil {
				return err
			}
		}
		return nil
	})
}

func (a *addonSite) testIgnoredFields(t *testing.T) {
	ns := a.Namespace(t)
	source := "chart: note, repo: " + a.repository("charts")
	a.apply(t, ns.Name, helmChartConfig("nite", "values: {a: b}")+helmChart("note", source+", jobImage: a")+
		strings.Replace(claim("data", "accessModes: [ReadWriteOnce], storageClassName: "+ns.Name), "name: data",
			"name: data, annotations: {volumeType: hostPath}", 1)+`---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: `+ns.Name+`},
		provisioner: rancher.io/local-path, volumeBindingMode: WaitForFirstConsumer, mountOptions: [noatime, noexec]}`)
	a.apply(t, "kube-system", "{apiVersion: v1, kind: ConfigMap, metadata: {name: local-path-config}}")
	writer := ns.Pod(t, "writer", nil, writingTo("data"))
	mustMention(t, succeed(writer.Exec("cat", "/proc/mounts"))(t), `/volumes/data \S+ \S*noatime`)
	a.await(t, "/api/v1/namespaces/"+ns.Name+"/events?fieldSelector=type=Warning",
		"spec.jobImage is ignored", "annotation volumeType is ignored", "mountOptions noexec is ignored", "NoHelmChart")
	awaitFindings(t, a.Server.Host, "helm-config-unused: .*/nite", "field-ignored: .*local-path-config")
	a.await(t, helmChartAt(ns.Name, "note"), isDeployed, `"status":"True","type":"FieldIgnored"`)

	a.apply(t, ns.Name, helmChart("note", source))
	a.Kubectl(t, "delete", "--namespace", ns.Name, "helmchartconfig", "nite")
	a.Kubectl(t, "delete", "--namespace", "kube-system", "configmap", "local-path-config")
	lab.Eventually(t, "the reports to end", func() error {
		said := printedBy(t, a.Server.Host, "skerry", "doctor") + a.read(t, helmChartAt(ns.Name, "note"))
		return lab.Expect(!regexp.MustCompile("/nite|local-path-config|FieldIgnored").MatchString(said), "%s", said)
	})
	a.await(t, helmChartAt(ns.Name, "note"), `"revision":1\b`)
}

// testLateKeys follows a restart of the agent with keys that the kubelet heeds only for a new Node.
func (s *registrySite) testLateKeys(t *testing.T) {
	const command = "kubectl taint --overwrite node agent late=yes:PreferNoSchedule"
	awaitFindings(t, s.agent.Host, command)
	s.Server.Run(t, "skerry "+command)
	s.WaitNode(t, "agent", "have its label, and have seen its taint", func(node *corev1.Node) error {
		return lab.Expect(node.Labels["late"] == "yes" && node.Annotations["skerry.io/seen-taints"] != "",
			"it has %v", node.ObjectMeta)
	})
	mustShow(t, s.agent.Host, "skerry doctor || true", "node-taint", false)
}
