// Package vm tests skerry on an emulated Debian machine, for what namespaces cannot give: real
// systemd, cgroup v2 and the kernel's WireGuard.
package vm

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"skerry/tests/lab"
)

const (
	// guestAddr is set in the image.
	guestAddr   = "192.168.1.50"
	scriptLimit = 10 * time.Minute
	ampleMiB    = 3072
)

// guest is the emulated machine, on a LAN of the lab.
type guest struct {
	// terminal is a host from which its shell is reached.
	terminal      *lab.Host
	hypervisor    *lab.Host
	emulator      *lab.Process
	image, kernel string
	// addr is where its shell listens.
	addr string
	mib  int
}

func boot(t *testing.T, l *lab.Lab, lan *lab.LAN, terminal *lab.Host) *guest {
	return bootKernel(t, l, lan, terminal, "6.1", ampleMiB)
}

func bootKernel(t *testing.T, l *lab.Lab, lan *lab.LAN, terminal *lab.Host, kernel string, mib int) *guest {
	g := newGuest(t, l, lan, terminal)
	g.kernel, g.mib = kernel, mib
	g.hypervisor.Run(t, "qemu-img create -q -f qcow2 -F raw -b '"+g.image+"/root.img' /var/lib/disk.qcow2")
	g.powerOn(t)
	return g
}

func newGuest(t *testing.T, l *lab.Lab, lan *lab.LAN, terminal *lab.Host) *guest {
	image := os.Getenv("SKERRY_VM_IMAGE")
	if image == "" {
		t.Fatal("SKERRY_VM_IMAGE is not set: run this through `make test-vm`")
	}
	hypervisor := l.Host(t, "hypervisor", lan)
	hypervisor.Run(t, "ip tuntap add tap0 mode tap; ip link add br0 up type bridge; ip link set tap0 up master br0; ip link set eth0 master br0")
	return &guest{terminal: terminal, hypervisor: hypervisor, image: image, addr: guestAddr}
}

// cutPower loses all that the machine has not yet sent to its disk.
func (g *guest) cutPower(t *testing.T) { g.emulator.Kill(t) }

func (g *guest) powerOn(t *testing.T) {
	// An older CPU and a trusted TSC are much faster to emulate.
	g.emulator = g.hypervisor.Start(t, "qemu-system-x86_64", "-accel", "tcg,thread=multi", "-cpu", "Nehalem",
		"-smp", "2", "-m", fmt.Sprint(g.mib), "-display", "none",
		"-kernel", g.image+"/vmlinuz-"+g.kernel, "-initrd", g.image+"/initrd-"+g.kernel,
		"-append", "root=/dev/vda rw console=ttyS0 net.ifnames=0 mitigations=off tsc=reliable clocksource=tsc systemd.journald.forward_to_console=1",
		"-drive", "file=/var/lib/disk.qcow2,if=virtio,cache=unsafe", "-serial", "file:/var/log/console.log",
		"-nic", "tap,ifname=tap0,script=no,downscript=no,model=virtio-net-pci")
	g.awaitBoot(t)
}

func (g *guest) awaitBoot(t *testing.T) {
	lab.Eventually(t, "the machine to boot", func() error {
		_, err := g.exec(t, "true")
		return err
	})
}

func (g *guest) console(t *testing.T) string { return g.hypervisor.ReadFile(t, "/var/log/console.log") }

func (g *guest) exec(t *testing.T, script string) (string, error) {
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
	defer cancel()
	conn, err := g.terminal.DialContext(ctx, "tcp", g.addr+":23")
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(scriptLimit))
	_, _ = io.WriteString(conn, script)  // Reading the answer fails too.
	_ = conn.(*net.TCPConn).CloseWrite() // As above.
	answer, err := io.ReadAll(conn)
	out, succeeded := strings.CutSuffix(string(answer), "status 0\n")
	if !succeeded {
		return out, fmt.Errorf("%s: %v:\n%s", script, err, answer)
	}
	return out, nil
}

// run runs a script that must succeed, and whose output must match every pattern.
func (g *guest) run(t *testing.T, script string, patterns ...string) string {
	t.Helper()
	out, err := g.exec(t, script)
	if err != nil {
		t.Fatal(err)
	}
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(out) {
			t.Errorf("%s does not print %q:\n%s", script, pattern, out)
		}
	}
	return out
}
