package config

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestSavedFlagsCountAndDropNothingElse(t *testing.T) {
	for name, c := range map[string]struct {
		main, earlier, later string
		flags                map[string][]string
		want                 string
	}{
		"comments and other keys stay": {
			earlier: "# mine\nrole: server\ntls-san+:\n- a\ndebug: true # why\n", flags: map[string][]string{"tls-san": {"b"}},
			want: "# mine\nrole: server\ndebug: true # why\ntls-san+:\n  - \"b\"\n[tls-san was \"a\", and is now \"b\"]",
		},
		"a secret is not shown": {
			earlier: "token: old\n", flags: map[string][]string{"token": {"new"}}, want: "[token is replaced]",
		},
		"text stays text": {
			flags: map[string][]string{"token": {`a": #\b`}}, want: `token: "a\": #\\b"`,
		},
		"a token beats an earlier file of one": {
			main: "token-file: /old", flags: map[string][]string{"token": {"new"}}, want: `token-file: ""`,
		},
		"an empty value": {
			main: "data-dir: /srv", flags: map[string][]string{"data-dir": {""}}, want: "would drop the one at",
		},
		"a later drop-in": {
			later: "node-name: b", flags: map[string][]string{"node-name": {"a"}}, want: "would undo --node-name",
		},
		"another role": {earlier: "role: agent\nserver: a\n", want: "role is agent"},
	} {
		main := filepath.Join(t.TempDir(), "config.yaml")
		own := main + ".d/zz-installer.yaml"
		for path, content := range map[string]string{main: c.main, own: c.earlier, main + ".d/zzz.yaml": c.later} {
			if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)); err != nil {
				t.Fatal(err)
			}
		}
		saved, err := Input{Role: RoleServer, File: main, Flags: c.flags, Hostname: "box"}.Save(own, own)
		if got := fmt.Sprint(string(saved.Content), saved.Replaced, err); !strings.Contains(got, c.want) {
			t.Errorf("%s: got\n%s\nwant\n%s", name, got, c.want)
		}
	}
}
