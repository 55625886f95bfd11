package e2e

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"skerry/tests/lab"
)

func TestWhatK3sUsersRelyOn(t *testing.T) {
	s := shared(t)
	ns := s.Namespace(t)
	web := ns.Pod(t, "web", s.Agent)
	t.Run("the node proxy needs no DNS", func(t *testing.T) {
		for _, node := range s.Nodes {
			mustMention(t, s.Kubectl(t, "get", "--raw", "/api/v1/nodes/"+node.Name+"/proxy/healthz"), "^ok")
		}
		s.Agent.Serve(t, ":7411")
		mustShow(t, s.Server.Host, "skerry kubectl get --raw /api/v1/nodes/agent:7411/proxy/ || true", "agent", true)
		// The server's own name must not lead to its loopback.
		mustFail(t, s.Server.Host, "skerry kubectl get --raw /api/v1/nodes/server:10248/proxy/healthz", "connection refused")
	})
	t.Run("cAdvisor names containers, and counts their traffic", func(t *testing.T) {
		of := `\S*namespace="` + ns.Name + `",pod="web"`
		lab.Eventually(t, "the figures of web", func() error {
			text := s.Kubectl(t, "get", "--raw", "/api/v1/nodes/agent/proxy/metrics/cadvisor")
			for _, pattern := range []string{
				`container_memory_working_set_bytes\{container="[^"]+"\S*image="` + regexp.QuoteMeta(lab.Image) + of,
				`container_network_receive_bytes_total\S*interface="eth0"` + of,
			} {
				if !regexp.MustCompile(pattern).MatchString(text) {
					return fmt.Errorf("no line matches %s", pattern)
				}
			}
			return nil
		})
	})
	t.Run("NodePorts answer on loopback", func(t *testing.T) {
		port := ns.Service(t, "web", corev1.ServiceTypeNodePort, 80, func(service *corev1.Service) {
			service.Spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyRequireDualStack)
		}).Spec.Ports[0].NodePort
		for _, node := range []*lab.Node{s.Server, s.Agent} {
			lab.Reach(t, node, "tcp", fmt.Sprint("127.0.0.1:", port))
		}
		lab.Reach(t, s.Agent, "tcp", fmt.Sprint("[::1]:", port))
	})
	t.Run("pods resolve the nodes' names", func(t *testing.T) {
		mustResolve(t, web, "server", s.Server.Addrs()[:2])
		mustResolve(t, web, "outside.test", s.Outside.Addrs())
	})
	t.Run("the run directory can be passed through, and shows others nothing but DNS", func(t *testing.T) {
		for _, node := range []*lab.Node{s.Server, s.Agent} {
			mustMention(t, node.Run(t, "stat -c %a /run/skerry"), "^711")
			open := node.Run(t, `cd /run/skerry; find . -xdev -mindepth 1 \( -type d ! -perm -o+x -o -name containerd -o -name dns `+
				`-o -name tools \) -prune -o \( -type f -perm -o+r -o -type s -perm -o+w \) -print`)
			if open != "" {
				t.Errorf("on %s, anyone can use\n%s", node.Name, open)
			}
		}
	})
}

const k3sConfig = `
embedded-registry: true
servicelb-namespace: lb
service-node-port-range: 0-32767
prefer-bundled-bin: true
default-runtime: crun
nonroot-devices: true
kube-apiserver-arg: [authorization-config=/etc/authz.yaml, authentication-config=/etc/authn.yaml]
`

func TestAK3sUsersConfigurationStarts(t *testing.T) {
	onlyInTheLongRun(t)
	t.Parallel()
	l := lab.New(t)
	host := l.Host(t, "server", l.LAN(t, homeIPv4))
	host.WriteFile(t, "/etc/authz.yaml", `apiVersion: apiserver.config.k8s.io/v1
kind: AuthorizationConfiguration
authorizers: [{type: Node, name: node}, {type: RBAC, name: rbac}]`)
	host.WriteFile(t, "/etc/authn.yaml", `apiVersion: apiserver.config.k8s.io/v1
kind: AuthenticationConfiguration
anonymous: {enabled: true, conditions: [{path: /livez}]}`)
	host.Run(t, "rm -f /usr/bin/crun")
	server := lab.NewNode(t, host, lab.Options{Config: offline + k3sConfig}, "server")
	server.Up(t)
	if status := server.Skerry.Wait(t); status != 1 || !strings.Contains(server.Skerry.Output(), "default-runtime is crun") {
		t.Fatalf("without crun it exits with %d:\n%s", status, server.Skerry.Output())
	}
	// crun runs a copy of itself, which would not find the libraries beside the original.
	crun := succeed(filepath.EvalSymlinks(filepath.Join(lab.Checkout(), ".build/lab/crun")))(t)
	host.WriteFile(t, "/usr/bin/crun", fmt.Sprintf("#!/bin/sh\nLD_LIBRARY_PATH=%q exec %q \"$@\"\n", filepath.Dir(crun)+"/../lib", crun))
	host.Run(t, "chmod +x /usr/bin/crun")
	c := lab.StartServer(t, host, lab.Options{Config: offline + k3sConfig})
	c.WaitReady(t)
	mustMention(t, c.Server.Skerry.Output(), "embedded-registry has no effect")
	ns := c.Namespace(t)
	ns.Pod(t, "plain", c.Server)
	ns.Pod(t, "named", c.Server, func(pod *corev1.Pod) { pod.Spec.RuntimeClassName = new("crun") })
	mustMention(t, host.Run(t, "cat /run/skerry/containerd/io.containerd.runtime.v2.task/k8s.io/*/runtime"), `^(/usr/bin/crun){4,}$`)
	anonymous := "skerry kubectl --kubeconfig=/dev/null --insecure-skip-tls-verify --server=https://127.0.0.1:6443 --username=x --password=x get --raw "
	mustMention(t, host.Run(t, anonymous+"/livez"), "^ok")
	mustFail(t, host, anonymous+"/version", "logged in|Unauthorized")
}
