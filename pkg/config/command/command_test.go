package command

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"skerry/pkg/config"
)

// run runs the config command on a file, with the words of line after it.
func run(t *testing.T, yaml, subcommand, line string) (stdout, stderr string, err error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config.yaml")
	if err := os.WriteFile(path, []byte(yaml+"\nnode-name: box"), 0o600); err != nil {
		t.Fatal(err)
	}
	var out, errOut strings.Builder
	cmd := New(Probes{IPv6Only: func() bool { return false }})
	cmd.Writer, cmd.ErrWriter = &out, &errOut
	err = cmd.Run(t.Context(), append([]string{"config", subcommand, "-c", path}, strings.Fields(line)...))
	return out.String(), errOut.String(), err
}

func TestShowAsJSONIsFlat(t *testing.T) {
	out, _, err := run(t, "token: hunter2\nwrite-kubeconfig-mode: 644\nservice-cidr: 10.9.0.0/16\ndebug: true\ndisable: a", "show",
		"-o json -t hunter3 --debug=false --disable b,c --disable d --kubelet-arg eviction-hard=a<1,b<2 -v 2")
	var got map[string]any
	if err != nil || json.Unmarshal([]byte(out), &got) != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	for name, want := range map[string]any{
		"token": config.Masked, "write-kubeconfig-mode": "0644", "cluster-dns": []any{"10.9.0.10"}, "debug": false, "v": 2.0,
		"disable": []any{"a", "b", "c", "d"}, "kubelet-arg": []any{"eviction-hard=a<1,b<2"}, "node-ip": []any{}, "https-listen-port": 6443.0,
	} {
		if !reflect.DeepEqual(got[name], want) {
			t.Errorf("%s is %#v, want %#v", name, got[name], want)
		}
	}
}

func TestShowNamesEachValuesSource(t *testing.T) {
	t.Setenv("K3S_TOKEN", "hunter2")
	out, _, err := run(t, "tls-san: a", "show", "--tls-san b")
	for _, want := range []string{
		`tls-san +a,b +\S+config.yaml:1, --tls-san`, `token +\*+ +\$K3S_TOKEN`, `cluster-dns +10.43.0.10 +derived`,
		`flannel-backend +vxlan +default`, `node-ip +- +at start: `,
	} {
		if !regexp.MustCompile(`(?m)^` + want).MatchString(out) {
			t.Errorf("no line matches %q: %v\n%s", want, err, out)
		}
	}
}

func TestCheck(t *testing.T) {
	for _, c := range []struct{ yaml, line, stdout, stderr, err string }{
		{yaml: "role: agent\nserver: lan", stdout: "The agent configuration is valid"},
		{yaml: "disable: core-dns", stdout: "is valid", stderr: "warning: "},
		{yaml: "disable: a\nserver: lan", line: "--role agent", err: "config.yaml:1: disable is a server's key"},
		{yaml: "role: agent", line: "--role server", err: "config.yaml:1: role is agent"},
		{line: "--role worker", err: "write server or agent"},
		{line: "--debug false", err: "takes only flags"},
		{line: "--disable-etcd", err: "--disable-etcd: disable-etcd cannot be honoured"},
		{yaml: "tokn: a", line: "-o json", stdout: `"code": "config-unknown-key"`, err: "did you mean token"},
		{line: "-o json", stdout: `"errors": []`},
	} {
		stdout, stderr, err := run(t, c.yaml, "check", c.line)
		if !strings.Contains(stdout, c.stdout) || !strings.Contains(stderr, c.stderr) ||
			(err != nil) != (c.err != "") || (err != nil && !strings.Contains(err.Error(), c.err)) {
			t.Errorf("%+v: got %q, %q, %v", c, stdout, stderr, err)
		}
	}
}
