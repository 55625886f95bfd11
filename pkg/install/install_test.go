package install

import (
	"errors"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/tests/lab/bounded"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func codeOf(err error) health.Code {
	problem, _ := health.As(err)
	return problem.Code
}

func TestNewVariablesReplaceTheirNamesakesAndLeaveTheRest(t *testing.T) {
	const earlier = "# mine\nexport A=\"old\"\nSAME=1\n  B=kept"
	given := map[string]string{"A": "$HOME `id` \\ \"x\"", "SAME": "1", "NEW": "n", "UNSET": ""}
	content, replaced, err := mergeEnv(earlier, given)
	if must(t, err); !strings.HasPrefix(content, "# mine\nSAME=1\n  B=kept\n") || len(replaced) != 1 {
		t.Errorf("it wrote %q, and replaced %q", content, replaced)
	}
	got := parseEnv(content)
	if !maps.Equal(got, map[string]string{"A": given["A"], "SAME": "1", "B": "kept", "NEW": "n"}) {
		t.Errorf("it reads back as %q", got)
	}
	if out, err := bounded.Output(exec.Command("sh", "-c", content+`printf %s "$A"`)); string(out) != given["A"] {
		t.Errorf("a shell reads %q, %v", out, err)
	}
	if again, replaced, err := mergeEnv(content, given); again != content || replaced != nil {
		t.Errorf("a second install wrote %q, and replaced %q, %v", again, replaced, err)
	}
}

func TestAVariableThatCannotBeKeptIsRefusedAndNotShown(t *testing.T) {
	for _, value := range []string{"", "hunter2'", "hunter2\nB=1"} {
		_, _, err := mergeEnv("A=hunter2\n", map[string]string{"A": value})
		if codeOf(err) != "install-option" || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gave %v", value, err)
		}
	}
}

func TestOptionsComeFromEitherPrefixAndUnusedOnesAreWarnedOf(t *testing.T) {
	got, unused, err := OptionsFrom([]string{
		"INSTALL_K3S_BIN_DIR=/beaten", "INSTALL_SKERRY_BIN_DIR=/opt/bin", "INSTALL_K3S_SKIP_ENABLE=Yes", "OTHER=1",
		"INSTALL_SKERRY_BIN_DIR_READ_ONLY=1", "INSTALL_K3S_WAIT=1h", "INSTALL_SKERRY_TYPO=1", "INSTALL_SKERRY_EMPTY=",
		"INSTALL_K3S_EXEC=agent --token=secret",
	}, []string{"skerry", "install", "agent", "--token=xxxxxx"})
	want := Options{BinDir: "/opt/bin", Symlinks: "skip", SkipEnable: true, SkipStart: true, Wait: time.Hour}
	if must(t, err); got != want || len(unused) != 2 {
		t.Errorf("got %+v, with the warnings %v", got, unused)
	}
	for _, bad := range []string{
		"SKIP_START=maybe", "BIN_DIR=bin", "BIN_DIR=/a b", "SYSTEMD_DIR=/a%i", "SYMLINK=yes", "NAME=two", "WAIT=5",
		"WAIT=0s",
		"EXEC=agent", "EXEC=--disable=traefik",
	} {
		if _, _, err := OptionsFrom([]string{"INSTALL_SKERRY_" + bad}, nil); codeOf(err) != "install-option" {
			t.Errorf("%s gave %v", bad, err)
		}
	}
}

// installed writes the services of a server into a directory of the test's.
func installed(t *testing.T, init Init) Record {
	r := Record{Role: config.RoleServer, Binary: "/opt/bin/skerry", Init: init, DataDir: `/data/100% "a"`}
	r.ServiceFile = filepath.Join(t.TempDir(), filepath.Base(init.serviceFile("")))
	for path, f := range r.services() {
		must(t, f.putAt(path))
	}
	return r
}

func TestUnitsLeavePodsRunningAndEscapeTheDataDirectory(t *testing.T) {
	r := installed(t, Systemd)
	for path, lines := range map[string][]string{
		r.ServiceFile: {
			"ExecStart=/opt/bin/skerry server", "KillMode=process", "EnvironmentFile=-/etc/skerry/service.env",
		},
		r.podsServiceFile(): {
			`RequiresMountsFor=/opt/bin/skerry "/data/100%% \"a\""`, "ExecStop=/opt/bin/skerry killall --at-shutdown",
		},
	} {
		for _, line := range lines {
			if text := r.services()[path].text(); !slices.Contains(strings.Split(text, "\n"), line) {
				t.Errorf("%s is not in\n%s", line, text)
			}
		}
	}
	for path, f := range installed(t, OpenRC).services() {
		if out, err := bounded.Output(exec.Command("sh", "-n", path)); err != nil || f.mode&0o100 == 0 {
			t.Errorf("%s has the mode %v, and sh says %s", path, f.mode, out)
		}
	}
}

func TestTheInstallerReplacesItsOwnServicesButNotEditedOnes(t *testing.T) {
	for _, init := range []Init{Systemd, OpenRC} {
		earlier := installed(t, init)
		text := earlier.services()[earlier.ServiceFile].text()
		match := startLine.FindStringSubmatch(text)
		if match == nil || match[1] != earlier.Binary || match[2] != "server" {
			t.Errorf("a lost record cannot be read from\n%s", text)
		}
		moved := Record{Role: config.RoleAgent, Binary: "/bin/skerry", Init: init, ServiceFile: t.TempDir() + "/skerry"}
		files, err := moved.replaceServices(earlier)
		if must(t, err); len(files) != 4 || files[earlier.ServiceFile] != nil || files[moved.ServiceFile] == nil {
			t.Errorf("a move gave %v", files)
		}
		for _, edit := range []string{"ExecStart=/bin/skerry server --token hunter2", "Environment=TOKEN=hunter2"} {
			must(t, os.WriteFile(earlier.ServiceFile, []byte(text+edit), 0o600))
			_, err := moved.replaceServices(earlier)
			if codeOf(err) != "service-edited" || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("%s gave %v", edit, err)
			}
		}
	}
}

func TestAFileIsWrittenThroughAUsersLink(t *testing.T) {
	t.Chdir(t.TempDir())
	must(t, errors.Join(os.WriteFile("real", nil, 0o600), os.Symlink("real", "link")))
	must(t, (&file{[]byte("new"), 0o600}).putAt("link"))
	if got, err := readFile("real"); got.text() != "new" {
		t.Errorf("the link's file holds %q, %v", got.text(), err)
	}
}
