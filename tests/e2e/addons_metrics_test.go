package e2e

import (
	"bytes"
	"fmt"
	"testing"

	"skerry/tests/lab"
)

// The pod asks for less memory than any process needs, so it is over its target at no cost to the lab.
const hungryDeployment = `
{apiVersion: apps/v1, kind: Deployment, metadata: {name: hungry}, spec: {selector: {matchLabels: {app: hungry}}, template: {
  metadata: {labels: {app: hungry}},
  spec: {containers: [{name: probe, image: %q, imagePullPolicy: Never, resources: {requests: {memory: 10Ki}}}]}}}}
---
{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: hungry}, spec: {
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: hungry}, maxReplicas: 2,
  metrics: [{type: Resource, resource: {name: memory, target: {type: Utilization, averageUtilization: 50}}}]}}
`

const usageColumns = ` +\d+m .*\d+Mi`

func (a *addonSite) testMetrics(t *testing.T) {
	ns := a.Namespace(t).Name
	a.apply(t, ns, "---"+fmt.Sprintf(hungryDeployment, lab.Image))
	a.await(t, "/apis/apps/v1/namespaces/"+ns+"/deployments/hungry/scale", `"spec":{"replicas":2}`)
	a.await(t, "/apis/metrics.k8s.io/v1beta1/nodes", `"name":"server"`, `"name":"agent"`)
	mustMention(t, a.Kubectl(t, "top", "nodes"), "server"+usageColumns, "agent"+usageColumns)
	mustMention(t, a.Kubectl(t, "top", "pods", "--all-namespaces"), `hungry-\S+`+usageColumns)
}

func (n natted) metricsAreScraped(t *testing.T) {
	for _, node := range []string{"home", "shed"} {
		mustMention(t, n.Server.Run(t, n.kubectl("get --raw /api/v1/nodes/"+node+"/proxy/stats/summary")), `"nodeName": ?"`+node+`"`)
	}
	for _, kind := range []string{"nodes", "pods"} {
		lab.Eventually(t, "the metrics of both "+kind, func() error {
			path := "/apis/metrics.k8s.io/v1beta1/" + kind
			body, err := n.Discovery().RESTClient().Get().AbsPath(path).DoRaw(t.Context())
			return lab.Expect(bytes.Contains(body, []byte(`"name":"home"`)) && bytes.Contains(body, []byte(`"name":"shed"`)), "%v: %s", err, body)
		})
		mustMention(t, n.Server.Run(t, n.kubectl("top "+kind)), "home"+usageColumns, "shed"+usageColumns)
	}
}
