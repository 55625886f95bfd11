package e2e

import (
	"fmt"
	"testing"

	"skerry/tests/lab"
)

// firstUnit is the unit that the first release wrote.
const firstUnit = `# Written by skerry install. Change it with systemctl edit skerry.
[Unit]
Description=Skerry Kubernetes agent
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
Type=exec
EnvironmentFile=-/etc/skerry/service.env
ExecStartPre=-modprobe -a overlay br_netfilter
ExecStart=/usr/local/bin/skerry agent
# Pods outlive a stop or a restart. At a shutdown they are ended, or the host would wait for them.
KillMode=process
ExecStopPost=-/usr/local/bin/skerry killall --at-shutdown
Delegate=yes
Restart=always
RestartSec=2
LimitNOFILE=1048576
TasksMax=infinity

[Install]
WantedBy=multi-user.target
`

const (
	unitFile   = "/etc/systemd/system/skerry.service"
	dropInFile = "/etc/skerry/config.yaml.d/zz-installer.yaml"
)

// idleHost installs for a systemd that only notes what it is asked, so no node ever runs.
type idleHost struct{ *lab.Host }

func (h idleHost) try(script string) (string, error) {
	return h.Exec("sh", "-ec", "exec 2>&1; export INSTALL_K3S_SKIP_START=true INSTALL_K3S_SKIP_DOWNLOAD=true\n"+script)
}

func (h idleHost) says(t *testing.T, script string, patterns ...string) {
	t.Helper()
	out, err := h.try(script)
	if err != nil {
		t.Fatal(err)
	}
	mustMention(t, out, patterns...)
}

// refuses also checks that the settings and the service are as they were.
func (h idleHost) refuses(t *testing.T, script string, patterns ...string) {
	t.Helper()
	const state = "grep -r '' /etc/skerry " + unitFile + " | sort"
	before := h.Run(t, state)
	_, err := h.try(script)
	mustMention(t, fmt.Sprint(err), patterns...)
	if after := h.Run(t, state); err == nil || after != before {
		t.Errorf("%s gave %v, and made\n%s\nof\n%s", script, err, after, before)
	}
}

func TestTheInstallerLosesNoSetting(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	h := idleHost{l.Host(t, "idle", l.LAN(t, "192.168.1.0/24"))}
	h.WriteFile(t, "/usr/local/bin/systemctl", "#!/bin/sh\necho \"$*\" >>/run/systemctl.log\n")
	h.Run(t, "chmod +x /usr/local/bin/systemctl; mkdir -p /run/systemd/system; cp "+lab.Checkout()+"/install.sh /opt/")
	t.Run("flags count wherever they appear", h.flagsAnywhere)
	t.Run("a rerun drops nothing in silence", h.reruns)
	t.Run("damaged files", h.damagedFiles)
	t.Run("the unit of the first release", h.earlierUnit)
	t.Run("an uninstall tells the name that it forgets", func(t *testing.T) {
		h.WriteFile(t, lab.DataDir+"/format", "1\n")
		h.WriteFile(t, lab.DataDir+"/agent/cluster.json", `{"node": "first"}`)
		h.WriteFile(t, "/etc/skerry/node/password", "0123456789abcdef\n")
		h.says(t, "skerry uninstall; test ! -e /run/systemd/system/cri-containerd-.scope.d", "skerry install --node-name first")
	})
}

func (h idleHost) flagsAnywhere(t *testing.T) {
	h.says(t, `K3S_TOKEN=secret K3S_TOKN=slip INSTALL_K3S_EXEC="--server https://192.168.1.9:6443 --kubelet-arg 'node-labels=a=b c'" \
			sh /opt/install.sh --disable traefik server --disable servicelb --data-dir /var/lib/mine
		skerry --node-name agent install --tls-san server; skerry config show`,
		`server +https://192.168.1.9:6443`, `role +server`, `disable +traefik,servicelb`, `kubelet-arg +node-labels=a=b c`,
		`data-dir +/var/lib/mine`, `token +\*`, `node-name +agent`, `tls-san +server`, `K3S_TOKN is ignored`)
	h.refuses(t, "INSTALL_K3S_EXEC=agent sh /opt/install.sh server", "both server and agent")
	h.refuses(t, "skerry install server --token --cluster-init", "--token has no value")
	h.refuses(t, "INSTALL_K3S_EXEC=--debug skerry install", "only install.sh reads")
	h.refuses(t, "skerry --cluster-cidr nonsense server", "cluster-cidr cannot be")
}

func (h idleHost) reruns(t *testing.T) {
	h.Run(t, "echo 'debug: true # mine' >>"+dropInFile+"; mkdir -p /var/lib/mine/server; cd /var/lib/mine; echo 1 >format; echo t >server/token")
	h.says(t, "skerry install --disable metrics-server; cat "+dropInFile+" "+dropInFile+".previous",
		`disable was "traefik,servicelb"`, "# mine", `(?s)token: "secret".*token: "secret"`)
	h.refuses(t, `skerry install --token ""`, "would drop the one at")
	h.refuses(t, "skerry install --data-dir /var/lib/other", "this node's data is in /var/lib/mine")
	h.says(t, "echo '' >/opt/other.yaml; skerry install --config /opt/other.yaml; skerry install -c "+lab.ConfigFile+"; skerry config show",
		"Moved the settings", `data-dir +/var/lib/mine`)
	h.Run(t, "sed -i 's/^ExecStart=.*/& --debug/' "+unitFile)
	h.refuses(t, "skerry install", unitFile+`:\d+ was not written by the installer`)
	h.says(t, "mv "+unitFile+" "+unitFile+".edited; skerry install", "Installed the server")
}

func (h idleHost) damagedFiles(t *testing.T) {
	for _, content := range []string{"", "{}"} {
		h.WriteFile(t, "/etc/skerry/install.json", content)
		h.refuses(t, "skerry install", "install.json is damaged", "`rm /etc/skerry/install.json`")
	}
	h.Run(t, "rm /etc/skerry/install.json; cp "+dropInFile+" /opt/whole; echo 'data-dir: [' >"+dropInFile)
	h.refuses(t, "skerry uninstall", "does not tell where the data is")
	h.Run(t, "cp /opt/whole "+dropInFile)
	h.refuses(t, "skerry uninstall --data-dir /var/lib", "holds no data of skerry's, and /var/lib/mine does")
	// With no local datastore, as with an external one, the token is all that opens the cluster.
	h.says(t, "skerry uninstall; test ! -e "+unitFile+"; cat /var/lib/mine/server/token.uninstalled-* "+dropInFile+".uninstalled-*",
		"removing "+unitFile, "(?m)^t$", `token: "secret"`)
}

func (h idleHost) earlierUnit(t *testing.T) {
	const extension = "/run/systemd/system/skerry.service.d/10-stop-timeout.conf"
	h.WriteFile(t, unitFile, firstUnit)
	h.WriteFile(t, "/etc/skerry/install.json", `{"role": "agent", "binary": "/usr/local/bin/skerry", "init": "systemd",
		"serviceFile": "`+unitFile+`", "configFile": "/etc/skerry/config.yaml", "running": "abc"}`)
	h.WriteFile(t, dropInFile, "role: agent\nserver: https://127.0.0.1:1\n")
	// For want of a token it ends by itself.
	h.says(t, "rm /run/systemctl.log; INVOCATION_ID=1 timeout 60 skerry agent || true; cat /run/systemctl.log /run/systemd/system/*.scope.d/* "+extension,
		"daemon-reload", "TimeoutStopSec=900", "Before=skerry.service")
	h.says(t, "skerry install --token secret; test ! -e "+extension+"; cat /run/systemctl.log /etc/systemd/system/skerry*.service",
		"start skerry-pods", "After=skerry-pods.service", "ExecStop=/usr/local/bin/skerry killall --at-shutdown\nTimeoutStopSec=900")
}
