package install

import (
	"fmt"
	"regexp"
	"strings"
	"time"

	"skerry/pkg/health"
)

const systemdUnit = `# Written by skerry install. Change it with systemctl edit skerry.
[Unit]
Description=Skerry Kubernetes %[2]s
Wants=network-online.target
After=network-online.target
Wants=skerry-pods.service
After=skerry-pods.service
StartLimitIntervalSec=0

[Service]
Type=exec
EnvironmentFile=-%[3]s
ExecStartPre=-modprobe -a overlay br_netfilter
ExecStart=%[1]s %[2]s
# Pods outlive a stop or a restart.
KillMode=process
Delegate=yes
Restart=always
RestartSec=2
LimitNOFILE=1048576
TasksMax=infinity

[Install]
WantedBy=multi-user.target
`

// The pods have a service of their own, since skerry's may have been stopped long before a shutdown.
const systemdPodsUnit = `# Written by skerry install. Change it with systemctl edit skerry-pods.
[Unit]
Description=Skerry's pods
# At a shutdown these stop only after the pods have.
After=network-online.target remote-fs.target dbus.service kubepods.slice
After=containerd.service crio.service docker.service cri-docker.service
RequiresMountsFor=%[1]s "%[2]s"

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStop=%[1]s killall --at-shutdown
TimeoutStopSec=%[3]d
`

const openRCScript = `#!/sbin/openrc-run
# Written by skerry install. Change it in /etc/conf.d/skerry.
description="Skerry Kubernetes %[2]s"
supervisor=supervise-daemon
command=%[1]s
command_args=%[2]s
output_log=` + openRCLog + `
error_log=` + openRCLog + `
respawn_delay=2
respawn_max=0
rc_ulimit=${rc_ulimit:--n 1048576}

set -a
[ ! -f %[3]s ] || . %[3]s
set +a

depend() {
	use net
	want cgroups
	want skerry-pods
}

# Pods that mount into the host, as CSI drivers do, need what systemd does by itself.
start_pre() {
	mount --make-rshared / || ewarn "mounts cannot propagate from pods"
}
`

const openRCPodsScript = `#!/sbin/openrc-run
# Written by skerry install. Change it in /etc/conf.d/skerry-pods.
description="Skerry's pods"

# At a shutdown these stop only after the pods have, however long that takes.
depend() {
	use net localmount netmount cgroups containerd crio docker
	keyword -timeout
}

start() {
	return 0
}

stop() {
	[ "$RC_GOINGDOWN" != YES ] || %[1]s killall --at-shutdown
	return 0
}
`

// variedLines matches the lines that the installer writes with values, or has once written.
var variedLines = regexp.MustCompile(`^(|# (Written by skerry install|Pods outlive a stop).*|` +
	`[Dd]escription="?Skerry Kubernetes (server|agent)"?|ExecStart=\S+ (server|agent)|command=\S+|` +
	`command_args=(server|agent)|RequiresMountsFor=\S+ ".*"|stop_post\(\) \{|` +
	`(ExecStop=|ExecStopPost=-|\[ "\$RC_GOINGDOWN" != YES \] \|\| )\S+ killall --at-shutdown)$`)

func (r Record) services() map[string]*file {
	if r.Init == OpenRC {
		return map[string]*file{
			r.ServiceFile:       {fmt.Appendf(nil, openRCScript, r.Binary, r.Role, EnvFile), 0o755},
			r.podsServiceFile(): {fmt.Appendf(nil, openRCPodsScript, r.Binary), 0o755},
		}
	}
	dataDir := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "%", "%%").Replace(r.DataDir)
	return map[string]*file{
		r.ServiceFile:       {fmt.Appendf(nil, systemdUnit, r.Binary, r.Role, EnvFile), 0o644},
		r.podsServiceFile(): {fmt.Appendf(nil, systemdPodsUnit, r.Binary, dataDir, stopTimeout/time.Second), 0o644},
	}
}

// replaceServices returns the files that take the place of the earlier install's, with nil for one
// that goes. It refuses to drop a line that the installer did not write.
func (r Record) replaceServices(earlier Record) (map[string]*file, error) {
	files := r.services()
	for _, path := range []string{earlier.ServiceFile, earlier.podsServiceFile()} {
		if path != "" && files[path] == nil {
			files[path] = nil
		}
	}
	for path := range files {
		line, err := foreignLine(path)
		if err != nil {
			return nil, err
		}
		if line > 0 { // The line is not quoted, since it may hold a token.
			return nil, health.New("service-edited", "%s:%d was not written by the installer, which would drop it", path, line).
				Fix("run `mv %s %[1]s.edited`; move its flags to %s, its variables to %s and the rest to %s; and run this again",
					path, r.ConfigFile, EnvFile, r.Init.overridesHint())
		}
	}
	return files, nil
}

// foreignLine returns the number of the first line of a service's file that the user wrote, or 0.
func foreignLine(path string) (int, error) {
	own := map[string]bool{}
	for _, init := range []Init{Systemd, OpenRC} {
		for _, f := range (Record{Init: init, ServiceFile: init.serviceFile("")}).services() {
			for line := range strings.Lines(f.text()) {
				own[strings.TrimSpace(line)] = true
			}
		}
	}
	present, err := readFile(path)
	for n, line := range strings.Split(present.text(), "\n") {
		if line = strings.TrimSpace(line); !own[line] && !variedLines.MatchString(line) {
			return n + 1, nil
		}
	}
	return 0, err
}

func (i Init) overridesHint() string {
	if i == OpenRC {
		return "/etc/conf.d/skerry"
	}
	return "a drop-in made by systemctl edit skerry"
}

// overrides returns the places of the user's changes to the services.
func (r Record) overrides() []string {
	if r.Init == OpenRC {
		return []string{"/etc/conf.d/skerry", "/etc/conf.d/skerry-pods"}
	}
	return []string{"/etc/systemd/system/skerry.service.d", "/etc/systemd/system/skerry-pods.service.d"}
}
