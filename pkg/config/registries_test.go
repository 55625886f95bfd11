package config

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"unicode/utf16"
)

const sampleRegistries = `# from k3s
mirrors:
  docker.io:
    endpoint:
      - "https://mirror.example.com:5000"
      - mirror.example.com:5000/v2/
      - http://[fd00::1]/v2/hub
      - localhost:5000
    rewrite:
      "^rancher/(.*)": "mirrorproject/rancher-images/$1"
      ^a.+: b
  "*":
    endpoint: LocalHost
  quay.io:
configs:
  "mirror.example.com:5000":
    auth: &login
      username: 007
      password: " 0x1F: #'\\ "
    tls:
      insecure_skip_verify: Yes
  docker.io:
    auth:
      <<: *login
      password: 1e3
  ghcr.io:
    auth: {auth: dXNlcjphOmIK}
  "*":
    auth: {identity_token: no}
`

func loadRegistries(t *testing.T, content, moreConfig string) (Result, error) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "registries.yaml")
	write(t, file, content)
	write(t, filepath.Join(filepath.Dir(file), "empty.pem"), "")
	return setup{yaml: "private-registry: " + file + "\n" + moreConfig}.load(t)
}

func TestRegistriesMeanWhatWasTypedInAnyEncoding(t *testing.T) {
	want := Registries{
		Mirrors: map[string]Mirror{
			"docker.io": {
				Endpoints: []Endpoint{{"https", "mirror.example.com:5000", "/v2"}, {"http", "[fd00::1]", "/v2/hub"}, {"http", "localhost:5000", "/v2"}},
				Rewrites:  []Rewrite{{"^rancher/(.*)", "mirrorproject/rancher-images/$1"}, {"^a.+", "b"}},
			},
			"*":       {Endpoints: []Endpoint{{"https", "localhost", "/v2"}}},
			"quay.io": {},
		},
		Configs: map[string]RegistryConfig{
			"mirror.example.com:5000": {RegistryAuth{Username: "007", Password: ` 0x1F: #'\ `}, RegistryTLS{SkipVerify: true}},
			"registry-1.docker.io":    {Auth: RegistryAuth{Username: "007", Password: "1e3"}},
			"ghcr.io":                 {Auth: RegistryAuth{Username: "user", Password: "a:b"}},
			"*":                       {Auth: RegistryAuth{IdentityToken: "no"}},
		},
	}
	var wide bytes.Buffer
	_ = binary.Write(&wide, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+sampleRegistries))) // A buffer takes all.
	for name, content := range map[string]string{
		"plain": sampleRegistries, "BOM": "\ufeff" + sampleRegistries, "UTF-16": wide.String(),
		"CRLF and spaces": "---\r\n" + strings.ReplaceAll(sampleRegistries, "\n", " \r\n"),
	} {
		result, err := loadRegistries(t, content, "")
		if got := result.Config.Runtime.Registries; err != nil || len(result.Warnings) > 0 || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v, %v", name, got, result.Warnings, err)
		}
	}
	for _, empty := range []string{"", "# none\n", "mirrors:\nconfigs: {}\n"} {
		if result, err := loadRegistries(t, empty, ""); err != nil || !reflect.DeepEqual(result.Config.Runtime.Registries, Registries{}) {
			t.Errorf("%q: got %+v, %v", empty, result.Config.Runtime, err)
		}
	}
}

func TestBadRegistriesAreRefusedByLineWithoutTheirText(t *testing.T) {
	const mirror, auth, tls = "mirrors:\n  a.io:\n    ", "configs:\n  a.io:\n    auth:\n      ", "configs:\n  a.io:\n    tls:\n      "
	const rewrite = mirror + "endpoint: b.io\n    rewrite:\n      "
	var many strings.Builder
	for i := range maxRegistries + 1 {
		fmt.Fprintf(&many, "  r%d.io:\n", i)
	}
	for content, pattern := range map[string]string{
		"mirror:\n  a.io:":                                      `:1: unknown key; did you mean mirrors`,
		"mirrors:\n  - a.io":                                    `:1: .*no dash`,
		"mirrors:\n  *:\n    endpoint: b.io":                    `:2: .*star in quotes`,
		"mirrors:\n  endpoint: b.io":                            `:2: endpoint stands where`,
		"mirrors:\n  a.io:\n  a.io:":                            `:3: .*repeated from line 2`,
		"mirrors:\n  https://a.io:":                             `:2: .*without https://`,
		"mirrors:\n  ../../x:":                                  `:2: .*host:port`,
		"mirrors:\n  _default:":                                 `:2: .*host:port`,
		"mirrors:\n  '*.a.io':":                                 `:2: .*in full`,
		"mirrors:\n  a.io:70000:":                               `:2: .*65535`,
		"mirrors:\n" + many.String():                            `:1: mirrors has 257 .*256`,
		"configs:\n  me:hunter2@a.io:":                          `:2: .*host:port`,
		"configs:\n  docker.io:\n  registry-1.docker.io:":       `:3: .*one host`,
		"configs:\n  a.io:\n    password: hunter2":              `:3: misplaced key password; put it under auth`,
		mirror + "endpoints: b.io":                              `:3: .*did you mean endpoint`,
		mirror + "endpoint: https://me:hunter2@b.io":            `:3: .*under configs`,
		mirror + "endpoint: ftp://b.io":                         `:3: .*https://`,
		mirror + "endpoint: b.io, c.io":                         `:3: .*one URL`,
		mirror + "endpoint: b.io?hunter2":                       `:3: .*one URL`,
		mirror + "endpoint: [{url: b.io}]":                      `:3: .*list of URLs`,
		mirror + "endpoint: [" + strings.Repeat("b,", 17) + "]": `:3: .*at most 16`,
		rewrite + `"(a": b`:                                     `:5: .*regular expression`,
		rewrite + `"(a)": $2`:                                   `:5: .*groups`,
		rewrite + `"(a)": $1b`:                                  `:5: .*\$\{1\}`,
		rewrite + `"(a)": b/\1`:                                 `:5: .*\$1 for a group`,
		auth + "password: hunter2":                              `:3: .*both`,
		auth + "username: me\n      password: #hunter2":         `:3: .*in quotes`,
		auth + "password: *hunter2":                             `:4: invalid YAML`,
		auth + "password: !hunter2":                             `:4: password is not plain`,
		auth + "password: [hunter2]":                            `:4: password is not plain`,
		auth + "password: \"hunter2\\nx\"":                      `:4: .*one line`,
		auth + "{username: me, password: a,hunter2}":            `:4: unknown key`,
		auth + "auth: me:hunter2":                               `:4: .*base64`,
		tls + "ca_file: /hunter2":                               `:4: ca_file: no such file`,
		tls + "ca_file: empty.pem":                              `:4: ca_file holds no certificate`,
		tls + "cert_file: empty.pem":                            `:3: .*only one of`,
		tls + "{cert_file: empty.pem, key_file: empty.pem}":     `:4: .*no pair`,
		tls + "insecure_skip_verify: hunter2":                   `:4: .*true or false`,
		"#" + strings.Repeat("x", maxFileSize):                  `: .*1 MiB`,
		"a: &a [*a]":                                            `:1: .*aliases`,
	} {
		_, err := loadRegistries(t, content, "")
		problems, _ := errors.AsType[Errors](err)
		match(t, content, problems, []string{`registries\.yaml` + pattern})
		if strings.Contains(problems.Error(), "hunter2") {
			t.Errorf("%q: the message holds the password: %v", content, err)
		}
	}
	setup{yaml: "private-registry: /no/such.yaml"}.refused(t, `^config.yaml:1: .*does not exist`)
}

func TestRegistrySettingsWithoutEffectAreWarnedOf(t *testing.T) {
	for _, c := range []struct{ registries, config, pattern string }{
		{"mirrors: {a.io: {rewrite: {a: b}}}", "", `without an endpoint`},
		{"auths: {}", "strict-config: false", `:1: unknown key, which is ignored`},
		{"mirrors: {a.io: }", "container-runtime-endpoint: /run/crio.sock", `registries.yaml: this file has no effect`},
		{"", "container-runtime-endpoint: /run/crio.sock\npause-image: pause", `:3: pause-image has no effect`},
	} {
		result, err := loadRegistries(t, c.registries, c.config)
		if err != nil {
			t.Error(err)
		}
		match(t, c.registries, result.Warnings, []string{c.pattern})
	}
}

func TestRuntimeEndpointsAreSockets(t *testing.T) {
	setup{yaml: "container-runtime-endpoint: unix:///run/a.sock\nimage-service-endpoint: /run/b.sock\nkubelet-arg: container-runtime-endpoint=unix:///run/a.sock"}.
		gives(t, "container-runtime-endpoint=/run/a.sock", "image-service-endpoint=/run/b.sock")
	setup{yaml: "container-runtime-endpoint: tcp://a:1\nimage-service-endpoint: unix://run/b.sock"}.refused(t, `:1: .*unix:///`, `:2: .*unix:///`)
	setup{yaml: "kubelet-arg: container-runtime-endpoint=unix:///run/a.sock"}.refused(t, `set container-runtime-endpoint`)
}

func FuzzRegistries(f *testing.F) {
	f.Add([]byte(sampleRegistries))
	f.Add([]byte("<<: 1\nmirrors: {<<: [a], ? [b] : {endpoint: {<<: 2}}}"))
	f.Fuzz(func(t *testing.T, content []byte) {
		if bytes.Contains(content, []byte("_file")) {
			return // It would open any path.
		}
		l := &loader{config: Config{Strict: true}}
		for name := range (registriesReader{l, "registries.yaml"}).read(content).Mirrors {
			if !filepath.IsLocal(name) || strings.ContainsRune(name, os.PathSeparator) {
				t.Errorf("%q is accepted as a registry", name)
			}
		}
		if len(l.errors) > 0 {
			checkOutcome(t, Result{}, Errors(located(l.errors)))
		}
	})
}
