// Package small gives nodes as little memory as the smallest machines have, and real work.
package small

import (
	"crypto/tls"
	"encoding/base64"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"skerry/pkg/pki"
	"skerry/tests/lab"
)

var span = flag.Duration("span", 30*time.Minute, "how long the machines serve; they rest in the last fifth")

// A machine at rest is thrashing if it rereads thrashingKiB more in a second than a server with ampleMiB. Some hosts drop
// idle pages whatever room there is.
const thrashingKiB, ampleMiB = 100, 760

const app = `
{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: %d, selector: {matchLabels: {app: web}},
 strategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}},
 template: {metadata: {labels: {app: web}}, spec: {nodeSelector: {kubernetes.io/hostname: %s}, containers: [{
  name: web, image: %q, imagePullPolicy: Never, readinessProbe: {httpGet: {port: 8080}}, lifecycle: {preStop: {sleep: {seconds: 5}}}}]}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: %s, selector: {app: web}, ports: [{port: 80, targetPort: 8080}]}}
---
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: web}, spec: {rules: [{http: {paths: [
 {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]}}]}}
`

// traefik stands in for upstream's chart. The program is the real one, and skerry adds the Gateway API's CRDs.
const traefik = `
{apiVersion: v1, kind: ServiceAccount, metadata: {name: traefik}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: traefik},
 roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin},
 subjects: [{kind: ServiceAccount, name: traefik, namespace: kube-system}]}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: traefik}, spec: {selector: {matchLabels: {app: traefik}},
 template: {metadata: {labels: {app: traefik}}, spec: {serviceAccountName: traefik, containers: [{
  name: traefik, image: "lab.test/traefik:1", imagePullPolicy: Never,
  args: ["--entrypoints.web.address=:8000", --providers.kubernetesingress, --providers.kubernetescrd, --global.checknewversion=false]}]}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: traefik}, spec: {type: LoadBalancer, selector: {app: traefik}, ports: [{port: 80, targetPort: 8000}]}}
{{- range list "IngressRoute" "IngressRouteTCP" "IngressRouteUDP" "Middleware" "MiddlewareTCP" "ServersTransport" "ServersTransportTCP" "TLSOption" "TLSStore" "TraefikService" }}
---
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: {{ lower . }}s.traefik.io},
 spec: {group: traefik.io, scope: Namespaced, names: {kind: {{ . }}, plural: {{ lower . }}s}, versions: [
  {name: v1alpha1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}
{{- end }}
`

// machine is a node with little memory, and a client that calls its application twice a second.
type machine struct {
	*lab.Node
	cluster       *lab.Cluster
	asked, failed atomic.Int64
}

func BenchmarkSmallMachines(b *testing.B) {
	l, t := lab.New(b), lab.WithTimeout(b, 5*time.Minute)
	var machines []*machine
	var ample *lab.Host
	for _, c := range []struct {
		name string
		mib  int
	}{{"ingress", 450}, {"server", 330}, {"agent", 200}} {
		lan := l.LAN(b, "192.168.1.0/24")
		host, client := l.Host(b, c.name, lan), l.Host(b, "client-of-"+c.name, lan)
		host.LimitMemory(b, c.mib)
		m, config, replicas, kind := &machine{}, "disable: traefik", 2, "LoadBalancer"
		if c.name == "ingress" {
			serveTraefik(b, client, host)
			config, kind = "", "ClusterIP"
		}
		if c.name == "agent" {
			ample = l.Host(b, "ample", lan)
			ample.LimitMemory(b, ampleMiB)
			m.cluster, replicas = lab.StartServer(t, ample, lab.Options{Config: config}), 5
			m.cluster.WaitReady(t)
			m.Node = m.cluster.Join(t, host, lab.Options{})
		} else {
			m.cluster = lab.StartServer(t, host, lab.Options{Config: config})
			m.Node = m.cluster.Server
		}
		m.cluster.WaitReady(t)
		m.apply(b, fmt.Sprintf(app, replicas, c.name, lab.Image, kind))
		m.awaitRollout(t)
		m.callFrom(b, t, client)
		machines = append(machines, m)
	}
	started := time.Now()
	for i, work := range []func(*machine, lab.T){(*machine).rollOut, (*machine).installChart, (*machine).snapshot, (*machine).restart} {
		time.Sleep(time.Until(started.Add(*span * time.Duration(i) / 8)))
		for _, m := range machines {
			work(m, t)
		}
	}
	time.Sleep(time.Until(started.Add(*span * 4 / 5)))
	var before []lab.Paging
	for _, m := range machines {
		before = append(before, m.Paging(b))
	}
	ampleBefore := ample.Paging(b)
	time.Sleep(*span / 5)
	anyway := rereadRate(ampleBefore, ample.Paging(b))
	for i, m := range machines {
		m.report(b, before[i], anyway)
	}
}

func rereadRate(before, after lab.Paging) (kibPerSecond float64) {
	return (after.RereadMiB - before.RereadMiB) * 1024 / (span.Seconds() / 5)
}

func serveTraefik(b *testing.B, from, to *lab.Host) {
	const site = "traefik.github.io"
	ca := must(pki.NewCA("charts", time.Now()))
	pair := must(ca.Issue(pki.Identity{Name: site, DNSNames: []string{site}}, time.Now()))
	manifest := must(os.ReadFile(filepath.Join(lab.Checkout(), "manifests/traefik.yaml")))
	chart := lab.Chart{Name: "traefik", Version: string(regexp.MustCompile(`version: (\S+)`).FindSubmatch(manifest)[1]), Files: map[string]string{"templates/all.yaml": traefik}}
	from.Handle(b, 443, &tls.Config{Certificates: []tls.Certificate{must(tls.X509KeyPair(pair.Cert, pair.Key))}}, lab.ChartRepository(b, "", "", chart))
	to.WriteFile(b, "/etc/ssl/certs/lab.pem", string(ca.Cert))
	to.Run(b, fmt.Sprintf("echo %s %s >>/etc/hosts", from.IP(), site))
	to.WriteFile(b, lab.DataDir+"/agent/images/traefik.tar", lab.ProgramImage(b, "lab.test/traefik:1", filepath.Join(lab.Checkout(), ".build/lab/traefik")))
}

func (m *machine) apply(t lab.T, objects string) {
	if _, err := m.cluster.Server.ExecInput(objects, "skerry", "kubectl", "apply", "-f", "-"); err != nil {
		t.Fatalf("%v", err)
	}
}

func (m *machine) await(t lab.T, command string) {
	lab.Eventually(t, command+" on "+m.Name, func() error {
		_, err := m.cluster.Server.Exec(strings.Fields("skerry kubectl " + command)...)
		if err != nil {
			time.Sleep(2 * time.Second) // kubectl takes the machine's memory too.
		}
		return err
	})
}

func (m *machine) awaitRollout(t lab.T) { m.await(t, "rollout status --timeout=30s deployment web") }

func (m *machine) rollOut(t lab.T) {
	m.cluster.Kubectl(t, "rollout", "restart", "deployment", "web")
	m.awaitRollout(t)
}

func (m *machine) installChart(t lab.T) {
	chart := lab.Chart{Name: "note", Version: "1.0.0", Files: map[string]string{"templates/a.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: note}}"}}
	m.apply(t, fmt.Sprintf("apiVersion: helm.cattle.io/v1\nkind: HelmChart\nmetadata: {name: note}\nspec: {chartContent: %s}",
		base64.StdEncoding.EncodeToString(chart.Archive(t))))
	m.await(t, "get configmap note")
}

func (m *machine) snapshot(t lab.T) { m.cluster.Server.Run(t, "skerry snapshot save") }

func (m *machine) restart(t lab.T) {
	m.Restart(t)
	m.cluster.WaitReady(t)
}

func (m *machine) callFrom(b *testing.B, t lab.T, host *lab.Host) {
	client := &http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{DialContext: host.DialContext, DisableKeepAlives: true}}
	call := func() error {
		answer, err := client.Get("http://" + m.Addrs().At(80) + "/bytes?n=1000")
		if err != nil {
			return err
		}
		defer func() { _ = answer.Body.Close() }()
		size, err := io.Copy(io.Discard, answer.Body)
		return lab.Expect(err == nil && size == 1000, "%s with %d bytes: %v", answer.Status, size, err)
	}
	lab.Eventually(t, "the application on "+m.Name, call)
	go func() {
		for ; b.Context().Err() == nil; time.Sleep(time.Second / 2) {
			if m.asked.Add(1); call() != nil {
				m.failed.Add(1)
			}
		}
	}()
}

func (m *machine) report(b *testing.B, before lab.Paging, anyway float64) {
	now := m.Paging(b)
	reread := rereadRate(before, now)
	restarts := m.cluster.Kubectl(b, "get", "pods", "-A", "-o", "jsonpath={..restartCount}")
	b.Run(m.Name, func(b *testing.B) {
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(float64(m.asked.Load()), "requests")
		b.ReportMetric(reread, "KiB/s-reread-at-rest")
		b.ReportMetric(anyway, "KiB/s-with-ample-memory")
		b.ReportMetric(m.Memory("").Anonymous, "MiB-anonymous")
		if failed := m.failed.Load(); failed > 0 || now.Kills > 0 || reread > anyway+thrashingKiB || strings.Trim(restarts, "0 ") != "" {
			b.Errorf("%d requests failed, %.0f processes were killed, containers restarted %s times, and %.0f KiB/s are reread at rest, with %.0f MiB anonymous",
				failed, now.Kills, restarts, reread, m.Memory("").Anonymous)
		}
	})
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
