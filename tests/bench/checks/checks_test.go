// Package checks measures what judging outcomes adds to an idle server, against a build that judges none.
package checks

import (
	"encoding/base64"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skerry/tests/bench/figure"
	"skerry/tests/lab"
)

const (
	budgetMiB, budgetCPU = 2, 0.2
	// Two like servers differ by about 1 MiB.
	pairs = 9
	// The runtime collects at least every two minutes, so the window holds a whole cycle.
	warmUp, window, interval = time.Minute, 2 * time.Minute, 4 * time.Second
)

// chart has a workload of each kind that is watched.
var chart = lab.Chart{Name: "idle", Version: "1.0.0", Files: map[string]string{"templates/all.yaml": `
{{- range list "Deployment" "StatefulSet" }}
---
{apiVersion: apps/v1, kind: {{ . }}, metadata: {name: idle}, spec: {replicas: 0, selector: {matchLabels: {app: idle}},
  template: {metadata: {labels: {app: idle}}, spec: {containers: [{name: idle, image: idle}]}}}}
{{- end }}
---
{apiVersion: v1, kind: Service, metadata: {name: idle}, spec: {ports: [{port: 80}]}}`}}

var processes = []struct{ name, pattern string }{
	{"all", ""}, {"supervisor", "^skerry server"}, {"control plane", "^skerry internal control-plane"},
	{"kubelet", "^skerry/kubelet"}, {"containerd", "^skerry internal containerd"},
}

// start gives the server what a default one has: a HelmChart, and a LoadBalancer with a pod.
func start(b *testing.B, l *lab.Lab, name, binary string) *lab.Host {
	host := l.Host(b, name, l.LAN(b, "192.168.1.0/24"))
	host.UseBinary(b, binary)
	host.WriteFile(b, lab.DataDir+"/server/manifests/idle.yaml", fmt.Sprintf(
		"{apiVersion: helm.cattle.io/v1, kind: HelmChart, metadata: {name: idle, namespace: kube-system}, spec: {chartContent: %s}}",
		base64.StdEncoding.EncodeToString(chart.Archive(b))))
	c := lab.StartServer(b, host, lab.Options{Config: "disable: traefik"})
	c.WaitReady(b)
	ns := c.Namespace(b)
	ns.Service(b, "web", corev1.ServiceTypeLoadBalancer, 80)
	ns.Pod(b, "web", c.Server)
	lab.Eventually(b, "the chart", func() error {
		_, err := host.Exec("skerry", "kubectl", "--namespace=kube-system", "get", "service/idle")
		return err
	})
	return host
}

func BenchmarkChecks(b *testing.B) {
	l := lab.New(b)
	binaries := [2]string{lab.Binary(), filepath.Join(lab.Checkout(), ".build/unchecked/skerry")}
	var hosts []*lab.Host
	for i := range 2 * pairs {
		hosts = append(hosts, start(b, l, fmt.Sprint("server-", i), binaries[i%2]))
	}
	time.Sleep(warmUp)
	before, started := make([]time.Duration, len(hosts)), time.Now()
	for i, host := range hosts {
		before[i] = host.CPUTime(b)
	}
	memory := make([][2][pairs]float64, len(processes))
	for range window / interval {
		time.Sleep(interval)
		for i, host := range hosts {
			for n, process := range processes {
				memory[n][i%2][i/2] += host.Memory(process.pattern).Anonymous / float64(window/interval)
			}
		}
	}
	var cpu [2][pairs]float64
	for i, host := range hosts {
		cpu[i%2][i/2] = 100 * float64(host.CPUTime(b)-before[i]) / float64(time.Since(started))
	}
	for n, process := range processes {
		figure.Compare(b, process.name, "MiB", memory[n][0][:], memory[n][1][:])
	}
	figure.Compare(b, "CPU", "%core", cpu[0][:], cpu[1][:])
	added := func(sides [2][pairs]float64) float64 { return figure.Median(sides[0][:]) - figure.Median(sides[1][:]) }
	if added(memory[0]) > budgetMiB || added(cpu) > budgetCPU {
		b.Errorf("the checks add %.1f MiB and %.2f %% of a core, and may add %d and %.1f", added(memory[0]), added(cpu), budgetMiB, budgetCPU)
	}
}
