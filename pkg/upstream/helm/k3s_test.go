package helm

import (
	"reflect"
	"testing"

	chartv2 "helm.sh/helm/v4/pkg/chart/v2"
	"sigs.k8s.io/yaml"
)

func TestValuesThatTraefiksChartHasMovedStillCount(t *testing.T) {
	parse := func(text string) (values table) {
		if err := yaml.Unmarshal([]byte(text), &values); err != nil {
			t.Fatal(err)
		}
		return values
	}
	chartOf := func(defaults string) *chartv2.Chart {
		return &chartv2.Chart{Metadata: &chartv2.Metadata{Name: "traefik"}, Values: parse(defaults)}
	}
	const old = `
service: {type: NodePort, loadBalancerSourceRanges: [10.0.0.0/8], spec: {ipFamilyPolicy: SingleStack}, loadBalancerIP: 10.0.0.1}
ports: {web: {redirectTo: {port: websecure}}, websecure: {middlewares: [a], http: {sanitizePath: true}}, metrics: null}`
	values, today := parse(old), chartOf(`{service: {spec: {type: LoadBalancer}}, ports: {websecure: {http: {tls: {}}}}}`)
	if followMoves(chartOf(`{service: {type: LoadBalancer}}`), values); !reflect.DeepEqual(values, parse(old)) {
		t.Errorf("an older chart gets %v", values)
	}
	if followMoves(today, values); !reflect.DeepEqual(values, parse(`
service: {spec: {type: NodePort, loadBalancerSourceRanges: [10.0.0.0/8], ipFamilyPolicy: SingleStack}, loadBalancerIP: 10.0.0.1}
ports: {web: {http: {redirections: {entryPoint: {to: websecure, scheme: https}}}}, websecure: {http: {middlewares: [a], sanitizePath: true}}, metrics: null}`)) {
		t.Errorf("today's gets %v", values)
	}
	if got := outsideSchema(today, values); got != "service.loadBalancerIP, which may belong under service.spec" {
		t.Errorf("unknown: %s", got)
	}
}
