package e2e

import (
	"cmp"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os/exec"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skerry/tests/lab"
)

// offline leaves out the one component that cannot be healthy without the internet.
const offline = "disable: traefik\n"

// finding is an entry of `skerry doctor -o json`.
type finding struct {
	Code, Cause, Remedy string
	Evidence, Commands  []string
	Consequences        []finding
}

// exitOf runs a command that may end with any status.
func exitOf(host *lab.Host, args ...string) (out string, status int, err error) {
	out, err = host.Exec(args...)
	if exit, exited := errors.AsType[*exec.ExitError](err); exited && exit.ExitCode() > 1 {
		return out, exit.ExitCode(), nil
	}
	return out, 0, err
}

// printedBy returns the output of a command that may have findings, but must not fail.
func printedBy(t *testing.T, host *lab.Host, args ...string) string {
	t.Helper()
	out, _, err := exitOf(host, args...)
	if err != nil {
		t.Fatal(err)
	}
	return out
}

// askSkerry runs one of skerry's commands with -o json.
func askSkerry[T any](host *lab.Host, command string) (answer T, status int, err error) {
	out, status, err := exitOf(host, "sh", "-c", command+" -o json")
	if err == nil {
		err = json.Unmarshal([]byte(out), &answer)
	}
	return answer, status, err
}

// mustFind waits until doctor finds this code and no other, or with no code nothing.
func mustFind(t *testing.T, host *lab.Host, command, code string) (found finding) {
	t.Helper()
	lab.Eventually(t, fmt.Sprintf("`%s` on %s to find %q", command, host.Name, code), func() error {
		report, status, err := askSkerry[struct{ Findings []finding }](host, command)
		if code == "" {
			return errors.Join(err, lab.Expect(status == 0 && len(report.Findings) == 0, "it exits with %d and finds %+v", status, report.Findings))
		}
		if err != nil || status != 2 || len(report.Findings) != 1 || report.Findings[0].Code != code {
			return fmt.Errorf("it exits with %d and finds %+v (%v)", status, report.Findings, err)
		}
		found = report.Findings[0]
		return nil
	})
	return found
}

// fault is something to plant on a host, and what doctor must make of it.
type fault struct {
	name, code string
	plant      string
	// shows is a pattern for the finding as it is printed.
	shows string
	// mend does what a remedy in words says. Without it, the finding's commands are run.
	mend func(*testing.T, finding)
	// cleanUp takes away the rest of what was planted.
	cleanUp string
}

func (f fault) mustBeFoundAndMended(t *testing.T, host *lab.Host, doctor string) {
	t.Helper()
	defer host.Run(t, f.cleanUp)
	host.Run(t, f.plant)
	found := mustFind(t, host, doctor, f.code)
	text := printedBy(t, host, "sh", "-c", doctor)
	t.Log("\n" + text)
	mustAgree(t, host)
	mustMention(t, text, "^"+f.code+": ", f.shows, regexp.QuoteMeta(found.Remedy))
	if f.mend != nil {
		f.mend(t, found)
	} else {
		host.Run(t, strings.Join(found.Commands, "\n"))
	}
	mustFind(t, host, doctor, "")
}

func running(host *lab.Host, script string) func(*testing.T, finding) {
	return func(t *testing.T, _ finding) { host.Run(t, script) }
}

func TestDoctorBeforeAnInstall(t *testing.T) {
	t.Parallel()
	s := newSite(t, homeIPv4)
	host := s.Lab.Host(t, "fresh", s.Home)
	host.Run(t, "mkdir -p /lib/modules; mount -t tmpfs none /lib/modules")
	mustFind(t, host, "skerry check-config", "")
	if left := host.Run(t, "ls -d /run/skerry /var/lib/skerry 2>/dev/null || true; nft list tables; ip -br link | grep -v '^lo\\|^eth0' || true"); left != "" {
		t.Errorf("doctor has left:\n%s", left)
	}
	takingTheFreeRange := func(t *testing.T, found finding) {
		host.Run(t, "mkdir -p /etc/skerry; echo "+regexp.MustCompile(`cluster-cidr: \S+`).FindString(found.Remedy)+" >>"+lab.ConfigFile)
	}
	for _, f := range []fault{
		{name: "a cgroup is not mounted", code: "no-cgroup", plant: hideCPUSet, shows: "cpuset", mend: func(t *testing.T, found finding) {
			// Under cgroup v2 the remedy is a reboot.
			host.Run(t, cmp.Or(strings.Join(found.Commands, "\n"), "umount /sys/fs/cgroup/cgroup.controllers"))
		}},
		{name: "a module is missing", code: "kernel-feature", shows: "lacks overlay", plant: `grep -v overlay /proc/filesystems >/run/filesystems
			mount --bind /run/filesystems /proc/filesystems
			printf '#!/bin/sh\n[ $1 = overlay ] && umount /proc/filesystems' >/usr/local/sbin/modprobe; chmod +x /usr/local/sbin/modprobe`},
		{name: "rules in both modes", code: "iptables-both-modes", shows: `iptables-legacy table filter, chain INPUT: .*--dport 23`,
			plant:   `iptables-nft -A INPUT -p tcp --dport 21 -j DROP; iptables-legacy -A INPUT -p tcp --dport 23 -m comment --comment 'it'\''s "$(touch /run/ran)"' -j DROP`,
			cleanUp: "iptables-nft -F; test ! -e /run/ran"},
		{name: "ufw denies by default", code: "ports-closed", shows: `6443/tcp \(API\)(?s:.*)ufw allow 8472/udp`,
			plant: "ipt=iptables-nft\n" + ufwsRules + `
			printf '#!/bin/sh\niptables-nft -A ufw-user-input -p ${2#*/} --dport ${2%%/*} -j ACCEPT' >/usr/local/sbin/ufw; chmod +x /usr/local/sbin/ufw`,
			cleanUp: "nft flush ruleset"},
		{name: "ports that the configuration asks for are denied", code: "ports-closed", shows: `2380/tcp \(etcd\).*10251/tcp \(kubelet\)`,
			plant: `iptables-nft -A INPUT -p tcp -m multiport --dports 2380,10250,10251 -j DROP
			mkdir -p /etc/skerry; printf 'cluster-init: true\nkubelet-arg: port=10251\n' >` + lab.ConfigFile,
			cleanUp: "nft flush ruleset; rm -f " + lab.ConfigFile},
		{name: "the host is in cluster-cidr", code: "range-collision", plant: "ip address add 10.42.7.1/24 dev eth0", shows: "10.42.7.0/24",
			mend: takingTheFreeRange, cleanUp: "ip address delete 10.42.7.1/24 dev eth0; rm -f " + lab.ConfigFile},
		{name: "a route covers the ranges", code: "range-covered", plant: "ip route add 10.42.0.0/15 via 192.168.1.1; mkdir -p /etc/skerry; echo 'service-cidr: 10.99.0.0/16' >" + lab.ConfigFile,
			shows: "10.42.0.0/15", mend: takingTheFreeRange, cleanUp: "ip route delete 10.42.0.0/15; rm " + lab.ConfigFile},
		{name: "a slip in the configuration", code: "config-bad-value", plant: "mkdir -p /etc/skerry; echo 'flannel-backend: vlxan' >" + lab.ConfigFile,
			shows: "config.yaml:1", mend: running(host, "sed -i s/vlxan/vxlan/ "+lab.ConfigFile), cleanUp: "rm " + lab.ConfigFile},
		{name: "k3s was here", code: "k3s-leftovers", shows: "KUBE-ROUTER-INPUT(?s:.*)k3s.service starts",
			plant: `iptables-nft -N KUBE-ROUTER-INPUT; iptables-nft -A INPUT -m comment --comment "kube-router netpol" -j KUBE-ROUTER-INPUT
			iptables-nft -t nat -N FLANNEL-POSTRTG; iptables-nft -t nat -A POSTROUTING -j FLANNEL-POSTRTG; iptables-nft -t nat -A FLANNEL-POSTRTG -s 10.42.0.0/16 -j MASQUERADE
			mkdir -p /etc/systemd/system/multi-user.target.wants; ln -s ../k3s.service /etc/systemd/system/multi-user.target.wants/`},
		{name: "Calico was here", code: "cni-leftovers", shows: "vxlan.calico(?s:.*)cali-FORWARD",
			plant: `ip link add vxlan.calico type vxlan id 4096 dstport 4789; iptables-legacy -N cali-FORWARD; iptables-legacy -A FORWARD -j cali-FORWARD`},
	} {
		t.Run(f.name, func(t *testing.T) { f.mustBeFoundAndMended(t, host, "skerry doctor") })
	}
	t.Run("a program has the API's port", func(t *testing.T) {
		holder := host.Serve(t, ":6443")
		fault{code: "port-taken", shows: `6443/TCP.*probe \(pid \d+\)`, mend: func(t *testing.T, _ finding) { holder.Stop(t) }}.mustBeFoundAndMended(t, host, "skerry doctor")
	})
	t.Run("the kernel has no nf_tables", func(t *testing.T) {
		mustMention(t, mustFind(t, host, "probe without-nftables skerry doctor", "kernel-feature").Cause, "nf_tables")
	})
	t.Run("the clocks differ", func(t *testing.T) { mustFindClockSkew(t, host, s.LANClient) })
	t.Run("there is no memory cgroup", func(t *testing.T) {
		host.RemoveMemoryCgroup(t)
		mustMention(t, mustFind(t, host, "skerry doctor", "no-memory-cgroup").Remedy, "cgroup_enable=memory")
		host.Reboot(t)
		mustFind(t, host, "skerry doctor", "")
	})
}

const hideCPUSet = `cd /sys/fs/cgroup
if [ -e cgroup.controllers ]; then sed s/cpuset// cgroup.controllers >/run/controllers; mount --bind /run/controllers cgroup.controllers; else umount cpuset; fi`

// A namespace has no wall clock of its own, so a stand-in for the server tells another time.
func mustFindClockSkew(t *testing.T, host, other *lab.Host) {
	doctor := "skerry doctor --role agent --token abc --server https://" + other.Addrs().At(6443)
	waiting := host.Start(t, "skerry", "agent", "--token", "abc", "--server", "https://"+other.Addrs().At(6443))
	waiting.WaitFor(t, "cannot reach the server")
	mustFind(t, host, doctor, "server-unreachable")
	waiting.Stop(t)
	var ahead atomic.Int64
	ahead.Store(int64(10 * time.Minute))
	server := &httptest.Server{TLS: &tls.Config{}, Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Date", time.Now().Add(time.Duration(ahead.Load())).UTC().Format(http.TimeFormat))
	})}}
	if err := other.Net().Do(func() (err error) {
		server.Listener, err = net.Listen("tcp", other.Addrs().At(6443))
		return err
	}); err != nil {
		t.Fatal(err)
	}
	server.StartTLS()
	defer server.Close()
	fault{code: "clock-skew", shows: `(9m5\ds|10m0s) behind`, mend: func(*testing.T, finding) { ahead.Store(0) }}.mustBeFoundAndMended(t, host, doctor)
}

// clinic is a cluster to plant faults in. Its backend is host-gw, which does not measure paths.
type clinic struct {
	*site
	ns  *lab.Namespace
	web *lab.Pod
}

const clinicPort = 8080

func TestDoctorOnARunningCluster(t *testing.T) {
	t.Parallel()
	c := clinic{site: newSite(t, homeIPv4)}
	c.Cluster = lab.StartServer(t, c.Lab.Host(t, "server", c.Home), lab.Options{Config: offline + "flannel-backend: host-gw\nsupervisor-metrics: true\ntoken: " + clinicToken})
	c.Agent = c.Join(t, c.Lab.Host(t, "agent", c.Home), lab.Options{Config: "supervisor-metrics: true"})
	c.WaitReady(t)
	c.ns = c.Namespace(t)
	c.ns.Service(t, "web", corev1.ServiceTypeLoadBalancer, clinicPort, only(corev1.ProtocolTCP))
	c.web = c.ns.Pod(t, "web", c.Agent)
	mustAnswer(t, "the Service", c.LANClient, c.Server.Addrs(), clinicPort, "web", c.LANClient.Addrs())
	mustFind(t, c.Server.Host, "skerry doctor", "")
	mustFind(t, c.Agent.Host, "skerry doctor", "")
	for _, f := range c.faults() {
		t.Run(f.name, func(t *testing.T) { f.mustBeFoundAndMended(t, c.Server.Host, "skerry doctor") })
	}
	t.Run("what the user writes is not ignored", c.testIgnoredFiles)
	t.Run("a program holds a Service's port", c.testHeldPort)
	t.Run("two Services want one port", c.testPortConflict)
	t.Run("two links on one LAN", c.testReversePath)
	t.Run("a narrow link", c.testBlackHole)
	t.Run("trace names the rule", c.testTracedRules)
	t.Run("a client that its node masquerades", c.testMasqueradedClient)
	t.Run("a firewall stops the return path's device", c.testClosedReturnPathDevice)
	t.Run("metrics", c.testMetrics)
	t.Run("bundle", c.testBundle)
	t.Run("connectivity shows a broken path", c.testBrokenPath)
	t.Run("outcomes", c.testOutcomes)
	t.Run("a peer is unplugged", c.testLostPeer)
	t.Run("skerry is down", c.testDown)
	t.Run("a certificate is about to end", c.testExpiry)
}

func (c clinic) faults() []fault {
	const natTable = "nft 'add table inet stray; add chain inet stray nat { type nat hook %s; }; add rule inet stray nat %s'"
	const noTable = "nft delete table inet stray"
	return []fault{
		{name: "a masquerade in legacy", code: "stray-masquerade", shows: "iptables-legacy table nat, chain POSTROUTING: -o eth0 -j MASQUERADE",
			plant:   "iptables-legacy -t nat -A POSTROUTING -s 172.17.0.0/16 ! -o docker0 -j MASQUERADE; iptables-legacy -t nat -A POSTROUTING -o eth0 -j MASQUERADE",
			cleanUp: "iptables-legacy -t nat -F"},
		{name: "a masquerade in nft", code: "stray-masquerade", plant: "ipt=iptables-nft; " + strayMasquerade, shows: "iptables-nft table nat.*--ctorigdstport 8000:8099"},
		{name: "an early masquerade in nftables", code: "stray-masquerade", shows: "to Service .*/web(?s:.*)inet stray, chain nat: ip saddr 192.168.1.0/24 masquerade",
			plant: fmt.Sprintf(natTable, "postrouting priority 0", "ip saddr 192.168.1.0/24 masquerade"), cleanUp: noTable},
		{name: "a DNAT in legacy", code: "stray-dnat", shows: "from pods to Services(?s:.*)--dport 53 -j DNAT",
			plant: "iptables-legacy -t nat -A PREROUTING -p udp --dport 53 -j DNAT --to-destination 192.168.1.1"},
		{name: "a DNAT in nft", code: "stray-dnat", shows: "between pods(?s:.*)-j REDIRECT", plant: "iptables-nft -t nat -A PREROUTING -p tcp --dport 80 -j REDIRECT --to-ports 3128"},
		{name: "an early DNAT in nftables", code: "stray-dnat", shows: "iifname \"eth0\" tcp dport 8080 dnat",
			plant: fmt.Sprintf(natTable, "prerouting priority -120", "iifname eth0 tcp dport 8080 dnat ip to 192.168.1.99"), cleanUp: noTable},
		{name: "a port is denied by name", code: "ports-closed", shows: `10250/tcp \(kubelet\) from ` + c.Agent.IP().String(),
			plant: "iptables-nft -I INPUT -p tcp --dport 10250 -j REJECT", cleanUp: "iptables-nft -D INPUT -p tcp --dport 10250 -j REJECT; iptables-nft -D INPUT -p tcp --dport 10250 -j ACCEPT"},
		{name: "nftables drops what is forwarded", code: "forwarding-closed", shows: "inet stray, chain through: policy drop",
			plant: "nft 'add table inet stray; add chain inet stray through { type filter hook forward priority 0; policy drop; }'", cleanUp: noTable},
		{name: "a denied port is published", code: "firewall-bypassed", shows: `8080/tcp \(Service .*/web\)(?s:.*)chain in: policy drop`,
			plant: `nft 'add table inet stray; add chain inet stray in { type filter hook input priority 0; policy drop; }
				add rule inet stray in tcp dport != 8080 accept; add rule inet stray in meta l4proto != tcp accept'`, cleanUp: noTable},
		{name: "the firewall denies a Service's port by name", code: "service-blocked", shows: `/web(?s:.*)tcp dport { 22, 8080 } drop`,
			plant: "nft 'add table inet stray; add chain inet stray in { type filter hook input priority 0; }; add rule inet stray in tcp dport { 22, 8080 } drop'",
			mend:  running(c.Server.Host, noTable)},
		{name: "forwarding is off", code: "forwarding-off", plant: "sysctl -w net.ipv4.conf.eth0.forwarding=0", shows: "net.ipv4.conf.eth0.forwarding is 0"},
		{name: "the host asks the cluster's DNS", code: "resolver-loop", plant: "cp /etc/resolv.conf /run/resolv.conf; echo nameserver 10.43.0.10 >/etc/resolv.conf",
			shows: "/etc/resolv.conf names 10.43.0.10", mend: running(c.Server.Host, "cat /run/resolv.conf >/etc/resolv.conf")},
	}
}

func (c clinic) testHeldPort(t *testing.T) {
	defer c.Server.Serve(t, ":8090").Stop(t)
	c.ns.Service(t, "late", corev1.ServiceTypeLoadBalancer, 8090, only(corev1.ProtocolTCP), selecting("web"))
	defer c.Kubectl(t, "delete", "--namespace", c.ns.Name, "service", "late")
	fault{code: "port-held", shows: `/late: port 8090/TCP on node server .* is held by probe \(pid \d+\)(?s:.*)choose another port`, mend: func(t *testing.T, found finding) {
		text := printedBy(t, c.Server.Host, "skerry", "status")
		mustMention(t, text, `8090/TCP +Service \S+/late +nobody +probe \(pid \d+\)`)
		c.movingPortOf("late", 8091)(t, found)
	}}.mustBeFoundAndMended(t, c.Server.Host, "skerry doctor")
}

func (c clinic) testPortConflict(t *testing.T) {
	c.ns.Service(t, "younger", corev1.ServiceTypeLoadBalancer, clinicPort, only(corev1.ProtocolTCP), selecting("web"),
		annotated("skerry.io/servicelb-listen", c.Server.IP().String()))
	defer c.Kubectl(t, "delete", "--namespace", c.ns.Name, "service", "younger")
	fault{code: "port-conflict", shows: `/younger: .* belongs to the older Service \S+/web`, mend: c.movingPortOf("younger", 8092)}.
		mustBeFoundAndMended(t, c.Server.Host, "skerry doctor")
}

func (c clinic) movingPortOf(service string, port int) func(*testing.T, finding) {
	return func(t *testing.T, _ finding) {
		c.Kubectl(t, "patch", "--namespace", c.ns.Name, "service", service, "--type=json", "-p", fmt.Sprintf(`[{"op":"replace","path":"/spec/ports/0/port","value":%d}]`, port))
	}
}

func (c clinic) testExpiry(t *testing.T) {
	c.Agent.WaitStarted(t)
	// With the node's own key, since it mends a certificate that does not go with that.
	block, _ := pem.Decode([]byte(c.Agent.ReadFile(t, lab.DataDir+"/agent/pki/client-kube-proxy.key")))
	key := succeed(x509.ParseECPrivateKey(block.Bytes))(t)
	template := &x509.Certificate{NotAfter: time.Now().Add(24 * time.Hour)}
	cert := succeed(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))(t)
	c.Agent.WriteFile(t, lab.DataDir+"/agent/pki/client-kube-proxy.crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})))
	fault{code: "certificate-expiring", shows: "client-kube-proxy.crt is valid until", mend: func(t *testing.T, _ finding) { c.Agent.Restart(t) }}.
		mustBeFoundAndMended(t, c.Agent.Host, "skerry doctor")
}

func (c clinic) testReversePath(t *testing.T) {
	c.Server.Run(t, "sysctl -w net.ipv4.conf.all.rp_filter=1 net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.default.rp_filter=0")
	defer c.Server.Run(t, "sysctl -w net.ipv4.conf.all.rp_filter=0")
	mustFind(t, c.Server.Host, "skerry doctor", "")
	second := c.Server.Connect(t, c.Home)
	defer second.Delete(t)
	fault{code: "rp-filter-strict", shows: "arrives on eth1, and the route back is by eth0",
		mend: func(t *testing.T, found finding) {
			flags := fmt.Sprintf("--from %s --to %s --in eth1", c.LANClient.IP(), second.Addrs.At(clinicPort))
			mustPredict(t, c.Server.Host, flags, "dropped", netip.Addr{})
			if answer, err := c.LANClient.Ask("tcp", second.Addrs.At(clinicPort)); err == nil {
				t.Errorf("the filter does no harm: %+v", answer)
			}
			c.Server.Run(t, found.Commands[0])
			mustAnswer(t, "the second link", c.LANClient, second.Addrs, clinicPort, "web", nil)
		}}.mustBeFoundAndMended(t, c.Server.Host, "skerry doctor")
}

func (c clinic) testBlackHole(t *testing.T) {
	c.Agent.NICs[0].Narrow(t, 1400)
	defer c.Agent.NICs[0].Narrow(t, 1500)
	fault{code: "mtu-black-hole", shows: `pings of 1(39\d|40\d) bytes come back`, cleanUp: "ip link set eth0 mtu 1500"}.
		mustBeFoundAndMended(t, c.Server.Host, "skerry doctor")
}

func (c clinic) testLostPeer(t *testing.T) {
	c.Agent.NICs[0].Unplug(t)
	const shows = "from agent(?s:.*)see whether that machine is on"
	fault{code: "peer-unreachable", shows: shows, mend: func(t *testing.T, _ finding) {
		flags := fmt.Sprintf("--from %s --to %s", c.LANClient.IP(), c.Server.Addrs().At(clinicPort))
		mustBeUnknown(t, c.Server.Host, flags, "node agent does not answer")
		c.awaitServed(t, "web", "False BackendSilent")
		c.Agent.NICs[0].Plug(t)
	}}.
		mustBeFoundAndMended(t, c.Server.Host, "skerry doctor")
}

func (c clinic) testDown(t *testing.T) {
	if err := syscall.Kill(c.Agent.PID(t, "internal kubelet"), syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	mustTell(t, c.Agent.Host, "process-exited: kubelet was killed.*dmesg")
	c.Agent.Skerry.Stop(t)
	mustFind(t, c.Server.Host, "skerry doctor", "tunnel-down")
	text, status, err := exitOf(c.Agent.Host, "skerry", "status")
	if status != 3 {
		t.Errorf("status exits with %d (%v)", status, err)
	}
	mustMention(t, text, "agent: agent, .*not running", "pods +"+c.PodRanges(t, c.Agent)[0].String()+" by host-gw")
	c.Agent.Run(t, "iptables-legacy -t nat -A POSTROUTING -o eth0 -j MASQUERADE")
	text = printedBy(t, c.Agent.Host, "skerry", "doctor")
	mustMention(t, text, "stray-masquerade: ", "not-running: ", "2 findings")
	fault{code: "not-running", plant: "iptables-legacy -t nat -F", shows: "Not checked: Services", mend: func(t *testing.T, _ finding) { c.Agent.Up(t) }}.
		mustBeFoundAndMended(t, c.Agent.Host, "skerry doctor")
	mustFind(t, c.Server.Host, "skerry doctor", "")
}
