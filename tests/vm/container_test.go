package vm

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"skerry/tests/lab"
)

// container is unprivileged and may nest, as Proxmox makes them. It has the machine's files.
const container = `
lxc.include = /usr/share/lxc/config/common.conf
lxc.include = /usr/share/lxc/config/userns.conf
lxc.apparmor.profile = generated
lxc.apparmor.allow_nesting = 1
lxc.idmap = u 0 100000 65536
lxc.idmap = g 0 100000 65536
lxc.rootfs.path = dir:/run/files
lxc.rootfs.options = idmap=container
lxc.net.0.type = macvlan
lxc.net.0.link = eth0
lxc.net.0.name = lan0
lxc.net.0.flags = up
lxc.net.0.ipv4.address = ` + containerAddr + `/24
lxc.net.0.ipv4.gateway = 192.168.1.1
`

const containerAddr = "192.168.1.51"

func TestAnAgentInAnUnprivilegedContainer(t *testing.T) {
	l := lab.New(t)
	home := l.LAN(t, "192.168.1.0/24")
	client := l.Host(t, "client", home)
	release := client.ServeRelease(t)
	release.Put("/probe.tar", []byte(lab.ImageArchive(t, lab.Image)))
	c := lab.StartServer(t, l.Host(t, "server", home), lab.Options{Config: "disable: traefik,metrics-server"})
	g := bootKernel(t, l, home, client, "6.12", ampleMiB)
	c.WaitReady(t)
	g.run(t, "cat /sys/module/apparmor/parameters/enabled; command -v apparmor_parser", "^Y\n/")
	g.run(t, "cat >/run/box.conf <<END"+container+`END
		modprobe -a overlay br_netfilter; mkdir /run/files; mount --bind / /run/files; mkdir /var/lib/lxc/box
		systemd-run lxc-start --name box --foreground --rcfile /run/box.conf`)
	machine := *g
	g.addr = containerAddr
	lab.Eventually(t, "the container to boot", func() error {
		_, err := g.exec(t, "grep 100000 /proc/self/uid_map")
		return err
	})
	g.run(t, "curl -fsS --create-dirs -o "+lab.DataDir+"/agent/images/probe.tar "+release.URL+"/probe.tar")
	g.run(t, "curl -fsS "+release.URL+"/install.sh | K3S_URL="+c.URL+" K3S_TOKEN="+c.Token+" sh", "agent vm is ready")
	ns := c.Namespace(t)
	ns.Service(t, "web", corev1.ServiceTypeLoadBalancer, 80)
	ns.StartPod(t, "web", nil, func(pod *corev1.Pod) { pod.Spec.NodeName = "vm" })
	lab.Eventually(t, "doctor to name this LXC's profile", func() error {
		_, err := g.exec(t, "skerry doctor | grep 'its AppArmor profile'")
		return err
	})
	// Later releases of Proxmox and Incus leave these rules out where nesting is allowed.
	machine.run(t, `cd /var/lib/lxc/box/apparmor; sed -i '\|deny /sys/|d' lxc-*; apparmor_parser --replace --skip-cache lxc-*`)
	ns.WaitPod(t, "web")
	for _, address := range []string{containerAddr + ":80", c.Server.Addrs().At(80)} {
		lab.Eventually(t, "the client's own address through "+address, func() error {
			answer, err := client.Ask("tcp", address)
			return lab.Expect(err == nil && answer.Client == client.IP(), "%v, %v", answer, err)
		})
	}
}
