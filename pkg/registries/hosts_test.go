package registries

import (
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"

	"skerry/pkg/atomicfile"
	"skerry/pkg/config"
)

func mirrorAt(hosts ...string) (m config.Mirror) {
	for _, host := range hosts {
		m.Endpoints = append(m.Endpoints, config.Endpoint{Scheme: "https", Host: host, Path: "/v2"})
	}
	return m
}

func mustApply(t *testing.T, opts Options) *Applied {
	t.Helper()
	applied, err := Apply(opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(applied.Close)
	return applied
}

// filesIn returns the content of each file, by its path under root.
func filesIn(t *testing.T, root string) map[string]string {
	t.Helper()
	names, _ := fs.Glob(os.DirFS(root), "*/*") // The pattern is valid.
	files := map[string]string{}
	for _, name := range names {
		content, err := os.ReadFile(filepath.Join(root, name))
		if err != nil {
			t.Fatal(err)
		}
		files[name] = strings.TrimPrefix(string(content), marker)
	}
	return files
}

func TestHostsFilesListMirrorsInOrderAndThenTheRegistry(t *testing.T) {
	login, fallback := config.RegistryAuth{Username: "me", Password: "a"}, config.RegistryAuth{IdentityToken: "b"}
	opts := Options{Dir: t.TempDir(), Registries: config.Registries{
		Mirrors: map[string]config.Mirror{"docker.io": mirrorAt("z.io", "a.io"), "*": mirrorAt("a.io"), "direct.io": {}},
		Configs: map[string]config.RegistryConfig{
			"z.io":                 {Auth: login, TLS: config.RegistryTLS{CertFile: "/c", KeyFile: "/k"}},
			"registry-1.docker.io": {TLS: config.RegistryTLS{SkipVerify: true}},
			"login.io":             {Auth: login},
			"*":                    {Auth: fallback},
		},
	}}
	const pull, client = "override_path = true\ncapabilities = [\"pull\",\"resolve\"]\n", "client = [[\"/c\",\"/k\"]]\n"
	const a, z = "\n[host.\"https://a.io/v2\"]\n" + pull, "\n[host.\"https://z.io/v2\"]\n" + pull + client
	applied := mustApply(t, opts)
	if got, want := filesIn(t, opts.Dir), map[string]string{
		"_default/hosts.toml": a, "direct.io/hosts.toml": "", "z.io/hosts.toml": client + a,
		"docker.io/hosts.toml": "skip_verify = true\n" + z + a, "registry-1.docker.io/hosts.toml": "skip_verify = true\n" + a,
	}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %q\nwant %q", got, want)
	}
	if want := (map[string]config.RegistryAuth{"z.io": login, "login.io": login, "a.io": fallback}); !reflect.DeepEqual(applied.Logins, want) {
		t.Errorf("the logins are %v", applied.Logins)
	}

	opts.MirrorsOnly = true
	mustApply(t, opts)
	const onlyA = "server = \"https://a.io/v2\"\n" + pull
	if got, want := filesIn(t, opts.Dir), map[string]string{
		"_default/hosts.toml": onlyA, "direct.io/hosts.toml": "", "docker.io/hosts.toml": onlyA + z,
	}; !reflect.DeepEqual(got, want) {
		t.Errorf("with mirrors only, got %q\nwant %q", got, want)
	}
}

func TestAPathStaysText(t *testing.T) {
	const path = "/a \"b\"\\ '''<é>\u2028]\nskip_verify = true"
	var got map[string]any
	if err := toml.Unmarshal(render([]host{{tls: config.RegistryTLS{CAFile: path}}}), &got); err != nil || len(got) != 1 || got["ca"] != path {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestHandMadeDirectoriesAreKeptAndOursRemoved(t *testing.T) {
	dir := t.TempDir()
	own := map[string]string{"other.io/hosts.toml": "# mine", "a.io/ca.crt": "mine", "b.io_5000_/hosts.toml": "# mine"}
	for name, content := range own {
		if err := atomicfile.Write(filepath.Join(dir, name), []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	m := mirrorAt("m.io")
	applied := mustApply(t, Options{Dir: dir, Registries: config.Registries{Mirrors: map[string]config.Mirror{"a.io": m, "b.io:5000": m, "c.io": m}}})
	if w := applied.Warnings; len(w) != 2 || !strings.Contains(w[0].Cause, "a.io") || !strings.Contains(w[1].Cause, "b.io_5000_") {
		t.Errorf("the warnings are %v", w)
	}
	if info, err := os.Stat(filepath.Join(dir, "c.io", hostsFile)); err != nil || info.Mode() != 0o600 {
		t.Errorf("our file is %v, %v", info, err)
	}
	mustApply(t, Options{Dir: dir})
	if _, err := os.Stat(filepath.Join(dir, "c.io")); err == nil || !reflect.DeepEqual(filesIn(t, dir), own) {
		t.Errorf("left are %q, and c.io: %v", filesIn(t, dir), err)
	}
}

func TestProxyVariables(t *testing.T) {
	for environ, want := range map[string]string{
		"HOME=/ CONTAINERD_X=1":               "X=1",
		"https_proxy=p":                       "HTTPS_PROXY=p NO_PROXY=.svc https_proxy=p no_proxy=.svc",
		"HTTP_PROXY=p no_proxy=lan":           "HTTP_PROXY=p NO_PROXY=lan,.svc http_proxy=p no_proxy=lan,.svc",
		"HTTP_PROXY=p CONTAINERD_HTTP_PROXY=": "HTTP_PROXY= http_proxy=",
		"CONTAINERD_https_proxy=own HTTPS_PROXY=p NO_PROXY=a CONTAINERD_NO_PROXY=b": "HTTPS_PROXY=own NO_PROXY=b,.svc https_proxy=own no_proxy=b,.svc",
	} {
		last := map[string]string{}
		for _, variable := range Env(strings.Fields(environ), []string{".svc"}) {
			name, _, _ := strings.Cut(variable, "=")
			last[name] = variable
		}
		var got []string
		for _, variable := range last {
			got = append(got, variable)
		}
		if slices.Sort(got); strings.Join(got, " ") != want {
			t.Errorf("%s: got %q, want %s", environ, got, want)
		}
	}
}
