package e2e

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/pki"
	"skerry/pkg/socket"
	"skerry/tests/lab"
)

const (
	registriesFile   = "/etc/skerry/registries.yaml"
	containerdEtc    = lab.DataDir + "/agent/etc/containerd"
	registryPassword = `hunter2 "\'<é>]`
)

// Names under lan.test are the registry host's. Only its proxy knows those under far.test.
const labRegistries = `
mirrors:
  mirrored.test:
    endpoint: ["http://plain.lan.test:1", "http://plain.lan.test:5000"]
  prefixed.test:
    endpoint: ["http://plain.lan.test:5000/v2/project"]
  secure.lan.test:
    endpoint: ["http://plain.lan.test:5000"]
  docker.io:
    endpoint: ["https://tokens.lan.test:5443"]
    rewrite: {"^library/(.*)": "hub/$1"}
  renamed.test:
    endpoint: ["https://relayed.far.test"]
    rewrite: {"^old$": "renamed"}
  untrusted.test:
    endpoint: ["https://untrusted.lan.test"]
    rewrite: {"^old$": "renamed"}
configs:
  secure.lan.test: &login
    auth:
      username: me
      password: 'hunter2 "\''<é>]'
    tls: {ca_file: 'the "ca".pem', cert_file: client.pem, key_file: client.key}
  tokens.lan.test:5443: *login
  direct.far.test: *login
  relayed.far.test: *login
  registry.tools.svc: *login
  anonymous.lan.test:
    tls: {insecure_skip_verify: true, cert_file: client.pem, key_file: client.key}
`

// The lab may forbid lowering an OOM score, which skerry finds out by itself for its own containerd.
const hostContainerd = `version = 3
[plugins."io.containerd.cri.v1.images".pinned_images]
sandbox = "skerry.local/pause:builtin"
[plugins."io.containerd.cri.v1.runtime"]
restrict_oom_score_adj = true
`

// registrySite is a server on the host's own containerd, and an agent that pulls from a registry host.
type registrySite struct {
	*lab.Cluster
	agent *lab.Node
	// proxied holds the hosts that the proxy was asked for.
	proxied sync.Map
}

func TestRegistriesAndRuntimes(t *testing.T) {
	onlyInTheLongRun(t)
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN(t, "192.168.1.0/24")
	s := &registrySite{}
	s.Cluster = lab.StartServer(t, l.Host(t, "server", lan), lab.Options{
		Config: "container-runtime-endpoint: unix:///run/containerd/containerd.sock\nimage-service-endpoint: /run/images.sock",
	})
	s.Server.Skerry.WaitFor(t, "waiting for a container runtime at /run/containerd/containerd.sock")
	s.Server.WriteFile(t, "/etc/containerd/config.toml", hostContainerd)
	s.Server.Run(t, "ln -s containerd/containerd.sock /run/images.sock")
	s.Server.Start(t, "env", "PATH="+lab.DataDir+"/data/current:/usr/local/bin:/usr/bin:/usr/sbin", "skerry", "internal", "plain-containerd")

	registry, host := l.Host(t, "registry", lan), l.Host(t, "agent", lan)
	s.serveRegistries(t, registry, host)
	host.WriteFile(t, registriesFile, labRegistries)
	host.WriteFile(t, containerdEtc+"/config.toml.d/ports.toml", "[plugins.\"io.containerd.cri.v1.runtime\"]\nmax_container_log_line_size = 12345\n")
	host.WriteFile(t, containerdEtc+"/config.toml.d/metrics.toml", "[plugins.\"io.containerd.server.v1.metrics\"]\naddress = \"127.0.0.1:1338\"\n")
	host.WriteFile(t, containerdEtc+"/config.toml.d/slips.toml",
		"oom_scor = 1\n[plugins.\"io.containerd.cri.v1.runtime\"]\nenable_cdy = true\n")
	host.WriteFile(t, containerdEtc+"/certs.d/handmade.test/hosts.toml", `server = "http://plain.lan.test:5000"`)
	s.WaitReady(t)
	s.agent = s.Join(t, host, lab.Options{Env: []string{
		"HTTPS_PROXY=http://" + registry.Addrs().At(1), "CONTAINERD_https_proxy=http://" + registry.Addrs().At(3128), "NO_PROXY=.lan.test",
	}})
	s.WaitReady(t)

	t.Run("pulls", s.testPulls)
	t.Run("pods on both runtimes", s.testPods)
	t.Run("a drop-in adds to the configuration", func(t *testing.T) {
		mustMention(t, s.agent.Run(t, "skerry crictl info"), `"maxContainerLogLineSize": 12345`, lab.DataDir+"/agent/etc/cni/net.d")
		mustMention(t, s.agent.Run(t, "curl -sS http://127.0.0.1:1338/v1/metrics"), "\ngrpc_server_handled_total")
	})
	t.Run("containerd's unknown keys are findings", func(t *testing.T) {
		text := printedBy(t, s.agent.Host, "skerry", "doctor")
		mustMention(t, text, "slips.toml: .*unknown key oom_scor", `v1.runtime".enable_cdy`)
		if strings.Count(text, "containerd-drop-in")+strings.Count(text, "file-ignored") != 2 {
			t.Errorf("doctor prints:\n%s", text)
		}
	})
	t.Run("the password is root's alone", func(t *testing.T) {
		found := s.agent.Run(t, "grep -rl hunter2 "+lab.DataDir+"/agent/etc "+lab.DataDir+"/logs /var/log | xargs stat -c '%a %n'")
		if found != "600 "+containerdEtc+"/config.toml\n" {
			t.Errorf("it is in:\n%s", found)
		}
	})
	t.Run("a new file replaces the old", s.testChange)
	t.Run("killall leaves the host's runtime running and empty", func(t *testing.T) {
		s.Server.Skerry.Stop(t)
		left := s.Server.Run(t, `skerry killall >/dev/null; find /etc/cni /opt/cni ! -type d
			CONTAINER_RUNTIME_ENDPOINT=unix:///run/containerd/containerd.sock skerry crictl pods --quiet`)
		if left != "" {
			t.Errorf("left are:\n%s", left)
		}
	})
}

// serveRegistries starts the registries and the proxy, and gives node their names and certificates.
func (s *registrySite) serveRegistries(t *testing.T, host, node *lab.Host) {
	names := []string{"plain.lan.test", "secure.lan.test", "tokens.lan.test", "untrusted.lan.test", "anonymous.lan.test", "registry.tools.svc"}
	node.Run(t, fmt.Sprintf("echo %s %s >>/etc/hosts", host.IP(), strings.Join(names, " ")))
	ca, caErr := pki.NewCA("registries", time.Now())
	serving, servingErr := ca.Issue(pki.Identity{Name: "registry", DNSNames: append(names, "*.far.test")}, time.Now())
	client, clientErr := ca.Issue(pki.Identity{Name: "node"}, time.Now())
	pair, err := tls.X509KeyPair(serving.Cert, serving.Key)
	if err := errors.Join(caErr, servingErr, clientErr, err); err != nil {
		t.Fatal(err)
	}
	for name, content := range map[string][]byte{`the "ca".pem`: ca.Cert, "client.pem": client.Cert, "client.key": client.Key} {
		node.WriteFile(t, "/etc/skerry/"+name, string(content))
	}
	mutual := &tls.Config{Certificates: []tls.Certificate{pair}, ClientCAs: pki.Pool(ca.Cert), ClientAuth: tls.RequireAndVerifyClientCert}
	host.Handle(t, 5000, nil, &lab.Registry{Repositories: []string{"plain", "project/deep", "handmade", "starred"}})
	host.Handle(t, 443, mutual, &lab.Registry{Repositories: []string{"private", "far", "renamed", "internal"}, User: "me", Password: registryPassword})
	host.Handle(t, 5443, mutual, &lab.Registry{Repositories: []string{"hub/probe", "direct"}, User: "me", Password: registryPassword, Tokens: true})
	host.Handle(t, 3128, nil, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		s.proxied.Store(req.URL.Hostname(), true)
		if far, err := host.DialContext(req.Context(), "tcp", host.Addrs().At(443)); err == nil {
			near, _, err := http.NewResponseController(w).Hijack()
			if err != nil {
				t.Error(err)
				return
			}
			_, _ = fmt.Fprint(near, "HTTP/1.1 200 OK\r\n\r\n")
			socket.Splice(t.Context(), near, far)
		}
	}))
}

// mustPull pulls each image, which must fail with the given message unless that is empty.
func (s *registrySite) mustPull(t *testing.T, images map[string]string) {
	t.Helper()
	for image, failure := range images {
		_, err := s.agent.Exec("skerry", "crictl", "pull", image)
		if (err == nil) != (failure == "") {
			t.Errorf("pulling %s: got %v, want %q", image, err, failure)
		} else if err != nil {
			mustMention(t, err.Error(), failure)
		}
	}
}

func (s *registrySite) testPulls(t *testing.T) {
	s.mustPull(t, map[string]string{
		"mirrored.test/plain":         "", // from the second mirror
		"prefixed.test/deep":          "",
		"handmade.test/handmade":      "",
		"secure.lan.test/private":     "", // from the registry itself, after its mirror
		"tokens.lan.test:5443/direct": "",
		"direct.far.test/far":         "",
		"renamed.test/old":            "",
		"registry.tools.svc/internal": "",
		"anonymous.lan.test/private":  "no basic auth credentials",
		"untrusted.lan.test/private":  "unknown authority",
		"untrusted.test/old":          "untrusted.lan.test: .*unknown authority",
	})
	for host, want := range map[string]bool{
		"direct.far.test": true, "relayed.far.test": true, "registry.tools.svc": false, "secure.lan.test": false, s.Server.IP().String(): false,
	} {
		if _, got := s.proxied.Load(host); got != want {
			t.Errorf("the proxy was asked for %s: %v, want %v", host, got, want)
		}
	}
}

func (s *registrySite) testPods(t *testing.T) {
	ns := s.Namespace(t)
	ns.StartPod(t, "external", s.Server)
	pulled := ns.Pod(t, "pulled", s.agent, func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Image, pod.Spec.Containers[0].ImagePullPolicy = "probe:1", corev1.PullAlways
	})
	lab.Reach(t, ns.WaitPod(t, "external"), "tcp", pulled.Addrs.At(lab.Port))
	lab.Eventually(t, "CoreDNS in the host's containerd", func() error {
		out, err := s.Server.Exec("skerry", "crictl", "ps")
		return errors.Join(err, lab.Expect(strings.Contains(out, "coredns"), "it runs:\n%s", out))
	})
	mustMention(t, s.Server.Run(t, "skerry ctr images list --quiet"), "skerry.local/coredns:builtin")
	mustMention(t, s.Server.ReadFile(t, lab.DataDir+"/agent/etc/kubelet.conf"), `"imageServiceEndpoint": "unix:///run/images.sock"`)
	s.Server.Run(t, "test ! -e /run/skerry/containerd")
}

func (s *registrySite) testChange(t *testing.T) {
	s.agent.WriteFile(t, registriesFile, `
mirrors:
  "*": {endpoint: ["http://plain.lan.test:5000"]}
configs:
  "*":
    tls: {insecure_skip_verify: true, cert_file: client.pem, key_file: client.key}
`)
	s.agent.Options.Config = `disable-default-registry-endpoint: true
node-taint: late=yes:PreferNoSchedule
kubelet-arg: [node-labels=late=yes, eviction-hard+=memory.available<1Mi]`
	s.agent.Restart(t)
	s.testLateKeys(t)
	s.mustPull(t, map[string]string{"any.test/starred": "", "secure.lan.test/private": "not found"})
	if left := s.agent.Run(t, "ls "+containerdEtc+"/certs.d"); left != "_default\nhandmade.test\n" {
		t.Errorf("certs.d holds:\n%s", left)
	}
}

func TestBadRegistriesAndDropInsAreRefusedUntouched(t *testing.T) {
	l := lab.New(t)
	host := l.Host(t, "server", l.LAN(t, "192.168.1.0/24"))
	host.WriteFile(t, registriesFile, "configs:\n  a.test:\n    password: hunter2\n")
	mustRefuse(t, host, "registries.yaml:3: misplaced key password", "under auth", "skerry", "server")
	mustRefuse(t, host, "registries.yaml:3: misplaced key password", "under auth", "skerry", "config", "check")
	mustMention(t, host.Run(t, "chmod 600 "+registriesFile+"; "+asNobody+"skerry config check 2>&1"), "warning: .*registries.yaml.*run as root")

	host.WriteFile(t, registriesFile, "")
	host.WriteFile(t, containerdEtc+"/config.toml.d/a.toml", "[debug]\nlevel = debug\n")
	mustRefuse(t, host, "a.toml:2: invalid TOML", "in quotes", "skerry", "server")
}
