// Package sites measures a home behind a VPS: what its cache costs, and what its LAN notices of the line.
package sites

import (
	"flag"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/tests/bench/figure"
	"skerry/tests/lab"
)

const (
	pods          = 30
	roundTrip     = 30 * time.Millisecond
	rest, samples = time.Minute, 12
)

var outage = flag.Duration("outage", 10*time.Minute, "how long the line is down")

func BenchmarkSites(b *testing.B) {
	l := lab.New(b)
	internet, lan, otherLAN := l.LAN(b, "203.0.113.0/24"), l.LAN(b, "192.168.1.0/24"), l.LAN(b, "192.168.2.0/24")
	vps := l.Host(b, "vps", internet)
	line := l.Router(b, "router", lan, internet, lab.PortPreservingNAT)
	line.Delay(b, roundTrip)
	l.Router(b, "other-router", otherLAN, internet, lab.PortPreservingNAT)
	cluster := lab.StartServer(b, vps, lab.Options{Config: "flannel-backend: wireguard-native\nnode-site: cloud\ndisable: traefik"})
	home := cluster.Join(b, l.Host(b, "home", lan), lab.Options{Config: "node-site: home"})
	// The baseline says that it is at the server's site, and so keeps no cache.
	baseline := cluster.Join(b, l.Host(b, "baseline", otherLAN), lab.Options{Config: "node-site: cloud"})
	laptop := l.Host(b, "laptop", lan)
	cluster.WaitReady(b)

	ns := cluster.Namespace(b)
	startPods(b, cluster, ns, home, baseline)
	ns.Service(b, "web", corev1.ServiceTypeLoadBalancer, 80, func(service *corev1.Service) {
		service.Spec.TrafficDistribution = new(corev1.ServiceTrafficDistributionPreferSameZone)
	})
	home.AwaitCached(b, "home-0", fmt.Sprint("home-", pods-1))
	measureCache(b, home, baseline)

	ask := func() (failed, away float64) {
		switch answer, err := laptop.Ask("tcp", home.Addrs().At(80)); {
		case err != nil:
			return 1, 0
		case !strings.HasPrefix(answer.Server, "home-"):
			return 0, 1
		}
		return 0, 0
	}
	far := ns.WaitPod(b, "home-0").Addrs.At(lab.Port)
	start := time.Now()
	lab.Reach(b, vps, "tcp", far)
	figure.Report(b, "a request over the line", "ms", []float64{float64(time.Since(start).Milliseconds())})
	var asked, failed, away float64
	askFor := func(d time.Duration) {
		for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
			f, a := ask()
			asked, failed, away = asked+1, failed+f, away+a
		}
	}
	askFor(rest / 2)
	line.NICs[0].Unplug(b)
	askFor(*outage)
	line.NICs[0].Plug(b)
	askFor(2 * rest)
	figure.Report(b, "the LAN/asked", "requests", []float64{asked})
	figure.Report(b, "the LAN/failed", "requests", []float64{failed})
	figure.Report(b, "the LAN/sent over the line", "requests", []float64{away})
}

// startPods gives each a Secret and a token, as most pods have.
func startPods(b *testing.B, cluster *lab.Cluster, ns *lab.Namespace, nodes ...*lab.Node) {
	for i := range pods {
		for _, node := range nodes {
			name := fmt.Sprint(node.Name, "-", i)
			secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, StringData: map[string]string{"KEY": name}}
			if _, err := cluster.CoreV1().Secrets(ns.Name).Create(b.Context(), secret, metav1.CreateOptions{}); err != nil {
				b.Fatal(err)
			}
			ns.StartPod(b, name, node, func(pod *corev1.Pod) {
				source := &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: name}}
				pod.Labels["app"], pod.Spec.AutomountServiceAccountToken = "web", nil
				pod.Spec.Containers[0].EnvFrom = []corev1.EnvFromSource{{SecretRef: source}}
			})
		}
		for _, node := range nodes {
			ns.WaitPod(b, fmt.Sprint(node.Name, "-", i))
		}
	}
}

func measureCache(b *testing.B, home, baseline *lab.Node) {
	time.Sleep(rest)
	home.Run(b, "touch /run/rested; cp -a "+lab.DataDir+"/agent/offline /run/before")
	var with, without []float64
	for range samples {
		time.Sleep(2 * rest / samples)
		with, without = append(with, home.Memory("skerry agent").Anonymous), append(without, baseline.Memory("skerry agent").Anonymous)
	}
	figure.Compare(b, "supervisor", "MiB", with, without)
	written, err := strconv.Atoi(strings.TrimSpace(home.Run(b, "find "+lab.DataDir+"/agent/offline -type f -newer /run/rested | wc -l")))
	if err != nil {
		b.Fatal(err)
	}
	if written > 0 {
		b.Log(home.Run(b, "diff -r /run/before "+lab.DataDir+"/agent/offline || true"))
	}
	figure.Report(b, "idle cache", "files-written", []float64{float64(written)})
}
