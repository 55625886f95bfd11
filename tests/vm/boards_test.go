package vm

import (
	"flag"
	"os"
	"testing"

	"skerry/tests/lab"
)

var arm64Binary = flag.String("arm64", "", "the `file` of an arm64 build")

// mustServeDNS publishes the one pod that every cluster has, and asks it from outside.
func (g *guest) mustServeDNS(t *testing.T) {
	g.run(t, "skerry kubectl -n kube-system expose deployment coredns --name dns --type LoadBalancer --protocol UDP --port 53")
	lab.Eventually(t, "an answer from the pod", func() error {
		_, err := g.terminal.Exec("sh", "-c", "busybox nslookup -type=a kubernetes.default.svc.cluster.local "+guestAddr+" | grep 10.43.0.1")
		return err
	})
}

func TestAServerWith512MB(t *testing.T) {
	l := lab.New(t)
	home := l.LAN(t, "192.168.1.0/24")
	g := bootKernel(t, l, home, l.Host(t, "client", home), "6.1", 512)
	g.run(t, "curl -fsS "+g.terminal.ServeRelease(t).URL+"/install.sh | sh -s - server --disable traefik", "server vm is ready")
	g.mustServeDNS(t)
	g.run(t, "skerry snapshot save; systemctl restart skerry")
	lab.Eventually(t, "the API to answer, and doctor to find nothing", func() error {
		_, err := g.exec(t, "kubectl get --raw /readyz; skerry doctor")
		return err
	})
	t.Log(g.run(t, "free -m; grep oom_kill /proc/vmstat; kubectl get node vm -o jsonpath={.status.allocatable.memory}", "oom_kill 0\n", `\n1\d{5}Ki$`))
}

func TestArm64ServesAPod(t *testing.T) {
	if *arm64Binary == "" {
		t.Skip("this runs in `make test-arm64`")
	}
	binary, err := os.ReadFile(*arm64Binary)
	if err != nil {
		t.Fatal(err)
	}
	l := lab.New(t)
	home := l.LAN(t, "192.168.1.0/24")
	g := newGuest(t, l, home, l.Host(t, "client", home))
	g.hypervisor.Start(t, "qemu-system-aarch64", "-accel", "tcg,thread=multi", "-machine", "virt", "-cpu", "cortex-a72",
		"-smp", "2", "-m", "4096", "-display", "none", "-kernel", g.image+"/vmlinuz-arm64", "-initrd", g.image+"/initrd-arm64",
		"-append", "console=ttyAMA0 net.ifnames=0 mitigations=off", "-serial", "file:/var/log/console.log",
		"-netdev", "tap,id=lan,ifname=tap0,script=no,downscript=no", "-device", "virtio-net-pci,netdev=lan,romfile=")
	g.awaitBoot(t)
	release := g.terminal.ServeRelease(t)
	release.Put("/arm64", binary)
	g.run(t, "uname -m; cd /usr/local/bin; wget -qO skerry "+release.URL+"/arm64; chmod +x skerry; "+
		"setsid skerry server --disable traefik >/tmp/log 2>&1 </dev/null &", "aarch64")
	lab.Eventually(t, "the server to be ready", func() error {
		_, err := g.exec(t, "grep 'server vm is ready' /tmp/log || { cat /tmp/log; false; }")
		return err
	})
	g.mustServeDNS(t)
	t.Log(g.run(t, "cat /tmp/log"))
}
