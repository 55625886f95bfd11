package e2e

import (
	"testing"

	"skerry/tests/lab"
)

// carefulImage has the stop signal SIGUSR1.
const carefulImage = "lab.test/careful:1"

// The pod careful logs more than a pipe holds while it stops, and needs 17 s. Its hook needs the cluster's DNS.
const carefulPods = `
apiVersion: v1
kind: Pod
metadata: {name: careful}
spec:
  terminationGracePeriodSeconds: 60
  volumes: [{name: host, hostPath: {path: /var/lib/stops, type: DirectoryOrCreate}}]
  initContainers:
  - name: sidecar
    image: ` + carefulImage + `
    restartPolicy: Always
    command: [sh, -c, "trap 'echo sidecar >>/host/careful; exit' USR1; sleep 999 & wait"]
    volumeMounts: [{name: host, mountPath: /host}]
  containers:
  - name: database
    image: ` + carefulImage + `
    command: [sh, -c, "trap 'echo signal >>/host/careful; seq 99999; sleep 17; echo ended >>/host/careful; exit' USR1;
      sleep 999 & wait"]
    lifecycle:
      preStop:
        exec:
          command: [sh, -c, "sleep 1; nslookup -type=a kubernetes.default.svc.cluster.local && echo hook >>/host/careful"]
    volumeMounts: [{name: host, mountPath: /host}]
---
apiVersion: v1
kind: Pod
metadata: {name: drained}
spec:
  terminationGracePeriodSeconds: 5
  volumes: [{name: host, hostPath: {path: /var/lib/stops, type: DirectoryOrCreate}}]
  containers:
  - name: web
    image: ` + lab.Image + `
    command: [sh, -c, "httpd -f -vv -p 81 2>/host/drained"]
    ports: [{name: admin, containerPort: 81}]
    readinessProbe: {tcpSocket: {port: admin}, periodSeconds: 1}
    lifecycle: {preStop: {httpGet: {path: /drain, port: admin}}}
    volumeMounts: [{name: host, mountPath: /host}]
`

func startCarefulPods(t *testing.T, host *lab.Host) {
	t.Helper()
	host.WriteFile(t, "/var/lib/careful.yaml", carefulPods)
	lab.Eventually(t, "the pods to be accepted", func() error {
		_, err := host.Exec("kubectl", "apply", "-f", "/var/lib/careful.yaml")
		return err
	})
	host.Run(t, `kubectl wait --for condition=Ready --timeout 2m pod/careful pod/drained
		kubectl -n kube-system rollout status deployment coredns --timeout 2m`)
	lab.Eventually(t, "the cluster's DNS", func() error {
		_, err := host.Exec("kubectl", "exec", "careful", "--", "nslookup", "-type=a", "kubernetes.default.svc.cluster.local")
		return err
	})
}

func checkCarefulPods(t *testing.T, host *lab.Host) {
	t.Helper()
	mustMention(t, host.ReadFile(t, "/var/lib/stops/careful"), "^hook\nsignal\nended\nsidecar\n$")
	mustMention(t, host.ReadFile(t, "/var/lib/stops/drained"), "url:/drain")
	if left := host.Run(t, "rm -r /var/lib/stops; pgrep -a 'pause|containerd|httpd' || true"); left != "" {
		t.Errorf("still running: %s", left)
	}
}
