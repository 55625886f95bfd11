package e2e

import (
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"skerry/tests/lab"
)

func startFirewalld(t *testing.T, host *lab.Host) {
	host.Run(t, "cd "+strconv.Quote(filepath.Join(lab.Checkout(), ".build/lab/firewalld"))+`
		for package in *.deb; do dpkg-deb --extract "$package" /var/lib/unpacked; done
		cd /var/lib/unpacked; cp -a usr/. /usr/; cp -a etc/. /etc/; [ ! -d lib ] || cp -a lib/. /usr/lib/
		cd /usr/share/polkit-1/actions; cp org.fedoraproject.FirewallD1.server.policy.choice org.fedoraproject.FirewallD1.policy
		id messagebus || useradd --system messagebus
		mkdir -p /run/dbus`)
	host.Start(t, "dbus-daemon", "--system", "--nofork", "--nopidfile")
	mustShow(t, host, "ls /run/dbus", "system_bus_socket", true)
	host.Start(t, "firewalld", "--nofork", "--nopid")
	mustShow(t, host, "firewall-cmd --state 2>&1 || true", "^running", true)
}

func TestHostFirewallsAreOpenedOnRequest(t *testing.T) {
	if !*wholeMatrix {
		t.Skip("`make test-matrix` runs it, with the real ufw and firewalld")
	}
	const key = "open-firewall-ports: true\n"
	s := newSite(t, homeIPv4, homeIPv6)
	ufw, firewalld := s.Lab.Host(t, "ufw", s.Home), s.Lab.Host(t, "firewalld", s.Home)
	enableUFW(t, ufw)
	startFirewalld(t, firewalld)
	ufw.Run(t, "ufw allow 22/tcp; ufw deny 8472/udp; ufw allow from "+firewalld.IP().String()+" to any port 10250 proto tcp")
	firewalld.Run(t, "firewall-cmd --add-port=81/tcp; firewall-cmd --permanent --zone=trusted --add-source=10.42.0.0/16; "+
		"firewall-cmd --zone=trusted --add-source=10.42.0.0/16")
	listings := map[*lab.Host]string{ufw: "ufw show added", firewalld: "firewall-cmd --list-all-zones; firewall-cmd --permanent --list-all-zones"}
	before := map[*lab.Host]string{ufw: ufw.Run(t, listings[ufw]), firewalld: firewalld.Run(t, listings[firewalld])}

	s.Cluster = lab.StartServer(t, ufw, lab.Options{Config: key + offline + dualStack})
	agent := s.Join(t, firewalld, lab.Options{Config: key})
	s.WaitReady(t)
	startMesh(t, s.Cluster).mustTalk(t, "through both firewalls")
	ns := s.Namespace(t)
	for i, backend := range s.Nodes {
		name, port := "on-"+backend.Name, int32(8000+i)
		ns.Pod(t, name, backend)
		ns.Service(t, name, corev1.ServiceTypeLoadBalancer, port)
		for _, entry := range s.Nodes {
			mustAnswer(t, name+" through "+entry.Name, s.LANClient, entry.Addrs(), port, name, s.LANClient.Addrs())
		}
	}
	for _, node := range s.Nodes {
		mustShow(t, node.Host, "skerry doctor || true", "ports-closed|forwarding-closed|firewall-ports", false)
		mustBeSilent(t, s.LANClient.DialContext, node.Addrs().At(10250))
	}

	takenOver := "ufw allow from " + firewalld.IP().String() + " to any port 8473 proto udp"
	ufw.Run(t, takenOver)
	before[ufw] = strings.TrimSpace(before[ufw]) + "\n" + takenOver

	agent.Options.Config = "open-firewall-ports: false"
	agent.Restart(t)
	s.Server.Skerry.Stop(t)
	ufw.Run(t, "skerry uninstall")
	for host, rules := range before {
		lab.Eventually(t, host.Name+" to have only its own rules", func() error {
			now := host.Run(t, listings[host])
			return lab.Expect(strings.TrimSpace(now) == strings.TrimSpace(rules), "it has\n%s\nand had\n%s", now, rules)
		})
	}
}
