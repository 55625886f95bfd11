package e2e

import (
	"strings"
	"testing"

	"skerry/tests/lab"
)

func TestARestoreLetsNobodyBackIn(t *testing.T) {
	onlyInTheLongRun(t)
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN(t, "192.168.1.0/24")
	cluster := lab.StartServer(t, l.Host(t, "server", lan), lab.Options{Config: offline})
	server, agent := cluster.Server, cluster.Join(t, l.Host(t, "agent", lan), lab.Options{})
	cluster.Join(t, l.Host(t, "sold", lan), lab.Options{})
	cluster.WaitReady(t)
	server.Run(t, "skerry token create; skerry kubectl create secret generic early --from-literal=a=b; cp "+lab.Kubeconfig+" /etc/leaked.yaml")
	restore := "skerry snapshot restore " + strings.Fields(server.Run(t, "skerry snapshot save"))[1]
	mustRun(t, server.Host, 0, "skerry node remove --yes --no-drain sold")
	mustRun(t, server.Host, 0, "sh -c 'until skerry certificate rotate-ca; do sleep 1; done'") // A server that has only just started refuses.
	step(t, "a stage that cannot end says so", func(t *testing.T) {
		const snapshots = lab.DataDir + "/server/db/snapshots"
		server.Run(t, "mount --bind -o ro "+snapshots+" "+snapshots)
		finish := server.Start(t, "skerry", "certificate", "rotate-ca", "--finish")
		mustShowWithin(t, fleetLimit, server.Host, "skerry doctor -o json || true", "rotation-stuck")
		server.Run(t, "umount "+snapshots)
		awaitExit(t, finish)
		mustMention(t, finish.Output(), "are dropped")
	})
	const readToken = "cat " + lab.DataDir + "/server/token"
	token := server.Run(t, readToken)

	step(t, "on the cluster's own server", func(t *testing.T) {
		server.Skerry.Stop(t)
		mustMention(t, server.Run(t, restore), "keeps the new ones", "still shut out: sold")
		server.Up(t)
		mustShowWithin(t, fleetLimit, server.Host, "skerry certificate rotate-ca --status", "are dropped")
		mustFail(t, server.Host, "skerry kubectl --kubeconfig /etc/leaked.yaml get nodes", "logged in|credentials")
		mustMention(t, server.Run(t, "skerry token list"), "^ID.*\n$")
		mustMention(t, server.Run(t, "skerry kubectl get secret early; skerry node list"), "early", `\nsold +\w+ +removed`)
		mustShow(t, server.Host, "skerry secrets-encrypt status -o json", `"rotating": false`, true)
		if server.Run(t, readToken) != token {
			t.Error("it has another token than before the restore")
		}
		mustExecThrough(t, lab.Through(t, server).Namespace(t).Pod(t, "after", agent), server)
	})
	step(t, "on one that knows no better", func(t *testing.T) {
		server.Skerry.Stop(t)
		const trust, epoch = lab.DataDir + "/server/cred/trust.json", lab.DataDir + "/server/ca-epoch"
		server.Run(t, "truncate -s 100 "+trust)
		mustFail(t, server.Host, restore, "trust.json is damaged")
		server.Run(t, "rm "+trust)
		mustFail(t, server.Host, restore, "trust.json is missing", "delete "+epoch)
		server.Run(t, "rm "+epoch+"; "+restore)
		server.Up(t)
		server.WaitStarted(t)
		mustShow(t, agent.Host, "skerry doctor -o json || true", "server-foreign", true)
		agent.Skerry.Stop(t)
		agent.Run(t, "cd "+lab.DataDir+"; rm agent/cluster.json agent/credentials.json")
		agent.Up(t)
		mustExecThrough(t, lab.Through(t, server).Namespace(t).Pod(t, "again", agent), server)
	})
}
