// Package runtime runs containerd as a child process, and fills it with images.
package runtime

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"text/template"

	"golang.org/x/sys/unix"

	"skerry/pkg/agent/payload"
	"skerry/pkg/atomicfile"
	"skerry/pkg/config"
	"skerry/pkg/datadir"
	"skerry/pkg/lifecycle/child"
	"skerry/pkg/upstream"
)

// Name is the process's name.
const Name = "containerd"

// Spec is all that containerd is told.
type Spec struct {
	Dir     datadir.Dir
	Runtime config.Runtime
	// OwnCNI is false when the user brings a CNI, which installs itself in the usual places.
	OwnCNI bool
	// Path goes in front of the PATH of containerd and the CNI plugins.
	Path []string
}

// CNIConfigDir is where skerry's own CNI configuration goes.
func CNIConfigDir(dir datadir.Dir) string { return dir.Agent("etc", "cni", "net.d") }

// Env returns additions to containerd's environment. CONTAINERD_X reaches it as X, which gives
// image pulls a proxy of their own.
func (s Spec) Env() []string {
	env := []string{child.Path(append([]string{payload.BinDir(s.Dir)}, s.Path...)...)}
	for _, variable := range os.Environ() {
		if rest, ok := strings.CutPrefix(variable, "CONTAINERD_"); ok {
			env = append(env, rest)
		}
	}
	return env
}

// Main runs containerd until it is signalled.
func Main(spec Spec, _ *child.Parent) error {
	content, err := spec.render(SystemdCgroups(), !mayLowerOOMScore())
	if err != nil {
		return err
	}
	file := spec.Dir.Agent("etc", "containerd", "config.toml")
	if err := atomicfile.Write(file, content, 0o600); err != nil {
		return err
	}
	return upstream.RunContainerd(context.Background(), file)
}

// SystemdCgroups reports whether systemd owns the host's cgroups, and so must make those of pods.
func SystemdCgroups() bool {
	_, err := os.Stat("/run/systemd/system")
	return err == nil
}

// mayLowerOOMScore is false in an LXC guest, where every pod would otherwise fail to start.
func mayLowerOOMScore() bool {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var data [2]unix.CapUserData
	if unix.Capget(&header, &data[0]) != nil || data[0].Effective&(1<<unix.CAP_SYS_RESOURCE) == 0 {
		return false
	}
	// In a user namespace the capability is held but does not count.
	uidMap, err := os.ReadFile("/proc/self/uid_map")
	return err != nil || strings.Join(strings.Fields(string(uidMap)), " ") == "0 0 4294967295"
}

// JSON's strings and lists are TOML's too.
var configTemplate = template.Must(template.New("config.toml").Funcs(template.FuncMap{
	"text": toJSON[string], "list": toJSON[[]string],
}).Parse(`# Written by skerry at each start. Put your own settings in config.toml.d/*.toml.
version = 4
root = {{ text .Root }}
state = {{ text .State }}
imports = [{{ text .Imports }}]
required_plugins = ["io.containerd.grpc.v1.cri"]
disabled_plugins = ["io.containerd.internal.v1.opt"]

[plugins."io.containerd.server.v1.grpc"]
address = {{ text .Socket }}

[plugins."io.containerd.server.v1.ttrpc"]
address = {{ text (print .Socket ".ttrpc") }}

[plugins."io.containerd.grpc.v1.cri"]
stream_server_address = "127.0.0.1"
stream_server_port = "10010"

[plugins."io.containerd.cri.v1.images"]
snapshotter = {{ text .Snapshotter }}
pinned_images = { sandbox = {{ text .Pause }} }
registry = { config_path = {{ text .Registries }} }

[plugins."io.containerd.cri.v1.runtime"]
restrict_oom_score_adj = {{ .RestrictOOM }}

[plugins."io.containerd.cri.v1.runtime".cni]
bin_dirs = {{ list .CNIBins }}
conf_dir = {{ text .CNIConfig }}
use_internal_loopback = true

[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = { SystemdCgroup = {{ .Systemd }} }
`))

func toJSON[T string | []string](value T) (string, error) {
	text, err := json.Marshal(value)
	return string(text), err
}

func (s Spec) render(systemd, restrictOOM bool) ([]byte, error) {
	values := struct {
		Root, State, Imports, Socket, Snapshotter, Pause, Registries, CNIConfig string
		CNIBins                                                                 []string
		Systemd, RestrictOOM                                                    bool
	}{
		Root: s.Dir.Agent("containerd"), State: datadir.ContainerdState, Socket: datadir.ContainerdSocket,
		Imports: s.Dir.Agent("etc", "containerd", "config.toml.d", "*.toml"), Registries: s.Dir.Agent("etc", "containerd", "certs.d"),
		Snapshotter: s.Runtime.Snapshotter, Pause: cmp.Or(s.Runtime.PauseImage, payload.Pause.Name()),
		CNIConfig: CNIConfigDir(s.Dir), CNIBins: []string{payload.CNIDir(s.Dir)},
		Systemd: systemd, RestrictOOM: restrictOOM,
	}
	if !s.OwnCNI {
		values.CNIConfig, values.CNIBins = "/etc/cni/net.d", []string{"/opt/cni/bin", payload.CNIDir(s.Dir)}
	}
	var content bytes.Buffer
	if err := configTemplate.Execute(&content, values); err != nil {
		return nil, fmt.Errorf("render containerd's configuration: %w", err)
	}
	return content.Bytes(), nil
}
