package lab

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"skerry/tests/lab/bounded"
	"skerry/tests/lab/machine"
)

func wantSeenAs(t *testing.T, from *Host, targets, want Addrs) {
	t.Helper()
	for _, target := range targets {
		for _, network := range []string{"tcp", "udp"} {
			if got := Reach(t, from, network, At(target, 80)).Client; got != want.Like(target) {
				t.Errorf("%s saw %s as %s over %s, want %s", target, from.Name, got, network, want.Like(target))
			}
		}
	}
}

func TestKernelHostsAreMachinesOfTheirOwn(t *testing.T) {
	t.Setenv("HTTPS_PROXY", "http://proxy.test")
	l := New(t)
	lan := l.LAN(t, "192.168.1.0/24", "fd00:1::/64")
	a, b := l.Host(t, "a", lan), l.Host(t, "b", lan)
	const marks = "/etc/lab-mark /opt/lab-mark /usr/lab-mark /run/lab-mark /var/lib/lab-mark /var/log/lab-mark"
	a.Run(t, "touch "+marks+"; echo 4242 >/proc/sys/kernel/keys/root_maxkeys")
	for _, mark := range strings.Fields(marks) {
		b.Run(t, "test ! -e "+mark)
		if _, err := os.Stat(mark); err == nil {
			t.Errorf("%s reached the real machine", mark)
		}
	}
	got := b.Run(t, `hostname; cat /etc/resolv.conf; ls /sys/class/net | grep eth; echo "proxy=$HTTPS_PROXY"
		grep -c 4242 /proc/sys/kernel/keys/root_maxkeys || true; grep -c skerry-lab /proc/self/cgroup || true`)
	if want := "b\nnameserver 192.168.1.1\neth0\nproxy=\n0\n0\n"; got != want {
		t.Errorf("b sees\n%s\nwant\n%s", got, want)
	}

	server := a.Serve(t, ":80")
	wantSeenAs(t, b, a.Addrs(), b.Addrs())
	if pid := a.PID(t, "probe serve"); pid != server.PID() {
		t.Errorf("found process %d, want %d", pid, server.PID())
	}
	a.Reboot(t)
	server.Wait(t)
	a.Run(t, "test -e /etc/lab-mark; test -e /var/lib/lab-mark; test ! -e /run/lab-mark")
	server = a.Serve(t, ":80")
	a.NICs[0].Renumber(t)
	wantSeenAs(t, b, a.Addrs(), b.Addrs())
	if status := server.Stop(t); status != 0 {
		t.Errorf("the probe stopped with status %d:\n%s", status, server.Output())
	}
}

func TestKernelRoutersAndVPNs(t *testing.T) {
	l := New(t)
	internet := l.LAN(t, "203.0.113.0/24", "2001:db8::/64")
	outside := l.Host(t, "outside", internet)
	outside.Serve(t, ":80")

	office := l.LAN(t, "192.168.2.0/24", "fd00:2::/64")
	l.Router(t, "plain", office, internet, NoNAT)
	desk := l.Host(t, "desk", office)
	wantSeenAs(t, desk, outside.Addrs(), desk.Addrs())

	home := l.LAN(t, "192.168.1.0/24", "fd00:1::/64")
	router := l.Router(t, "router", home, internet, PortPreservingNAT)
	laptop, cloud := l.Host(t, "laptop", home), l.Host(t, "cloud", home)
	wantSeenAs(t, laptop, outside.Addrs(), router.Addrs())
	router.ChangePublicAddress(t)
	wantSeenAs(t, laptop, outside.Addrs(), router.Addrs())

	public := router.OneToOne(t, cloud)
	cloud.Serve(t, ":80")
	wantSeenAs(t, cloud, outside.Addrs(), public)
	wantSeenAs(t, laptop, outside.Addrs(), router.Addrs())
	wantSeenAs(t, outside, public, outside.Addrs())
	if answer, err := laptop.Ask("tcp", public.At(80)); err == nil {
		t.Errorf("the router hairpins: %v", answer)
	}

	router.ServeDNS(t, home.Gateway()[0], map[string]Addrs{"outside.test": outside.Addrs()})
	if got := laptop.Run(t, "probe dns outside.test"); len(strings.Fields(got)) != 2 {
		t.Errorf("outside.test resolves to %q, want %v", got, outside.Addrs())
	}

	vpn := l.VPN(t, "vpn0", "100.64.0.0/10", "fd7a:115c:a1e0::/48")
	targets := vpn.Join(t, cloud)
	wantSeenAs(t, desk, targets, vpn.Join(t, desk))
	for _, target := range targets {
		must(t, desk.Download(At(target, 80), 3<<20))
		must(t, desk.Echo(At(target, 80), 4000))
	}
}

func TestKernelNATsKeepOrRandomisePorts(t *testing.T) {
	for translation, wantKept := range map[Translation]bool{PortPreservingNAT: true, PortRandomisingNAT: false} {
		l := New(t)
		internet, home := l.LAN(t, "203.0.113.0/24"), l.LAN(t, "192.168.1.0/24")
		outside := l.Host(t, "outside", internet)
		l.Router(t, "router", home, internet, translation)
		inside, receiver := l.Host(t, "inside", home), outside.Net().ListenPacket(t, "udp", ":80")
		kept := true
		for port := 4000; port < 4003; port++ {
			sender := inside.Net().ListenPacket(t, "udp", fmt.Sprintf(":%d", port))
			_, err := sender.WriteTo([]byte("x"), net.UDPAddrFromAddrPort(netip.AddrPortFrom(outside.IP(), 80)))
			must(t, err)
			must(t, receiver.SetDeadline(time.Now().Add(bounded.Limit())))
			_, from, err := receiver.ReadFrom(make([]byte, 1))
			must(t, err)
			kept = kept && from.(*net.UDPAddr).Port == port
		}
		if kept != wantKept {
			t.Errorf("translation %d kept ports: %t", translation, kept)
		}
	}
}

func TestKernelAKilledTestLeavesOnlyItsLogs(t *testing.T) {
	if os.Getenv("BE_KILLED") != "" {
		l := New(t)
		fmt.Println(l.site.Dir, l.Host(t, "a").Serve(t, ":80").PID())
		_, _ = io.Copy(io.Discard, os.Stdin) // It waits to be killed.
		return
	}
	victim := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	victim.Env = append(os.Environ(), "BE_KILLED=1")
	_, err := victim.StdinPipe()
	must(t, err)
	out, err := victim.StdoutPipe()
	must(t, err)
	must(t, victim.Start())
	var dir string
	var pid int
	must(t, bounded.Do(func() error { _, err := fmt.Fscan(bufio.NewReader(out), &dir, &pid); return err }))
	must(t, victim.Process.Kill())
	_ = bounded.Finish(victim) // It was killed.

	base, err := machine.BaseCgroups()
	must(t, err)
	traces := slices.Concat(base.Child(filepath.Base(dir)).ProcsFiles(), []string{dir, fmt.Sprintf("/proc/%d/exe", pid)})
	for _, trace := range traces {
		Eventually(t, trace+" to go", func() error {
			_, err := os.Stat(trace)
			return Expect(err != nil, "it is there")
		})
	}
	logs := logDir(t.Name() + "-interrupted")
	_, err = os.Stat(logs + "/a/probe-1.log")
	must(t, err)
	must(t, os.RemoveAll(logs))
}
