// Package containerd runs containerd as a child process, and fills it with images.
package containerd

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"text/template"

	"github.com/moby/sys/userns"
	"golang.org/x/sys/unix"

	"skerry/pkg/agent/cri"
	"skerry/pkg/atomicfile"
	"skerry/pkg/config"
	"skerry/pkg/datadir"
	"skerry/pkg/health"
	"skerry/pkg/lifecycle/child"
	"skerry/pkg/payload"
	"skerry/pkg/registries"
	"skerry/pkg/runtimes"
	upstream "skerry/pkg/upstream/containerd"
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
	// Internal lists the destinations for which no proxy is asked.
	Internal []string
}

// CNIConfigDir is where skerry's own CNI configuration goes.
func CNIConfigDir(dir datadir.Dir) string { return dir.Agent("etc", "cni", "net.d") }

// Env returns additions to containerd's environment.
func (s Spec) Env() []string {
	path := child.Path(append([]string{payload.BinDir(s.Dir)}, s.Path...)...)
	return append([]string{path}, registries.Env(os.Environ(), s.Internal)...)
}

// Serve prepares containerd's files, and calls run. The relays for rewrites run beside it, so that they
// share its life and its proxy variables.
func Serve(spec Spec, parent *child.Parent, end EndContainers, run func(configFile string, dropIns []string) error) error {
	dropIns, err := DropIns(spec.Dir)
	if err != nil {
		return err
	}
	if err := spec.checkOverlay(dropIns); err != nil {
		return err
	}
	applied, err := registries.Apply(registries.Options{
		Registries: spec.Runtime.Registries, MirrorsOnly: spec.Runtime.MirrorsOnly, Dir: etc(spec.Dir, "certs.d"),
	})
	if err != nil {
		return err
	}
	defer applied.Close()
	parent.Tracker().Set("registries", applied.Warnings...)
	content, err := spec.render(dropIns, applied.Logins)
	if err != nil {
		return err
	}
	file := etc(spec.Dir, "config.toml")
	if isEdited(file) {
		parent.Logger(false).Warn("the changes made by hand to " + file + " are overwritten; put them in " +
			file + ".d/NAME.toml")
	}
	if err := atomicfile.Write(file, withChecksum(content), 0o600); err != nil {
		return err
	}
	if err := spec.repairStore(context.Background(), file, end, parent.Logger(false)); err != nil {
		return fmt.Errorf("prepare containerd's files: %w", err)
	}
	return run(file, dropIns)
}

// checkOverlay tries a mount, unless a drop-in may have chosen another snapshotter or place.
func (s Spec) checkOverlay(dropIns []string) error {
	if s.Runtime.Snapshotter != "overlayfs" || mention(dropIns, movesLayers) {
		return nil
	}
	if err := upstream.TryOverlay(s.Dir.Agent("containerd")); err != nil {
		return health.New("no-overlay", "containers' layers cannot be mounted in %s, as on overlayfs, NFS or ZFS before 2.2: %v", s.Dir, err).
			Fix("put data-dir on ext4 or XFS, or set snapshotter: native; `skerry doctor` says if the kernel lacks the module")
	}
	return nil
}

const movesLayers = `\b(snapshotter|root|root_path)\s*=`

// SystemdCgroups reports whether systemd owns the host's cgroups, and so must make those of pods.
func SystemdCgroups() bool { return atomicfile.Exists("/run/systemd/system") }

// mayLowerOOMScore is false in an LXC guest, where every pod would otherwise fail to start.
func mayLowerOOMScore() bool {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var data [2]unix.CapUserData
	if unix.Capget(&header, &data[0]) != nil || data[0].Effective&(1<<unix.CAP_SYS_RESOURCE) == 0 {
		return false
	}
	// In a user namespace the capability is held but does not count.
	return !userns.RunningInUserNS()
}

var configTemplate = template.Must(template.New("config.toml").Funcs(template.FuncMap{
	"text": registries.TOML[string], "list": registries.TOML[[]string],
}).Parse(`# Written by skerry at each start. Put your own settings in config.toml.d/*.toml.
version = 4
root = {{ text .Root }}
state = {{ text .State }}
imports = {{ list .Imports }}
required_plugins = ["io.containerd.grpc.v1.cri"]
{{- if .Imports }}
disabled_plugins = ["io.containerd.internal.v1.opt"]
{{- else }}
# Only a drop-in can have metrics or traces served.
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.metrics.v1.grpc-prometheus", "io.containerd.metrics.v1.grpc-otel"]
{{- end }}

[plugins."io.containerd.server.v1.grpc"]
address = {{ text .Socket }}

[plugins."io.containerd.server.v1.ttrpc"]
address = {{ text (print .Socket ".ttrpc") }}

# Otherwise a power cut can leave empty files in a layer that counts as unpacked.
[plugins."io.containerd.service.v1.diff-service"]
sync_fs = true

[plugins."io.containerd.grpc.v1.cri"]
stream_server_address = "127.0.0.1"
stream_server_port = "10010"

[plugins."io.containerd.cri.v1.images"]
snapshotter = {{ text .Snapshotter }}
# Logins turn this on anyway, and so pulls behave alike with and without them.
use_local_image_pull = true
pinned_images = { sandbox = {{ text .Pause }} }

[plugins."io.containerd.cri.v1.images".registry]
config_path = {{ text .Registries }}
{{- range $host, $login := .Logins }}

[plugins."io.containerd.cri.v1.images".registry.configs.{{ text $host }}.auth]
username = {{ text $login.Username }}
password = {{ text $login.Password.Reveal }}
identitytoken = {{ text $login.IdentityToken.Reveal }}
{{- end }}

[plugins."io.containerd.cri.v1.runtime"]
restrict_oom_score_adj = {{ .RestrictOOM }}
# A user namespace may not load a profile.
disable_apparmor = {{ .InUserNamespace }}
device_ownership_from_security_context = {{ .NonrootDevices }}
# The kubelet asks no more often. Every second, this is most of what an idle pod costs.
stats_collect_period = "10s"

[plugins."io.containerd.cri.v1.runtime".cni]
bin_dirs = {{ list .CNIBins }}
conf_dir = {{ text .CNIConfig }}
use_internal_loopback = true

[plugins."io.containerd.cri.v1.runtime".containerd]
default_runtime_name = {{ text .Default }}

[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = { SystemdCgroup = {{ .Systemd }} }
{{- range .Runtimes }}

[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.{{ text .Name }}]
{{- if .Shim }}
runtime_type = {{ text .Program }}
options = { SystemdCgroup = {{ $.Systemd }} }
{{- else }}
runtime_type = "io.containerd.runc.v2"
options = { BinaryName = {{ text .Program }}, SystemdCgroup = {{ $.Systemd }} }
{{- end }}
{{- end }}
`))

func (s Spec) cniBins() []string {
	if s.OwnCNI {
		return []string{payload.CNIDir(s.Dir)}
	}
	return []string{cri.HostCNI.Plugins, payload.CNIDir(s.Dir)}
}

func (s Spec) render(dropIns []string, logins map[string]config.RegistryAuth) ([]byte, error) {
	values := struct {
		Root, State, Socket, Snapshotter, Pause, Registries, CNIConfig string
		Logins                                                         map[string]config.RegistryAuth
		Imports, CNIBins                                               []string
		Systemd, RestrictOOM, NonrootDevices, InUserNamespace          bool
		Default                                                        string
		Runtimes                                                       []runtimes.Runtime
	}{
		Root: s.Dir.Agent("containerd"), State: datadir.ContainerdState, Socket: datadir.ContainerdSocket,
		Imports: dropIns, Registries: etc(s.Dir, "certs.d"), Logins: logins,
		Snapshotter: s.Runtime.Snapshotter, Pause: cmp.Or(s.Runtime.PauseImage, payload.Pause.Name()),
		CNIConfig: CNIConfigDir(s.Dir), CNIBins: s.cniBins(),
		Systemd: SystemdCgroups(), RestrictOOM: !mayLowerOOMScore(), NonrootDevices: s.Runtime.NonrootDevices,
		Default: cmp.Or(s.Runtime.Default, "runc"), Runtimes: runtimes.Find(), InUserNamespace: userns.RunningInUserNS(),
	}
	if err := checkDefault(values.Default, values.Runtimes, dropIns); err != nil {
		return nil, err
	}
	if !s.OwnCNI {
		values.CNIConfig = cri.HostCNI.Config
	}
	var content bytes.Buffer
	if err := configTemplate.Execute(&content, values); err != nil {
		return nil, fmt.Errorf("render containerd's configuration: %w", err)
	}
	return content.Bytes(), nil
}
