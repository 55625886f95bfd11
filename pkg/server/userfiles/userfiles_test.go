package userfiles

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"skerry/pkg/atomicfile"
	"skerry/pkg/config"
	"skerry/pkg/health"
)

const (
	etc        = "etc/skerry/"
	data       = "var/lib/skerry/"
	manifest   = data + "server/manifests/"
	images     = data + "agent/images/"
	runtimeEtc = data + "agent/etc/containerd/"
	kubeletEtc = data + "agent/etc/kubelet.conf.d/"
	staticPods = data + "agent/pod-manifests/"
	k3sData    = "var/lib/rancher/k3s/"

	settings      = "disable: traefik\n"
	mirrors       = "mirrors: {a.test: {endpoint: [b.test]}}\n"
	pod           = "{apiVersion: v1, kind: Pod, metadata: {name: a}}\n"
	kubeletHeader = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
)

// tidy is a machine on which every file is read, is set aside, or is none of skerry's business.
var tidy = map[string]string{
	etc + "config.yaml":     settings,
	etc + "registries.yaml": mirrors,
	etc + "config.yaml.bak": "debug: true",
	etc + "config.yaml~":    "debug: true",
	etc + "skerry.yaml":     "apiVersion: v1\nkind: Config\nclusters: []",
	etc + "audit.yaml":      "kind: Policy\nrules: []",
	etc + "values.yaml":     "debug: true\nreplicas: 2\nimage: a",

	"etc/rancher/k3s/config.yaml": settings,
	"etc/rancher/k3s/k3s.yaml":    "kind: Config",

	runtimeEtc + "config.toml":          "version = 4\n",
	runtimeEtc + "config.toml.d/a.toml": `imports = ["../more.toml"]`,
	kubeletEtc + "a.conf":               kubeletHeader + "maxPods: 9",
	staticPods + "a":                    "---\n" + pod + "---\n",
}

// tidyNames are its further files, whose content does not matter.
var tidyNames = []string{
	etc + "token", etc + "node/password", etc + "config.yaml.d/a.yml", etc + "config.yaml.d/zz-installer.yaml.previous",
	etc + "config.yaml.d/zz-installer.yaml.uninstalled-20260101-120000",
	k3sData + "server/manifests/coredns.yaml", k3sData + "server/manifests/shop.yaml", data + "server/static/a.tgz",
	manifest + "shop.yaml", manifest + "shop.yaml.skip", manifest + "coredns.yaml.skip", manifest + "gone.yaml.skip",
	manifest + "README.md", manifest + ".git/HEAD", manifest + "sub/a.JSON", manifest + "b.yaml.disabled",
	images + "a.tar.zst", images + "sub/b.tar", images + "c.tar.part", images + "sha256sum-amd64.txt",
	runtimeEtc + "more.toml", runtimeEtc + "certs.d/a.test/hosts.toml", runtimeEtc + "certs.d/a.test/ca.crt",
}

type machine string

func newMachine(t *testing.T) machine {
	m := machine(t.TempDir())
	for path, content := range tidy {
		m.write(t, path, content)
	}
	for _, path := range tidyNames {
		m.write(t, path, "")
	}
	return m
}

func (m machine) path(name string) string { return filepath.Join(string(m), name) }

func (m machine) write(t *testing.T, name, content string) {
	t.Helper()
	if err := atomicfile.Write(m.path(name), []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

// load takes flags as key=value.
func (m machine) load(t *testing.T, flags ...string) config.Result {
	t.Helper()
	in := config.Input{File: m.path(etc + "config.yaml"), Hostname: "box", Flags: map[string][]string{
		"data-dir": {m.path(data)}, "private-registry": {m.path(etc + "registries.yaml")},
	}}
	for _, flag := range flags {
		key, value, _ := strings.Cut(flag, "=")
		in.Flags[key] = []string{value}
	}
	loaded, err := config.Load(in)
	if err != nil {
		t.Fatal(err)
	}
	return loaded
}

func mustReport(t *testing.T, what string, problems []health.Problem, patterns ...string) {
	t.Helper()
	ok := len(problems) == len(patterns)
	for i := 0; ok && i < len(patterns); i++ {
		ok = problems[i].Remedy != "" && regexp.MustCompile(patterns[i]).MatchString(problems[i].Error())
	}
	if !ok {
		t.Errorf("%s: want %q, got %q", what, patterns, problems)
	}
}

func TestEachFileThatIsNotReadIsNamed(t *testing.T) {
	m := newMachine(t)
	mustReport(t, "a tidy machine", unreadUnder(string(m), m.load(t)))
	for _, c := range [][3]string{
		{etc + "config.yml", "debug: true", "its configuration is in"},
		{etc + "config.yaml.txt", "\xff\xfed\x00e\x00b\x00u\x00g\x00:\x00 \x00o\x00n\x00", "its configuration is in"},
		{etc + "confg.yaml", "debug: true", "its configuration is in"},
		{etc + "skerry.conf", "tls-san: a", "its configuration is in"},
		{etc + "conf.d/a.yaml", "tls-san: a", "its configuration is in"},
		{etc + "config.yaml.d/a.conf", "", `named \*.yaml`},
		{etc + "config.yaml.d/sub/a.yaml", "", "no subdirectory"},
		{etc + "registry.yml", "configs: {}", "mirrors and logins from"},
		{etc + "registries.yaml.d/a.yaml", "configs: {}", "mirrors and logins from"},
		{etc + "manifests/a.yaml", "", "from .*server/manifests"},
		{"etc/rancher/k3s/config.yaml", "debug: true", "its configuration is in .*/etc/skerry/config.yaml"},
		{"etc/rancher/k3s/config.yaml", "debug: [", "its configuration is in"},
		{"etc/rancher/k3s/config.yaml.d/a.yaml", "tls-san+: a", "its configuration is in"},
		{"etc/rancher/k3s/registries.yaml", "mirrors: {}", "/etc/skerry/registries.yaml"},
		{k3sData + "server/manifests/mine.yaml", "", "on every server"},
		{k3sData + "agent/images/mine.tar", "", "from .*skerry/agent/images"},
		{k3sData + "agent/etc/containerd/config.toml.tmpl", "", "config.toml.d/NAME.toml"},
		{data + "manifests/a.yaml", "", "from .*server/manifests"},
		{data + "server/manifest/a.yaml", "", "from .*server/manifests"},
		{manifest + "a.yaml.txt", "", `named \*.yaml`},
		{manifest + "sub/a.ymal", "", `named \*.yaml`},
		{manifest + "traefik.skip", "", "to traefik.yaml.skip"},
		{manifest + "a.yaml.skip", "", "to a.JSON.skip"},
		{images + "list.csv", "", "a list is named"},
		{images + "sub/a.tar.xz", "", "repack"},
		{runtimeEtc + "config-v3.toml.tmpl", "", `config.toml.d/\*.toml`},
		{runtimeEtc + "conf.d", "", `config.toml.d/\*.toml`},
		{runtimeEtc + "config.toml.d/a.conf", "", `config.toml.d/\*.toml`},
		{runtimeEtc + "config.toml.d/sub/b.toml", "", `config.toml.d/\*.toml`},
		{runtimeEtc + "certs.d/a.test/host.toml", "", "REGISTRY/hosts.toml"},
		{runtimeEtc + "certs.d/hosts.toml", "", "REGISTRY/hosts.toml"},
		{runtimeEtc + "config.toml", "version = 3\n# checksum 00\n", "changed by hand"},
		{kubeletEtc + "b.yaml", "", `named \*.conf`},
		{kubeletEtc + "a.conf", kubeletHeader + "maxPod: 9", `unknown field "maxPod"`},
		{staticPods + "b.yaml", "{apiVersion: apps/v1, kind: Deployment, metadata: {name: a}}", "of kind Pod"},
		{staticPods + "b.yaml", strings.Replace(pod, "}}", "}, spec: {serviceAccountName: a}}", 1), "no static pod that names"},
		{staticPods + "b.yaml", "kind: Pod\nmetadata:\n  name: a\n labels: {}\n", `see line \d`},
		{staticPods + "b.yaml", strings.Replace(pod, "}}", "}, spec: {containers: a}}", 1), "see field .*containers"},
		{staticPods + "b.yaml", pod + "---\n" + pod, "only the first"},
		{staticPods + "b.yaml", strings.Replace(pod, "}}", "}, spec: {hostNetwrk: true}}", 1), `"hostNetwrk"`},
	} {
		m.write(t, c[0], c[1])
		problems := unreadUnder(string(m), m.load(t))
		if mustReport(t, c[0], problems, c[2]); !strings.Contains(fmt.Sprint(problems), filepath.Base(c[0])) {
			t.Errorf("%s is not named in %q", c[0], problems)
		}
		if before, had := tidy[c[0]]; had {
			m.write(t, c[0], before)
			continue
		}
		// The remedy that every message offers.
		if err := os.Rename(m.path(c[0]), m.path(c[0]+".disabled")); err != nil {
			t.Fatal(err)
		}
		mustReport(t, c[0]+".disabled", unreadUnder(string(m), m.load(t)))
	}
}

func TestWhatIsReadDependsOnTheConfiguration(t *testing.T) {
	m := newMachine(t)
	for flags, patterns := range map[string][]string{
		"disable=sub,shop,runtimes":            nil,
		"disable=shop.yaml":                    {"without its extension"},
		"disable=network-policy":               {"write disable-network-policy: true"},
		"disable-agent=true":                   {"pod-manifests/a, .*a.conf, .*a.toml: with disable-agent"},
		"container-runtime-endpoint=/a.sock":   {"a.toml: with container-runtime-endpoint"},
		"role=agent server=s strict-config=no": {"shop.yaml, .*: this is an agent"},
	} {
		mustReport(t, flags, unreadUnder(string(m), m.load(t, strings.Fields(flags)...)), patterns...)
	}
	m.write(t, "etc/rancher/k3s/registries.yaml", "configs: {}")
	loaded := m.load(t, "private-registry="+m.path("etc/rancher/k3s/registries.yaml"))
	mustReport(t, "k3s's registries", unreadUnder(string(m), loaded), "does not read .*/etc/skerry/registries.yaml")
}

func TestALinkToADirectoryIsNamedWhereItIsNotFollowed(t *testing.T) {
	m := newMachine(t)
	m.write(t, etc+"manifests/a.yaml", "")
	for _, link := range []string{manifest + "top", manifest + "sub/deep", images + "linked"} {
		if err := os.Symlink(m.path(etc+"manifests"), m.path(link)); err != nil {
			t.Fatal(err)
		}
	}
	mustReport(t, "links", unreadUnder(string(m), m.load(t)), `read \S+/sub/deep:`, `read \S+/linked:`)
}

func TestARunningNodeNoticesNewAndChangedFiles(t *testing.T) {
	m, tracker := newMachine(t), health.NewTracker(slog.New(slog.DiscardHandler))
	w := Watch(t.Context(), m.load(t), tracker)
	// The machine that runs the test may have files of its own in /etc.
	before := lookedAt(w, tracker, nil)
	m.write(t, images+"list.csv", "")
	m.write(t, etc+"config.yaml", "disable: coredns")
	m.write(t, runtimeEtc+"config.toml.d/b.toml", "")
	m.write(t, kubeletEtc+"a.conf", kubeletHeader)
	mustReport(t, "changes", lookedAt(w, tracker, before),
		"list.csv", "change to disable is", "change to .*b.toml, .*a.conf is")
}

// lookedAt returns the problems that are new. Unlike Check, it waits on a slow machine too.
func lookedAt(w *Watcher, tracker *health.Tracker, known []health.Problem) []health.Problem {
	for asked := time.Now(); w.looked.Get().Before(asked) && time.Since(asked) < 20*time.Second; {
		w.Check()
	}
	return slices.DeleteFunc(tracker.Active(), func(p health.Problem) bool { return slices.Contains(known, p) })
}

func TestAFileOverWhichAStartWouldFailIsRefused(t *testing.T) {
	m := newMachine(t)
	mustReport(t, "a tidy machine", Refused(m.load(t)))
	m.write(t, runtimeEtc+"config.toml.tmpl", "")
	mustReport(t, "k3s's template", Refused(m.load(t)), "will not start: .*config.toml.tmpl")
	mustReport(t, "no containerd", Refused(m.load(t, "disable-agent=true")))
}
