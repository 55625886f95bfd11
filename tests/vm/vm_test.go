package vm

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"skerry/tests/lab"
)

const hostState = `find /etc /opt /usr/local /usr/libexec /var/lib /var/log /run /sys/fs/cgroup -maxdepth 4 | grep -E 'skerry|kube|cni|containerd|/pods' || true
	cut -d' ' -f2 /proc/mounts | grep -vE '^/(run/netns|run/credentials|proc/)' | sort; ip -brief link | cut -d' ' -f1; ip rule; ip route; nft list ruleset
	sysctl net.ipv4.ip_forward kernel.panic vm.overcommit_memory; pgrep -a 'skerry|containerd|pause|probe' || true`

// The machine is an agent, whose server runs at full speed beside it with userspace WireGuard.
func TestAnAgentsLifeUnderSystemd(t *testing.T) {
	l := lab.New(t)
	home := l.LAN(t, "192.168.1.0/24")
	client := l.Host(t, "client", home)
	release := client.ServeRelease(t)
	release.Put("/probe.tar", []byte(lab.ImageArchive(t, lab.Image)))
	release.Publish("next", release.NextBinary())
	// Emulated, a restart outlasts the usual 50 s after which a silent node's pods count as not ready.
	c := lab.StartServer(t, l.Host(t, "server", home), lab.Options{
		Config: "flannel-backend: wireguard-native\nkube-controller-manager-arg: node-monitor-grace-period=10m",
	})
	c.WaitReady(t)
	ns := c.Namespace(t)
	ns.Pod(t, "far", c.Server)
	ns.Service(t, "far", corev1.ServiceTypeLoadBalancer, 81)
	ns.Service(t, "near", corev1.ServiceTypeLoadBalancer, 80)
	g := boot(t, l, home, client)
	before := g.run(t, hostState)
	install := func(variables string) string {
		return "curl -fsS " + release.URL + "/install.sh | " + variables + " sh"
	}
	serves := func() {
		t.Helper()
		for _, address := range []string{guestAddr + ":80", guestAddr + ":81", c.Server.Addrs().At(80)} {
			lab.Eventually(t, "the client's own address through "+address, func() error {
				answer, err := client.Ask("tcp", address)
				return lab.Expect(err == nil && answer.Client == client.IP(), "%v, %v", answer, err)
			})
		}
	}

	t.Log("install")
	g.run(t, "curl -fsS --create-dirs -o /var/lib/skerry/agent/images/probe.tar "+release.URL+"/probe.tar")
	g.run(t, install("K3S_URL="+c.URL+" K3S_TOKEN="+c.Token), "agent vm is ready")
	// This pod ignores SIGTERM, as many do, which must not hold up a shutdown.
	ns.StartPod(t, "near", nil, func(pod *corev1.Pod) {
		pod.Spec.NodeName, pod.Spec.Containers[0].Command = "vm", []string{"sh", "-c", "probe serve; true"}
	})
	serves()
	pid := g.run(t, "pgrep -x probe")
	g.run(t, "stat -fc %T /sys/fs/cgroup; cat /proc/$(pgrep -x probe)/cgroup; ip -details link show flannel-wg",
		"cgroup2fs", `kubepods\.slice.*\.scope`, `(?m)^\s+wireguard `)
	lab.Eventually(t, "this older kernel to do without the fast path, and say so", func() error {
		_, err := g.exec(t, "journalctl -u skerry | grep 'the fast path needs Linux' && ! nft list table inet skerry-fast")
		return err
	})

	t.Log("restart and upgrade")
	load := client.Start(t, "sh", "-c", "while probe ask tcp "+guestAddr+":80 && probe ask tcp "+guestAddr+":81; do sleep 0.5; done")
	g.run(t, "systemctl restart skerry")
	g.run(t, install("INSTALL_SKERRY_VERSION=next"), `skerry\.2: starting`, "agent vm is ready")
	if out := load.Output(); !load.Running() || g.run(t, "pgrep -x probe") != pid {
		t.Errorf("a request failed, or the pod was restarted:\n%s", out[max(0, len(out)-500):])
	}
	load.Stop(t)

	t.Log("reboot")
	g.rebootWithASlowPod(t, ns)
	serves()

	t.Log("uninstall")
	g.run(t, "skerry uninstall --purge")
	if after := g.run(t, hostState); after != before {
		t.Errorf("the host was:\n%s\nand is:\n%s", before, after)
	}
}

func (g *guest) rebootWithASlowPod(t *testing.T, ns *lab.Namespace) {
	// It needs longer than the 90 s that systemd gives by default.
	ns.Pod(t, "slow", nil, func(pod *corev1.Pod) {
		c := &pod.Spec.Containers[0]
		pod.Spec.NodeName, pod.Spec.TerminationGracePeriodSeconds = "vm", new(int64(200))
		c.Command = []string{"sh", "-c", "trap 'sleep 95; echo ended >>/host/stop; exit' TERM; sleep 9999 & wait"}
		c.Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{
			Exec: &corev1.ExecAction{Command: []string{"sh", "-c", "echo hook >>/host/stop"}},
		}}
		c.VolumeMounts = []corev1.VolumeMount{{Name: "host", MountPath: "/host"}}
		host := &corev1.HostPathVolumeSource{Path: "/var/tmp"}
		pod.Spec.Volumes = []corev1.Volume{{Name: "host", VolumeSource: corev1.VolumeSource{HostPath: host}}}
	})
	bootID := g.run(t, "cat /proc/sys/kernel/random/boot_id; systemd-run --quiet --on-active=1 systemctl reboot")
	lab.Eventually(t, "the pods to stop", func() error {
		return lab.Expect(strings.Contains(g.console(t), "stopping pod "+ns.Name+"/slow"), "the console does not say so")
	})
	lab.Eventually(t, "the shutdown to end", func() error {
		return lab.Expect(strings.Contains(g.console(t), "Rebooting"), "the console does not say so")
	})
	lab.Eventually(t, "another boot", func() error {
		now, err := g.exec(t, "cat /proc/sys/kernel/random/boot_id")
		return lab.Expect(err == nil && now != bootID, "%s %v", now, err)
	})
	if console := g.console(t); !strings.Contains(console, "Rebooting") || strings.Contains(console, "Waiting for process") || strings.Contains(console, "timed out. Killing") {
		t.Error("the shutdown stalled: see console.log")
	}
	g.run(t, "cat /var/tmp/stop", "^hook\nended\n$")
}
