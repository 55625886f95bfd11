package e2e

import (
	"strings"
	"testing"

	"skerry/tests/lab"
)

// The released build can follow neither an upgrade nor a rotation of the CAs.
func TestCompatAFleetWithAReleasedAgent(t *testing.T) {
	released := compatTest(t)
	l := lab.New(t)
	p, lan, next := l.NewPublisher(t), l.LAN(t, "192.168.1.0/24"), lab.Version(t)
	next.Release++
	cluster := lab.StartServer(t, installBinary(t, l.Host(t, "server", lan)), asService(p.Config()+offline))
	server, host := cluster.Server, l.Host(t, "old", lan)
	host.UseBinary(t, released)
	old := cluster.Join(t, host, lab.Options{})
	cluster.WaitReady(t)
	pod := cluster.Namespace(t).Pod(t, "web", old)

	step(t, "an upgrade names it, and can leave it out", func(t *testing.T) {
		file := p.Real(t, next)
		mustRun(t, server.Host, 1, "skerry upgrade "+file, "old: it does not answer.*swap its binary by hand once")
		mustRun(t, server.Host, 0, "skerry upgrade --nodes server "+file, "1 of 1 nodes run")
		mustExecThrough(t, pod, server)
	})
	step(t, "a rotation names it, and keeps it working until it is forced", func(t *testing.T) {
		mustRun(t, server.Host, 0, "skerry certificate rotate-ca", "are off or too old, and have not followed: old")
		mustExecThrough(t, pod, server)
		mustFail(t, server.Host, "skerry certificate rotate-ca --finish", "old is off or too old")
		mustRun(t, server.Host, 0, "skerry certificate rotate-ca --finish --force", "are dropped")
		lab.Reach(t, server, "tcp", pod.Addrs.At(lab.Port))
	})
	t.Run("it comes back with a new binary and a new token", func(t *testing.T) {
		old.Skerry.Stop(t)
		old.UseBinary(t, lab.Binary())
		now := lab.Through(t, server)
		now.Token = strings.TrimSpace(server.ReadFile(t, lab.DataDir+"/server/agent-token"))
		again := now.Join(t, host, lab.Options{})
		again.WaitStarted(t)
		mustExecThrough(t, now.Namespace(t).Pod(t, "after", again), server)
	})
}
