package e2e

import (
	"compress/gzip"
	"encoding/json"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"

	"skerry/tests/lab"
)

const fixturesDir = "testdata/released"

// jsonOutputs are the commands that take -o json, by the name of their fixture. They run on the server,
// with $client set to an address that calls the Service.
var jsonOutputs = map[string]string{
	"status":                 "skerry status",
	"trace":                  "skerry trace --from $client --to 192.168.1.10:8100",
	"trace-live":             "skerry trace --from $client --to 192.168.1.10:8100 --live --count 1",
	"config-show":            "skerry config show",
	"config-check":           "skerry config check --disable service-lb --cluster-cidr nonsense",
	"certificate-check":      "skerry certificate check",
	"snapshot-list":          "skerry snapshot list",
	"token-list":             "skerry token list",
	"member-list":            "skerry member list",
	"secrets-encrypt-status": "skerry secrets-encrypt status",
	"doctor-connectivity":    withAFinding + "skerry doctor --connectivity",
	"doctor":                 withAFinding + "skerry doctor --bundle /var/lib/bundle.tar.gz",
}

const withAFinding = `rule='POSTROUTING -t nat -d 10.42.0.0/16 -j MASQUERADE'; iptables -A $rule
	trap 'iptables -D $rule; rm -f /var/lib/bundle.tar.gz' EXIT; `

// fixtureSite has the hosts of the fixtures, at the addresses that they had.
type fixtureSite struct {
	lab                   *lab.Lab
	lan                   *lab.LAN
	server, agent, client *lab.Host
}

func newFixtureSite(t *testing.T) fixtureSite {
	l := lab.New(t)
	lan := l.LAN(t, "192.168.1.0/24")
	return fixtureSite{l, lan, l.Host(t, "server", lan), l.Host(t, "agent", lan), l.Host(t, "client", lan)}
}

// callService keeps connections coming, for trace --live.
func (s fixtureSite) callService(t *testing.T) *lab.Process {
	return s.client.Start(t, "sh", "-c", "while :; do probe ask tcp "+s.server.Addrs().At(legacyPort)+"; sleep 0.5; done")
}

// output returns what one of jsonOutputs prints. Findings and bad input make some exit with an error.
func (s fixtureSite) output(name string) (string, fields, error) {
	out, runErr := s.server.Exec("env", "client="+s.client.IP().String(), "sh", "-c", jsonOutputs[name]+" -o json")
	shape, err := shapeOf(out)
	return out, shape, lab.Expect(err == nil, "it printed no JSON: %v (%v)", err, runErr)
}

func shapeOf(text string) (fields, error) {
	var document any
	err := json.Unmarshal([]byte(text), &document)
	shape := fields{}
	shape.add("", document, true)
	return shape, err
}

var (
	helpCommands = regexp.MustCompile(`(?s)\nCOMMANDS:\n(.*?)(\n\n[A-Z]|$)`)
	helpCommand  = regexp.MustCompile(`(?m)^ +([a-z][a-z-]*(?:, [a-z-]+)*)  `)
	installRole  = regexp.MustCompile(`install (server|agent)`)
	helpFlag     = regexp.MustCompile(`(?m)^ +(--[a-z0-9-]+)`)
)

// usageOf lists a command's subcommands and flags, and theirs, as its help shows them.
func usageOf(t *testing.T, host *lab.Host, command string) (lines []string) {
	help := host.Run(t, command+" --help")
	for _, flag := range helpFlag.FindAllStringSubmatch(help, -1) {
		lines = append(lines, command+" "+flag[1])
	}
	for _, match := range helpCommand.FindAllStringSubmatch(helpCommands.FindString(help), -1) {
		names := strings.Split(match[1], ", ")
		for _, name := range names {
			lines = append(lines, command+" "+name)
		}
		if !slices.Contains([]string{"help", "completion", "kubectl", "crictl", "ctr"}, names[0]) {
			lines = append(lines, usageOf(t, host, command+" "+names[0])...)
		}
	}
	return lines
}

func readFixture(t *testing.T, name string) string {
	t.Helper()
	return string(succeed(os.ReadFile(filepath.Join(fixturesDir, name)))(t))
}

func TestTheReleasedBuildsFilesOpen(t *testing.T) {
	t.Parallel()
	s := newFixtureSite(t)
	var objects fields
	if err := json.Unmarshal([]byte(readFixture(t, "objects.json")), &objects); err != nil {
		t.Fatal(err)
	}
	for _, host := range []*lab.Host{s.server, s.agent} {
		succeed(host.ExecInput(readFixture(t, host.Name+".tar.gz"), "tar", "-C", "/", "-xzf", "-"))(t)
	}
	token := strings.TrimSpace(s.server.ReadFile(t, lab.DataDir+"/server/token"))
	// The old kubeconfig has expired, so the client waits for a new one.
	s.server.Run(t, "rm "+lab.Kubeconfig)
	cluster := lab.StartServer(t, s.server, lab.Options{})
	// With no token, the agent has only its old keys to show.
	agent := lab.NewNode(t, s.agent, lab.Options{}, "agent", "--server", cluster.URL)
	agent.Up(t)
	cluster.WaitReady(t, cluster.Server, agent)

	step(t, "the objects and the volume are whole", func(t *testing.T) {
		mustServeLegacy(t, s.client, s.server, s.agent)
		mustHaveLegacyObjects(t, s.server, objects)
		mustShow(t, s.agent, legacyStarts, "^started\nstarted\n", true)
		if now := strings.TrimSpace(s.server.ReadFile(t, lab.DataDir+"/server/token")); now != token {
			t.Error("the token has changed")
		}
	})
	t.Run("a manifest goes on from where it was", func(t *testing.T) { mustPruneLegacy(t, cluster.Server) })
	t.Run("every field of the JSON outputs is still there", s.testOutputs)
	t.Run("every command and flag is still there", func(t *testing.T) {
		now := usageOf(t, s.server, "skerry")
		for _, line := range strings.Split(strings.TrimSpace(readFixture(t, "usage.txt")), "\n") {
			// The installer's role is a word that may appear anywhere, and no longer has a help of its own.
			if line = installRole.ReplaceAllString(line, "install"); !slices.Contains(now, line) {
				t.Errorf("the help no longer has `%s`", line)
			}
		}
	})
	t.Run("the snapshot restores on a new machine", func(t *testing.T) {
		s.server.PowerOff(t)
		s.agent.PowerOff(t)
		host := s.lab.Host(t, "successor", s.lan)
		host.WriteFile(t, "/var/lib/old.snapshot", readFixture(t, "cluster.snapshot"))
		host.Run(t, "skerry snapshot restore --token "+token+" /var/lib/old.snapshot")
		lab.StartServer(t, host, lab.Options{Config: "disable-agent: true"})
		mustHaveLegacyObjects(t, host, objects)
	})
	t.Run("a snapshot of a much older Kubernetes", func(t *testing.T) {
		host := s.lab.Host(t, "heir", s.lan)
		host.WriteFile(t, "/var/lib/old.snapshot", aged(t, readFixture(t, "cluster.snapshot")))
		restore := "skerry snapshot restore --token " + token + " /var/lib/old.snapshot"
		mustFail(t, host, restore, `v1\.24\.0.*podsecuritypolicy/open \(a PodSecurityPolicy of policy/v1beta1\)`, "--skip-unreadable")
		mustMention(t, host.Run(t, restore+" --skip-unreadable"), "Left out: podsecuritypolicy/open")
		lab.StartServer(t, host, lab.Options{Config: "disable-agent: true"})
		mustHaveLegacyObjects(t, host, objects)
	})
}

// aged gives a snapshot of format 1 the version 1.24, and in place of an Event an object of a kind that has gone since.
func aged(t *testing.T, snapshot string) string {
	text := succeed(io.ReadAll(succeed(gzip.NewReader(strings.NewReader(snapshot)))(t)))(t)
	lines := strings.SplitAfter(string(text), "\n")
	lines[0] = regexp.MustCompile(`v1\.\d+\.\d+`).ReplaceAllString(lines[0], "v1.24.0")
	gone := succeed((&runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: "policy/v1beta1", Kind: "PodSecurityPolicy"}}).Marshal())(t)
	entry := succeed(json.Marshal(map[string]any{"key": "/registry/podsecuritypolicy/open", "value": append([]byte("k8s\x00"), gone...)}))(t)
	lines[slices.IndexFunc(lines, func(line string) bool { return strings.Contains(line, `"/registry/events/`) })] = string(entry) + "\n"
	var out strings.Builder
	packed := gzip.NewWriter(&out)
	succeed(io.WriteString(packed, strings.Join(lines, "")))(t)
	succeed(0, packed.Close())(t)
	return out.String()
}

func (s fixtureSite) testOutputs(t *testing.T) {
	defer s.callService(t).Stop(t)
	for _, name := range slices.Sorted(maps.Keys(jsonOutputs)) {
		want := succeed(shapeOf(readFixture(t, "outputs/"+name+".json")))(t)
		lab.Eventually(t, "the fields of "+name, func() error {
			_, got, err := s.output(name)
			if err != nil {
				return err
			}
			return got.contain(want)
		})
	}
}
