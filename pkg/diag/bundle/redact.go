package bundle

import (
	"bytes"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"skerry/pkg/config"
	"skerry/pkg/datadir"
)

// Redactor masks the secrets that it has been told of, and whatever looks like one.
type Redactor struct{ secrets []string }

// Learn takes note of every secret in a configuration, in the files that it names, and in the
// data directory.
func (r *Redactor) Learn(cfg config.Config, dir datadir.Dir) {
	r.walk(reflect.ValueOf(cfg))
	for _, path := range []string{
		cfg.Join.TokenFile, cfg.Control.AgentTokenFile, cfg.Network.VPNAuthFile, datadir.NodePassword,
		dir.Server("token"), dir.Server("agent-token"), dir.Agent("overlay", "wireguard.key"),
	} {
		content, _ := os.ReadFile(path) // most are not there
		r.add(string(content))
	}
}

// walk finds Secrets by their type, so that a new key cannot be forgotten.
func (r *Redactor) walk(value reflect.Value) {
	switch value.Kind() {
	case reflect.String:
		if value.Type() == reflect.TypeFor[config.Secret]() {
			r.add(value.String())
		}
	case reflect.Struct:
		for i := range value.NumField() {
			r.walk(value.Field(i))
		}
	case reflect.Slice, reflect.Map:
		for _, item := range value.Seq2() {
			r.walk(item)
		}
	case reflect.Pointer:
		r.walk(value.Elem())
	}
}

// add also notes a token's password, which works without the rest.
func (r *Redactor) add(secret string) {
	// A shorter one would mask ordinary words, and so show what it is.
	const shortest = 4
	secret = strings.TrimSpace(secret)
	for _, text := range []string{secret, tokenStart.ReplaceAllString(secret, "")} {
		if len(text) >= shortest && !slices.Contains(r.secrets, text) {
			r.secrets = append(r.secrets, text)
		}
	}
}

var (
	tokenStart = regexp.MustCompile(`^K10[0-9a-f]*::\w+:`)
	// The first group of each is what stays.
	secretShapes = []*regexp.Regexp{
		regexp.MustCompile(`()-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.*?)(-----END [A-Z ]*PRIVATE KEY-----|\z)`),
		regexp.MustCompile(`()(K10[0-9a-f]{8,}::[^\s"\\]+|tskey-[\w-]+|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)`),
		regexp.MustCompile(`(://)[^/\s"]+@`),
		regexp.MustCompile(`(?i)(\b(?:bearer|basic) )[\w+/=.~-]{8,}`),
		regexp.MustCompile(`(?i)((?:token|password|passwd|secret|joinkey|psk|access-key|secret-key)(?:=|: )(?:\\?")?)[^\s"\\,]+`),
	}
)

// Redact returns text without secrets.
func (r Redactor) Redact(text string) string {
	for _, secret := range r.secrets {
		text = strings.ReplaceAll(text, secret, config.Masked)
	}
	for _, shape := range secretShapes {
		text = shape.ReplaceAllString(text, "${1}"+config.Masked)
	}
	return text
}

var (
	trouble = regexp.MustCompile(`^[WEF]\d{4} |level=(warn|error|fatal)|"level":"(warn|error|fatal)|^(panic|fatal error):`)
	// dump matches the lines in which upstream prints an object or a request's body, and their continuations.
	dump = regexp.MustCompile(`&?(Container|Secret|Pod)\{|EnvVar|(?i:(request|response) body)|"(data|stringData)\\?":|^\t|\]: \t`)
)

// troubleIn keeps the warnings and errors of an upstream log. The rest may quote anything that passes through the API.
func troubleIn(log []byte) []byte { return linesWhere(log, trouble.Match) }

func withoutDumps(log []byte) []byte {
	return linesWhere(log, func(line []byte) bool { return !dump.Match(line) })
}

func linesWhere(text []byte, keep func([]byte) bool) (kept []byte) {
	for line := range bytes.Lines(text) {
		if keep(line) {
			kept = append(kept, line...)
		}
	}
	return kept
}
