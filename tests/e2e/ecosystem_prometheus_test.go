package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"skerry/tests/lab"
)

const usualJobs = `
global: {scrape_interval: 5s, evaluation_interval: 5s}
rule_files: [/config/alerts]
scrape_configs:
- job_name: apiserver
  <<: &cluster
    scheme: https
    tls_config: {ca_file: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt}
    authorization: {credentials_file: /var/run/secrets/kubernetes.io/serviceaccount/token}
  kubernetes_sd_configs: [{role: endpoints, namespaces: {names: [default]}}]
  relabel_configs: [{source_labels: [__meta_kubernetes_service_name], regex: kubernetes, action: keep}]
- job_name: kubelet
  <<: *cluster
  kubernetes_sd_configs: [{role: node}]
- job_name: cadvisor
  <<: *cluster
  kubernetes_sd_configs: [{role: node}]
  relabel_configs:
    - {target_label: __address__, replacement: "kubernetes.default.svc:443"}
    - {source_labels: [__meta_kubernetes_node_name], target_label: __metrics_path__, replacement: /api/v1/nodes/$1/proxy/metrics/cadvisor}
- job_name: coredns
  kubernetes_sd_configs: [{role: endpoints, namespaces: {names: [kube-system]}}]
  relabel_configs: [{source_labels: [__meta_kubernetes_service_name, __meta_kubernetes_endpoint_port_name], regex: kube-dns;metrics, action: keep}]
`

const prometheusObjects = `
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: prometheus}, rules: [
  {apiGroups: [""], resources: [nodes, nodes/metrics, nodes/proxy, services, endpoints, pods], verbs: [get, list, watch]}]}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: prometheus}, data: {config: %q, alerts: %q}}
---
{apiVersion: v1, kind: Pod, metadata: {name: prometheus, labels: {app: prometheus}}, spec: {nodeName: agent,
  volumes: [{name: config, configMap: {name: prometheus}}],
  containers: [{name: prometheus, image: "lab.test/prometheus:1", imagePullPolicy: Never, volumeMounts: [{name: config, mountPath: /config}],
    args: [--config.file=/config/config, "--web.listen-address=:8080"]}]}}`

func (a *addonSite) testPrometheus(t *testing.T) {
	read := func(name string) []byte { return succeed(os.ReadFile(lab.Checkout() + "/docs/" + name))(t) }
	job := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindSubmatch(read("metrics.md"))[1]
	ns := a.Namespace(t)
	a.importProgram(t, "lab.test/prometheus:1", "prometheus")
	for name, role := range map[string]string{"scrape": "prometheus", "monitor": "system:monitoring"} {
		a.Kubectl(t, "create", "clusterrolebinding", name, "--clusterrole", role, "--serviceaccount", ns.Name+":default")
	}
	a.apply(t, ns.Name, fmt.Sprintf(prometheusObjects, usualJobs+string(job), read("monitoring/alerts.yaml")))
	ns.Service(t, "prometheus", corev1.ServiceTypeLoadBalancer, 9090)
	mustAnswer := func(query string) {
		t.Helper()
		lab.Eventually(t, "an answer to "+query, func() error {
			out, err := a.LANClient.Exec("curl", "-sS", "--noproxy", "*", "-m", "5", "--data-urlencode", "query="+query, "http://"+a.Server.Addrs().At(9090)+"/api/v1/query")
			return lab.Expect(strings.Contains(out, `"value":[`), "%s %v", out, err)
		})
	}
	for job, targets := range map[string]int{"apiserver": 1, "kubelet": 2, "cadvisor": 2, "coredns": 1, "skerry": 2} {
		mustAnswer(fmt.Sprintf(`sum(up{job=%q}) == %d`, job, targets))
	}
	for _, series := range []string{
		`container_cpu_usage_seconds_total{container="prometheus",image="lab.test/prometheus:1"}`, `container_network_receive_bytes_total{pod="prometheus"}`,
		`container_fs_usage_bytes`, `coredns_dns_requests_total`, `apiserver_request_total`, `kubelet_running_pods`,
	} {
		mustAnswer(series + " > 0")
	}

	t.Log("With a Service that has no pod, one alert is on its way, and each rule and panel finds its series")
	ns.Service(t, "empty", corev1.ServiceTypeLoadBalancer, 9091)
	mustAnswer(`ALERTS{alertname="SkerryServiceWithoutBackend",service="` + ns.Name + `/empty"} unless on() ALERTS{alertname!~".*Problem|.*Backend"}`)
	a.Agent.WriteFile(t, lab.DataDir+"/agent/images/broken.tar", "no archive")
	defer a.Agent.Run(t, "rm "+lab.DataDir+"/agent/images/broken.tar")
	mustAnswer(`ALERTS{alertname="SkerryProblem",instance="agent",code="image-import"}`)
	var alerts struct {
		Groups []struct{ Rules []struct{ Expr string } }
	}
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	if yaml.Unmarshal(read("monitoring/alerts.yaml"), &alerts) != nil || json.Unmarshal(read("monitoring/dashboard.json"), &dashboard) != nil ||
		len(alerts.Groups) == 0 || len(dashboard.Panels) == 0 {
		t.Fatal("the rules or the dashboard cannot be read")
	}
	for _, rule := range alerts.Groups[0].Rules {
		mustAnswer(regexp.MustCompile(` (==|<|>) `).ReplaceAllString(rule.Expr, " $1 bool "))
	}
	for _, panel := range dashboard.Panels {
		mustAnswer(strings.NewReplacer("$node", ".*", "$__rate_interval", "1m").Replace(panel.Targets[0].Expr))
	}
}
