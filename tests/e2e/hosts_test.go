package e2e

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"skerry/tests/lab"
)

func TestADataDirectoryThatCannotRunPodsIsRefused(t *testing.T) {
	onlyInTheLongRun(t)
	t.Parallel()
	l := lab.New(t)
	host := l.Host(t, "server", l.LAN(t, homeIPv4))
	host.Run(t, `cd /var/lib; mkdir lower upper work layered closed
		mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work overlay layered; mount -t tmpfs -o noexec tmpfs closed`)
	mustFail(t, host, "skerry server --data-dir /var/lib/closed/data", "mounted noexec")
	mustFail(t, host, "skerry server --data-dir /var/lib/layered/data", "layers cannot be mounted.*snapshotter: native")
}

func TestSELinuxAndAnAgentAheadOfItsServerAreReported(t *testing.T) {
	onlyInTheLongRun(t)
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN(t, homeIPv4)
	server, agent := l.Host(t, "server", lan), l.Host(t, "agent", lan)
	server.Run(t, `mkdir -p /run/fs/cgroup /run/fs/selinux; printf 1 >/run/fs/selinux/enforce
		mount --rbind /sys/fs/cgroup /run/fs/cgroup; mount --rbind /run/fs /sys/fs`)
	c := lab.StartServer(t, server, lab.Options{Config: offline})
	c.WaitReady(t)
	awaitFindings(t, server, "selinux-unconfined")
	c.Server.Options.Config += "selinux: false"
	c.Server.Restart(t)
	mustShow(t, server, "skerry doctor || true", "selinux-unconfined", false)

	own := regexp.MustCompile(`v1\.(\d+)\.\S+`).FindStringSubmatch(server.Run(t, "skerry version"))
	next := strings.Replace(own[0], own[1], strconv.Itoa(succeed(strconv.Atoi(own[1]))(t)+1), 1)
	ahead := filepath.Join(t.TempDir(), "skerry")
	if err := os.WriteFile(ahead, bytes.ReplaceAll(succeed(os.ReadFile(lab.Binary()))(t), []byte(own[0]), []byte(next)), 0o700); err != nil {
		t.Fatal(err)
	}
	agent.UseBinary(t, ahead)
	c.Join(t, agent, lab.Options{}).Skerry.WaitFor(t, "upgrade the servers: they go before the agents")
}
