package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"

	"skerry/pkg/release"
	"skerry/tests/lab"
)

const fleetLimit = 8 * time.Minute

func mustHaveInstalled(t *testing.T, version release.Version, nodes ...*lab.Node) {
	t.Helper()
	for _, node := range nodes {
		mustShow(t, node.Host, installed+" version; ls -A /opt/bin", `^skerry version `+regexp.QuoteMeta(version.String())+` .*\n.*\nskerry\n$`, true)
	}
}

func mustActAs(t *testing.T, minor uint, servers ...*lab.Node) {
	t.Helper()
	for _, server := range servers {
		mustShow(t, server.Host, "skerry kubectl get --raw /version", fmt.Sprintf(`"emulationMinor": ?"%d"`, minor), true)
	}
}

// The newer release is today's binary under the version of the next minor.
func TestFleetUpgrade(t *testing.T) {
	onlyInTheLongRun(t)
	t.Parallel()
	l := lab.New(t)
	p, older, newer := l.NewPublisher(t), lab.Version(t), lab.Version(t)
	newer.Minor++
	oldFile, newFile := p.Real(t, older), p.Real(t, newer)
	f := startFleet(t, l, p.Config()+"upgrade-allow-older: true\n", "", func(*lab.Host) {})
	a, b := f.servers[0], f.servers[1]
	stopLoad := f.startLoad(t, f.Nodes[:4]...)
	writesFlow, stopWrites := f.startWrites(t)

	step(t, "agents do not go before servers", func(t *testing.T) {
		mustRun(t, a.Host, 1, "skerry upgrade --dry-run --nodes far "+newFile, "agents would be ahead of the server")
	})
	step(t, "a server acts as the older Kubernetes, and so can go back", func(t *testing.T) {
		mustRun(t, b.Host, 0, "skerry upgrade --nodes b "+newFile, "Saved .*before-upgrade", "b: restarting", "1 of 1 nodes run")
		mustHaveInstalled(t, newer, b)
		mustActAs(t, older.Minor, b)
		mustShow(t, a.Host, "skerry node list", `\nb +server +Ready .*acts as the older Kubernetes`, true)
		mustRun(t, a.Host, 0, "skerry upgrade --nodes b "+oldFile, "1 of 1 nodes run")
		mustHaveInstalled(t, older, b)
		writesFlow(t)
	})
	step(t, "an object upgrades all, from a URL that only the servers reach", func(t *testing.T) {
		f.client.Start(t, "busybox", "httpd", "-f", "-p", "80", "-h", filepath.Join(p.Dir, "real"))
		f.client.Run(t, "nft add table ip web; nft add chain ip web in '{ type filter hook input priority 0; }'; "+
			"nft add rule ip web in tcp dport 80 ip saddr != { "+a.IP().String()+", "+b.IP().String()+", "+f.servers[2].IP().String()+" } drop")
		a.Run(t, "skerry upgrade cancel; skerry kubectl -n kube-system create configmap skerry-upgrade --from-literal=paused=true "+
			"--from-literal=batch=2 --from-literal=version="+newer.String()+" --from-literal=url=http://"+f.client.IP().String())
		mustShowWithin(t, fleetLimit, a.Host, "skerry upgrade status -o json", `"rolling"|"stopped"`)
		mustShow(t, a.Host, "skerry kubectl -n kube-system get configmap skerry-upgrade -o jsonpath={.data.status}", "paused: 0 of 5", true)
		mustRun(t, a.Host, 0, "skerry upgrade resume", "5 of 5 nodes run")
		mustHaveInstalled(t, newer, f.Nodes...)
		mustActAs(t, newer.Minor, f.servers...)
		for _, node := range f.Nodes {
			node.Run(t, `pgrep -f 'interna[l] wireguard' >/dev/null || exit 0 # The kernel has its own.
				test /proc/$(pgrep -f 'interna[l] wireguard')/exe -ef `+installed)
		}
		mustShow(t, a.Host, "ls "+lab.DataDir+"/server/releases", "^$", true)
		writesFlow(t)
	})
	stopWrites(t)
	stopLoad(t)
	t.Run("there is then no way back", func(t *testing.T) {
		mustRun(t, a.Host, 1, "skerry upgrade --dry-run "+older.String(), "cannot read its data")
	})
}

func TestABadUpgradeIsRefusedOrUndone(t *testing.T) {
	onlyInTheLongRun(t)
	t.Parallel()
	l := lab.New(t)
	p, built := l.NewPublisher(t), lab.Version(t)
	next := built
	next.Release++
	lan := l.LAN(t, "192.168.1.0/24")
	cluster := lab.StartServer(t, installBinary(t, l.Host(t, "server", lan)), asService(p.Config()+offline))
	server := cluster.Server
	// Nothing starts this one again but the old binary's watcher.
	agent := cluster.Join(t, installBinary(t, l.Host(t, "agent", lan)),
		lab.Options{Config: p.Config(), Wrapper: []string{"sh", "-c", "shift; " + installed + ` "$@"; sleep 9999`, "once"}})
	cluster.WaitReady(t)

	t.Run("refused", func(t *testing.T) { mustRefuseBadReleases(t, p, l.NewPublisher(t), server, next) })
	for name, c := range map[string]struct{ body, want string }{
		"crashing":    {"exit 3", "ended by itself"},
		"never ready": {"trap '' TERM; exec sleep 9999", "was not healthy within 30s"},
	} {
		step(t, name, func(t *testing.T) {
			file := p.Script(t, name, next, c.body)
			mustRun(t, server.Host, 1, "skerry upgrade --timeout 30s '"+file+"'", "has stopped: server: .*"+c.want+".*gone back")
			mustHaveInstalled(t, built, server)
			mustMention(t, server.Run(t, "skerry upgrade status"), `\nagent +false .* checked\n`)
			mustShow(t, server.Host, "skerry doctor -o json || true", "upgrade-stopped", true)
		})
	}
	real := p.Real(t, next)
	step(t, "a power cut in a server's turn", func(t *testing.T) {
		mustRun(t, server.Host, 0, "skerry upgrade --paused --nodes server "+real, "paused")
		server.Start(t, "skerry", "upgrade", "resume")
		mustShow(t, server.Host, "cat /etc/skerry/node/upgrade.json", `"trouble"`, true)
		server.Reboot(t)
		mustMention(t, server.Run(t, installed+" version"), strings.ReplaceAll(built.String(), "+", `\+`))
		server.Up(t)
		mustShow(t, server.Host, "skerry upgrade status", "finished: 1 of 1", true)
		mustHaveInstalled(t, next, server)
	})
	step(t, "an agent that no init starts again", func(t *testing.T) {
		mustRun(t, server.Host, 1, "skerry upgrade "+p.Script(t, "crashing", next, "exit 3"), "has stopped: agent: .*ended by itself")
		mustHaveInstalled(t, built, agent)
	})
	step(t, "a drain spares a pod that nothing would replace", func(t *testing.T) {
		ns := lab.Through(t, server).Namespace(t)
		ns.Pod(t, "bare", agent)
		mustRun(t, server.Host, 1, "skerry upgrade --drain "+real, "agent: it cannot be drained: .*"+ns.Name+"/bare")
		mustShow(t, server.Host, "skerry kubectl get node agent", "SchedulingDisabled", false)
		server.Run(t, "skerry kubectl -n "+ns.Name+" delete pod bare")
		mustRun(t, server.Host, 0, "skerry upgrade resume", "2 of 2 nodes run")
		mustShow(t, server.Host, "skerry kubectl get node agent", "SchedulingDisabled", false)
		mustHaveInstalled(t, next, agent)
	})
	t.Run("an older release", func(t *testing.T) {
		mustRun(t, server.Host, 1, "skerry upgrade --dry-run "+built.String(), "is older; .*upgrade-allow-older")
	})
}

func mustRefuseBadReleases(t *testing.T, p, stranger lab.Publisher, server *lab.Node, next release.Version) {
	version := next.String()
	unsigned, short := p.Script(t, "unsigned", next, ""), p.Script(t, "short", next, "# more")
	succeed(0, os.Remove(unsigned+".minisig"))(t)
	succeed(0, os.Truncate(short, 60))(t)
	skipping := next
	skipping.Minor += 2
	for args, want := range map[string]string{
		unsigned:                                 "has no signature",
		short:                                    "cut short",
		stranger.Script(t, "stranger", next, ""): "does not trust the key",
		p.Publish(t, "foreign", next, "riscv64", []byte("\x7fELF")):                    "no server has .* for " + runtime.GOARCH,
		p.Publish(t, "mislabelled", next, runtime.GOARCH, []byte("\x7fELF\x02\x01")):   "does not run on this machine",
		p.Publish(t, "renamed", next, runtime.GOARCH, []byte("#!/bin/sh\necho other")): "says \"other",
		skipping.String():                     "cannot skip a minor",
		"--nodes nobody " + version:           "there is no node",
		"--url http://127.0.0.1:9 " + version: "cannot download the release",
	} {
		mustRun(t, server.Host, 1, "skerry upgrade --dry-run "+args, want)
	}
	mustRun(t, server.Host, 0, "skerry upgrade --dry-run "+p.Script(t, "good", next, ""), "passed every check")
	mustShow(t, server.Host, "ls -A /opt/bin; skerry upgrade status", "^skerry\nNo upgrade", true)
}

func TestAClusterLeavesAnEmulatedKubernetes(t *testing.T) {
	onlyInTheLongRun(t)
	t.Parallel()
	l, minor := lab.New(t), lab.Version(t).Minor
	pinned := lab.Options{Config: offline, Args: []string{fmt.Sprintf("--kube-apiserver-arg=emulated-version=1.%d", minor-1)}}
	cluster := lab.StartServer(t, l.Host(t, "server", l.LAN(t, "192.168.1.0/24")), pinned)
	cluster.WaitReady(t)
	server, mark := cluster.Server, putMark(t, cluster, "emulated", "from the minor before")
	mustActAs(t, minor-1, server)
	server.Options.Args = nil
	server.Restart(t)
	// An older binary would still open the data.
	mustMention(t, server.ReadFile(t, lab.DataDir+"/server/version.json"), fmt.Sprintf(`"served": "v1\.%d `, minor-1))
	mustActAs(t, minor, server)
	mustHaveMark(t, cluster, mark)
	cluster.WaitHealthy(t)
}

func TestAnUpgradeIsSteered(t *testing.T) {
	onlyInTheLongRun(t)
	t.Parallel()
	l := lab.New(t)
	p, built, lan := l.NewPublisher(t), lab.Version(t), l.LAN(t, "192.168.1.0/24")
	next, nextMinor := built, built
	next.Release++
	nextMinor.Minor++
	const betaAPI = "resource.k8s.io/v1beta1" // The next minor drops it.
	cluster := lab.StartServer(t, installBinary(t, l.Host(t, "server", lan)),
		asService(p.Config()+offline+"\nkube-apiserver-arg: runtime-config="+betaAPI+"=true"))
	join := func(name, config string) *lab.Node {
		return cluster.Join(t, installBinary(t, l.Host(t, name, lan)), asService(p.Config()+config))
	}
	server, agent, aloof := cluster.Server, join("agent", ""), join("aloof", "disable-upgrades: true\nnode-label: by=hand")
	cluster.WaitReady(t)
	const chosen = "skerry upgrade --selector by!=hand "

	t.Run("an API in use that the release drops", func(t *testing.T) {
		file := p.Script(t, "minor", nextMinor, "")
		mustRun(t, server.Host, 0, chosen+"--dry-run "+file, "passed every check")
		server.Run(t, "skerry kubectl get --raw /apis/"+betaAPI+"/deviceclasses")
		mustRun(t, server.Host, 1, chosen+"--dry-run "+file, "clients have used deviceclasses in "+betaAPI)
		mustRun(t, server.Host, 0, chosen+"--dry-run --ignore-dropped-apis "+file, "passed every check")
	})
	step(t, "a node that opts out stops it before any restart", func(t *testing.T) {
		mustRun(t, server.Host, 1, "skerry upgrade "+p.Script(t, "any", next, ""), "aloof: it has disable-upgrades")
		mustHaveInstalled(t, built, cluster.Nodes...)
	})
	step(t, "a second start and a pause let a turn end, and the pause begins no other", func(t *testing.T) {
		server.Start(t, "sh", "-c", chosen+p.Real(t, next))
		mustShow(t, server.Host, "cat /etc/skerry/node/upgrade.json", `"trouble"`, true)
		const trialsProcess = `grep '"pid"' /etc/skerry/node/upgrade.json`
		first := server.Run(t, trialsProcess)
		mustFail(t, server.Host, installed+" server", "another skerry is using the data directory")
		if now := server.Run(t, trialsProcess); now != first {
			t.Errorf("a second start has taken the trial from %s to %s", first, now)
		}
		mustShow(t, server.Host, "skerry upgrade pause", "paused", true)
		mustShowWithin(t, fleetLimit, server.Host, "skerry upgrade status", "paused: 1 of 2")
		time.Sleep(15 * time.Second)
		mustMention(t, server.Run(t, "skerry upgrade status"), `\nagent +false .* checked\n`)
		mustRun(t, server.Host, 0, "skerry upgrade resume", "2 of 2 nodes run")
		mustHaveInstalled(t, next, server, agent)
		mustHaveInstalled(t, built, aloof)
	})
	t.Run("an agent that is swapped ahead of its server says so", func(t *testing.T) {
		aloof.Run(t, "install "+p.Real(t, nextMinor)+" "+installed+"; pkill -f '^"+installed+" agent'")
		mustShow(t, aloof.Host, "skerry doctor -o json || true", "version-skew", true)
		mustShow(t, server.Host, "skerry node list", `\naloof +agent .*(ahead|newer)`, true)
	})
}
