package install

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"skerry/pkg/health"
)

// Init is an init system.
type Init string

// The init systems that skerry can be a service of.
const (
	Systemd Init = "systemd"
	OpenRC  Init = "openrc"
)

const openRCLog = "/var/log/skerry.log"

type action int

const (
	reload action = iota
	enable
	disable
	restart
	stop
	isActive
)

var commands = map[Init]map[action]string{
	Systemd: {
		reload: "systemctl daemon-reload", enable: "systemctl enable skerry", disable: "systemctl disable skerry",
		restart: "systemctl restart skerry", stop: "systemctl stop skerry", isActive: "systemctl is-active skerry",
	},
	OpenRC: {
		reload: "rc-update -u", enable: "rc-update add skerry default", disable: "rc-update delete skerry default",
		restart: "rc-service skerry restart", stop: "rc-service skerry stop", isActive: "rc-service skerry status",
	},
}

const systemdUnit = `# Written by skerry install. Change it with systemctl edit skerry.
[Unit]
Description=Skerry Kubernetes %[2]s
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
Type=exec
EnvironmentFile=-%[3]s
ExecStartPre=-modprobe -a overlay br_netfilter
ExecStart=%[1]s %[2]s
# Pods outlive a stop or a restart. At a shutdown they are ended, or the host would wait for them.
KillMode=process
ExecStopPost=-%[1]s killall --at-shutdown
Delegate=yes
Restart=always
RestartSec=2
LimitNOFILE=1048576
TasksMax=infinity

[Install]
WantedBy=multi-user.target
`

const openRCScript = `#!/sbin/openrc-run
# Written by skerry install.
description="Skerry Kubernetes %[2]s"
supervisor=supervise-daemon
command=%[1]s
command_args=%[2]s
output_log=` + openRCLog + `
error_log=` + openRCLog + `
respawn_delay=2
respawn_max=0

set -a
[ ! -f %[3]s ] || . %[3]s
set +a

depend() {
	use net
	want cgroups
}

# Pods outlive a stop or a restart. At a shutdown they are ended, or their mounts would stay busy.
stop_post() {
	[ "$RC_GOINGDOWN" != YES ] || %[1]s killall --at-shutdown
	return 0
}
`

func detectInit() (Init, error) {
	if _, err := os.Stat("/run/systemd/system"); err == nil {
		return Systemd, nil
	}
	if _, err := os.Stat("/sbin/openrc-run"); err == nil {
		return OpenRC, nil
	}
	return "", health.New("no-init-system", "neither systemd nor OpenRC runs this host").
		Fix("have your own init system run `skerry server` or `skerry agent`")
}

func (i Init) serviceFile(systemdDir string) string {
	if i == OpenRC {
		return "/etc/init.d/skerry"
	}
	return filepath.Join(cmp.Or(systemdDir, "/etc/systemd/system"), "skerry.service")
}

func (i Init) logHint() string {
	if i == OpenRC {
		return "read " + openRCLog
	}
	return "read `journalctl -u skerry`"
}

func (r Record) service() ([]byte, fs.FileMode) {
	if r.Init == OpenRC {
		return fmt.Appendf(nil, openRCScript, r.Binary, r.Role, envFile), 0o755
	}
	return fmt.Appendf(nil, systemdUnit, r.Binary, r.Role, envFile), 0o644
}

func (i Init) do(ctx context.Context, actions ...action) error {
	for _, a := range actions {
		words := strings.Fields(commands[i][a])
		cmd := exec.CommandContext(ctx, words[0], words[1:]...)
		// OpenRC would hand the installer's variables, a token among them, on to the service.
		cmd.Env = []string{"PATH=" + os.Getenv("PATH")}
		if output, err := cmd.CombinedOutput(); err != nil {
			return health.New("init-system", "`%s` failed (%v): %s", commands[i][a], err, bytes.TrimSpace(output)).Fix("%s", i.logHint())
		}
	}
	return nil
}

// Stop stops the service, if there is one.
func (r Record) Stop(ctx context.Context) error {
	if _, err := os.Stat(r.ServiceFile); err != nil {
		return nil
	}
	return r.Init.do(ctx, stop)
}

// ShuttingDown reports whether the host is on its way down. OpenRC's script asks that itself.
func (r Record) ShuttingDown(ctx context.Context) bool {
	if r.Init != Systemd {
		return true
	}
	state, _ := exec.CommandContext(ctx, "systemctl", "is-system-running").Output()
	return string(bytes.TrimSpace(state)) == "stopping"
}
