package config

import (
	"encoding/base64"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"skerry/pkg/health"
)

const (
	maxRegistries = 256
	maxEndpoints  = 16
	maxRewrites   = 256
	maxPattern    = 1024
)

// registryKeyPlaces says where each key of registries.yaml belongs.
var registryKeyPlaces = map[string]string{
	"mirrors": "at the top", "configs": "at the top",
	"endpoint": "under mirrors and a registry's name", "rewrite": "under mirrors and a registry's name",
	"auth": "under configs and a host's name", "tls": "under configs and a host's name",
	"username": "under auth", "password": "under auth", "identity_token": "under auth",
	"ca_file": "under tls", "cert_file": "under tls", "key_file": "under tls", "insecure_skip_verify": "under tls",
}

// registriesReader reads registries.yaml. Its messages give a line and never the text there,
// because one slip in quoting or indentation puts a password in any other place.
type registriesReader struct {
	*loader
	file string
}

// checkRuntime reads registries.yaml, and points out what another runtime leaves without effect.
func (l *loader) checkRuntime() {
	runtime := &l.config.Runtime
	if l.refused["private-registry"] {
		return
	}
	r := registriesReader{l, runtime.RegistriesFile}
	content, err := readLimited(r.file)
	switch at := (origin{source: r.file}); {
	case errors.Is(err, fs.ErrNotExist) && r.file == defaultRegistries:
	case errors.Is(err, fs.ErrNotExist):
		l.fail(l.where("private-registry"), health.New(codeFile, "private-registry names %s, which does not exist", quote(r.file)).
			Fix("create it, correct the path, or remove the key"))
	case err != nil:
		r.failUnlessRootsOwn(at, err, unreadable(err))
	case len(content) > maxFileSize:
		l.fail(at, tooLarge)
	default:
		runtime.Registries = r.read(content)
		l.sources.files = append(l.sources.files, r.file)
	}
	if runtime.Socket == "" {
		return
	}
	ignored := func(at origin, what string) {
		l.warn(at, health.New(codeConflict, "%s has no effect with container-runtime-endpoint", what).Fix("set it in that runtime's own configuration"))
	}
	if len(runtime.Registries.Mirrors)+len(runtime.Registries.Configs) > 0 {
		ignored(origin{source: r.file}, "this file")
	}
	if runtime.PauseImage != "" {
		ignored(l.where("pause-image"), "pause-image")
	}
}

// failUnlessRootsOwn lets any user check the rest of a configuration whose secrets are kept from them.
func (r registriesReader) failUnlessRootsOwn(at origin, err error, p health.Problem) {
	if errors.Is(err, fs.ErrPermission) && os.Geteuid() != 0 {
		r.warn(at, p.Fix("run as root to check this too"))
		return
	}
	r.fail(at, p)
}

func (r registriesReader) read(content []byte) Registries {
	top := r.known(r.distinct(parseFile(r.file, content, &r.report)), "mirrors", "configs")
	var registries Registries
	if mirrors := r.byRegistry(top["mirrors"]); len(mirrors) > 0 {
		registries.Mirrors = map[string]Mirror{}
		for _, e := range mirrors {
			registries.Mirrors[e.name] = r.mirror(e)
		}
	}
	if configs := r.byRegistry(top["configs"]); len(configs) > 0 {
		registries.Configs = map[string]RegistryConfig{}
		for _, e := range configs {
			if _, twice := registries.Configs[RegistryHost(e.name)]; twice {
				r.fail(e.at, health.New(codeRepeated, "%s and %s are one host", DockerHub, DockerHubHost).Fix("keep one of them"))
			}
			fields := r.known(r.children(e), "auth", "tls")
			registries.Configs[RegistryHost(e.name)] = RegistryConfig{r.auth(fields["auth"]), r.tls(fields["tls"])}
		}
	}
	return registries
}

// children returns the keys under e, which may be absent or empty.
func (r registriesReader) children(e entry) []entry {
	switch {
	case e.value == nil || isNull(e.value):
		return nil
	case notMapping(e.value):
		r.fail(e.at, health.New(codeSyntax, "this key needs further keys under it, not a value or a list").
			Fix("write each as key: value on an indented line of its own, with no dash"))
		return nil
	}
	return r.distinct(mappingEntries(r.file, e.value))
}

func (r registriesReader) distinct(entries []entry) []entry {
	var kept []entry
	lines := map[string]int{}
	for _, e := range entries {
		if e.appends { // Here a final + is part of a regular expression.
			e.name += "+"
		}
		if line, seen := lines[e.name]; seen {
			r.fail(e.at, health.New(codeRepeated, "this key is repeated from line %d", line).Fix("merge the two"))
			continue
		}
		kept, lines[e.name] = append(kept, e), e.at.line
	}
	return kept
}

func (r registriesReader) known(entries []entry, names ...string) map[string]entry {
	fields := map[string]entry{}
	for _, e := range entries {
		if slices.Contains(names, e.name) {
			fields[e.name] = e
			continue
		}
		problem := health.New(codeUnknown, "unknown key").Fix("check the indentation; the keys here are %s", strings.Join(names, ", "))
		if place, misplaced := registryKeyPlaces[e.name]; misplaced {
			problem = health.New(codeUnknown, "misplaced key %s", e.name).Fix("put it %s", place)
		} else if near, ok := nearest(e.name, names); ok {
			problem = problem.Fix("did you mean %s?", near)
		}
		r.failIfStrict(e.at, problem)
	}
	return fields
}

func (r registriesReader) byRegistry(parent entry) []entry {
	return slices.DeleteFunc(r.atMost(maxRegistries, parent), func(e entry) bool {
		if place, misplaced := registryKeyPlaces[e.name]; misplaced {
			r.fail(e.at, health.New(codeSyntax, "%s stands where a registry's name should", e.name).Fix("put it %s", place))
			return true
		}
		err := checkRegistryName(e.name)
		if err == nil || e.name == AnyRegistry {
			return false
		}
		r.fail(e.at, health.New(codeValue, "this is not a registry's name").Fix("%v", err))
		return true
	})
}

func (r registriesReader) atMost(limit int, parent entry) []entry {
	entries := r.children(parent)
	if len(entries) > limit {
		r.fail(parent.at, health.New(codeValue, "%s has %d entries", parent.name, len(entries)).Fix("give it at most %d", limit))
		return nil
	}
	return entries
}

// text returns the single value of e as it was typed, and false if that was refused.
func (r registriesReader) text(e entry, what string) (string, bool) {
	if e.malformed != nil || (e.value != nil && e.value.Kind != yaml.ScalarNode) {
		r.fail(e.at, health.New(codeValue, "%s is not plain text", what).Fix("write one value, in quotes if it begins with a symbol or holds \": \""))
		return "", false
	}
	if len(e.items) == 0 {
		return "", true
	}
	text := strings.TrimSuffix(e.items[0].text, "\n") // as a block scalar ends
	if err := checkCharacters(text); err != nil {
		r.fail(e.at, health.New(codeValue, "%s cannot be read", what).Fix("%v", err))
		return "", false
	}
	return text, true
}

func (r registriesReader) mirror(e entry) Mirror {
	var m Mirror
	fields := r.known(r.children(e), "endpoint", "rewrite")
	list := fields["endpoint"]
	if list.malformed != nil {
		r.fail(list.malformed.at, health.New(codeValue, "endpoint is not a list of URLs").Fix(`write each on a line of its own, as - "https://mirror.example.com"`))
	}
	if len(list.items) > maxEndpoints {
		r.fail(list.at, health.New(codeValue, "endpoint has %d items", len(list.items)).Fix("give it at most %d", maxEndpoints))
		return m
	}
	for _, it := range list.items {
		if endpoint, err := parseEndpoint(it.text); err != nil {
			r.fail(it.at, health.New(codeValue, "this is not an endpoint").Fix("%v", err))
		} else if !slices.Contains(m.Endpoints, endpoint) {
			m.Endpoints = append(m.Endpoints, endpoint)
		}
	}
	for _, rule := range r.atMost(maxRewrites, fields["rewrite"]) {
		replacement, _ := r.text(rule, "the replacement")
		rewrite := Rewrite{Pattern: rule.name, Replacement: replacement}
		if err := rewrite.check(); err != nil {
			r.fail(rule.at, health.New(codeValue, "this rewrite cannot be applied").Fix("%v", err))
		}
		m.Rewrites = append(m.Rewrites, rewrite)
	}
	if len(m.Rewrites) > 0 && len(list.items) == 0 {
		r.warn(fields["rewrite"].at, health.New(codeValue, "rewrite has no effect without an endpoint").Fix("list one; it may be the registry itself"))
	}
	return m
}

// texts returns the values of those fields that have one, and false if any was refused.
func (r registriesReader) texts(fields map[string]entry) (map[string]string, bool) {
	values, all := map[string]string{}, true
	for name, e := range fields {
		text, ok := r.text(e, name)
		values[name], all = text, all && ok
	}
	return values, all
}

// auth picks among several credentials as containerd does.
func (r registriesReader) auth(e entry) RegistryAuth {
	fields := r.known(r.children(e), "username", "password", "auth", "identity_token")
	values, ok := r.texts(fields)
	switch user, password := values["username"], values["password"]; {
	case !ok:
	case user != "" && password != "":
		return RegistryAuth{Username: user, Password: Secret(password)}
	case values["identity_token"] != "":
		return RegistryAuth{IdentityToken: Secret(values["identity_token"])}
	case values["auth"] != "":
		pair, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(values["auth"], "="))
		// Piped from echo, the pair ends in a newline.
		user, password, _ := strings.Cut(strings.TrimRight(string(pair), "\r\n"), ":")
		if err == nil && user != "" && password != "" && !strings.ContainsRune(strings.ToValidUTF8(string(pair), "\x00"), 0) {
			return RegistryAuth{Username: user, Password: Secret(password)}
		}
		r.fail(fields["auth"].at, health.New(codeValue, "auth is not user:password in base64").Fix("encode it again, or write username and password"))
	case user != "" || password != "":
		r.fail(e.at, health.New(codeValue, "auth needs both a username and a password").Fix("give both, in quotes if one begins with # or is null"))
	}
	return RegistryAuth{}
}

func (r registriesReader) tls(e entry) RegistryTLS {
	fields := r.known(r.children(e), "ca_file", "cert_file", "key_file", "insecure_skip_verify")
	values, ok := r.texts(fields)
	if !ok {
		return RegistryTLS{}
	}
	file := func(name string) string {
		if values[name] == "" || filepath.IsAbs(values[name]) {
			return values[name]
		}
		return filepath.Join(filepath.Dir(r.file), values[name])
	}
	t := RegistryTLS{CAFile: file("ca_file"), CertFile: file("cert_file"), KeyFile: file("key_file")}
	if text := values["insecure_skip_verify"]; text != "" {
		var err error
		if t.SkipVerify, err = parseBool(text); err != nil {
			r.fail(fields["insecure_skip_verify"].at, health.New(codeValue, "insecure_skip_verify is a switch").Fix("%v", err))
		}
	}
	if (t.CertFile == "") != (t.KeyFile == "") {
		r.fail(e.at, health.New(codeValue, "tls has only one of cert_file and key_file").
			Fix("give both; for the registry's CA, use ca_file"))
		return t
	}
	for name, part := range map[string]RegistryTLS{"ca_file": {CAFile: t.CAFile}, "cert_file": {CertFile: t.CertFile, KeyFile: t.KeyFile}} {
		if _, err := part.Load(); err != nil {
			r.failUnlessRootsOwn(fields[name].at, err, health.New(codeFile, "%v", err).Fix("give the full path of a file in PEM format"))
		}
	}
	return t
}
