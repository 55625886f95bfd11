// Package addons measures what NetworkPolicy, manifests, Helm, volumes and metrics add to an idle server.
package addons

import (
	"fmt"
	"testing"
	"time"

	"skerry/tests/lab"
)

const (
	budgetMiB = 25
	pairs     = 3
	// The runtime collects at least every two minutes, so the window holds a whole cycle.
	warmUp, window, interval = 30 * time.Second, 2 * time.Minute, 2 * time.Second

	with    = "disable: traefik"
	without = "disable: [traefik, local-storage, metrics-server]\ndisable-network-policy: true\ndisable-helm-controller: true"
)

// BenchmarkIdleMemory runs servers with and without the add-ons side by side.
func BenchmarkIdleMemory(b *testing.B) {
	l := lab.New(b)
	var servers []*lab.Cluster
	for i := range 2 * pairs {
		host := l.Host(b, fmt.Sprint("server-", i), l.LAN(b, "192.168.1.0/24"))
		servers = append(servers, lab.StartServer(b, host, lab.Options{Config: []string{with, without}[i%2]}))
		servers[i].WaitReady(b)
	}
	for i := 0; i < len(servers); i += 2 {
		servers[i].Kubectl(b, "get", "helmcharts,storageclass")
		lab.Eventually(b, "metrics", func() error {
			_, err := servers[i].Discovery().RESTClient().Get().AbsPath("/apis/metrics.k8s.io/v1beta1/nodes", servers[i].Server.Name).DoRaw(b.Context())
			return err
		})
	}
	time.Sleep(warmUp)
	const samples = int(window / interval)
	means := make([]float64, len(servers))
	for range samples {
		for i, server := range servers {
			means[i] += server.Server.Memory("").Anonymous / float64(samples)
		}
		time.Sleep(interval)
	}
	var on, off float64
	for i := 0; i < len(means); i += 2 {
		b.Logf("with %.1f MiB, without %.1f MiB", means[i], means[i+1])
		on, off = on+means[i]/pairs, off+means[i+1]/pairs
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(on-off, "MiB-added")
	b.ReportMetric(on/off, "ratio")
	if on-off > budgetMiB {
		b.Errorf("the add-ons take %.1f MiB, and may take %d", on-off, budgetMiB)
	}
}
