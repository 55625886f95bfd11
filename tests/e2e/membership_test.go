package e2e

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skerry/tests/lab"
)

func TestDatastoreMembership(t *testing.T) {
	datastoreTest(t)
	const config = "disable: coredns,servicelb,traefik,metrics-server,local-storage\n"
	l := lab.New(t)
	lan := l.LAN(t, "192.168.1.0/24")
	cluster := lab.StartServer(t, l.Host(t, "a", lan), lab.Options{Config: config})
	a, hostB, hostC := cluster.Server, l.Host(t, "b", lan), l.Host(t, "c", lan)
	hostB.WriteFile(t, lab.ConfigFile, config)
	hostC.WriteFile(t, lab.ConfigFile, config)
	join := "skerry server --server " + cluster.URL + " --token "
	var b, c *lab.Node

	step(t, "a server on SQLite cannot be joined", func(t *testing.T) {
		mustFail(t, hostB, join+cluster.Token, `error: the server a does not run embedded etcd; .*cluster-init`)
		a.Options.Config += "cluster-init: true\netcd-expose-metrics: true\netcd-arg: quota-backend-bytes=3000000000"
		a.Restart(t)
		mustMention(t, string(succeed(hostB.Get("http://"+a.Addrs().At(2381)+"/metrics"))(t)), `etcd_server_quota_backend_bytes 3e\+09`)
	})
	t.Run("an agent's token joins no server", func(t *testing.T) {
		for _, token := range []string{a.ReadFile(t, lab.DataDir+"/server/agent-token"), a.Run(t, "skerry token create")} {
			mustFail(t, hostB, join+token, `error: this token admits agents only`)
		}
		hostB.Run(t, "! grep -rl 'PRIVATE KEY' "+lab.DataDir)
	})
	t.Run("other settings are refused by name", func(t *testing.T) {
		mustFail(t, hostB, join+cluster.Token+" --cluster-domain other.test", `error: cluster-domain is "other.test" here and "cluster.local" in the cluster`)
	})
	step(t, "an unreachable peer fails a join quickly, by name", func(t *testing.T) {
		b = cluster.JoinServer(t, hostB, lab.Options{})
		cluster.WaitReady(t)
		for rule, want := range map[string]string{
			"output ip daddr " + b.IP().String() + " tcp dport 2380 drop": `error: this machine cannot reach the server b at 192\.168\.1\.11:2380`,
			"input tcp dport 2380 drop":                                   `error: the server a cannot reach c at 192\.168\.1\.12:2380`,
		} {
			hook, _, _ := strings.Cut(rule, " ")
			hostC.Run(t, "nft add table inet admin; nft add chain inet admin "+hook+" '{ type filter hook "+hook+" priority 0; }'; nft add rule inet admin "+rule)
			started := time.Now()
			mustFail(t, hostC, join+cluster.Token, want)
			if took := time.Since(started); took > failoverLimit {
				t.Errorf("the rejection took %v", took)
			}
			hostC.Run(t, "nft delete table inet admin")
		}
		awaitMembers(t, a, b)
		c = cluster.JoinServer(t, hostC, lab.Options{})
		cluster.WaitReady(t)
		awaitMembers(t, a, b, c)
	})
	step(t, "a server whose address changed rejoins by itself", func(t *testing.T) {
		c.NICs[0].Renumber(t)
		awaitMembers(t, a, b, c)
		awaitAPIEndpoints(t, cluster, a, b, c)
		mustHaveMark(t, lab.Through(t, c), putMark(t, cluster, "moved", "after the move"))
	})
	step(t, "a server that was off follows a new token, and encryption that another turned on", func(t *testing.T) {
		cluster.Kubectl(t, "create", "secret", "generic", "known", "--from-literal=text="+knownSecret)
		c.Skerry.Stop(t)
		a.Run(t, "skerry token rotate")
		c.Options.Args = []string{"--secrets-encryption", "--secrets-encryption-provider=secretbox"}
		c.Restart(t)
		mustMention(t, c.Skerry.Output(), "names a token that has been replaced")
		token := a.ReadFile(t, lab.DataDir+"/server/token")
		if token == cluster.Token+"\n" || b.ReadFile(t, lab.DataDir+"/server/token") != token || c.ReadFile(t, lab.DataDir+"/server/token") != token {
			t.Error("the servers do not share a new token")
		}
		mustRotateKeys(t, b)
		for _, server := range cluster.Nodes {
			mustReadSecret(t, server)
		}
	})
	testDepartures(t, cluster, a, b, c)
}

func testDepartures(t *testing.T, cluster *lab.Cluster, a, b, c *lab.Node) {
	step(t, "deleting its Node removes its member, and a restart joins it again", func(t *testing.T) {
		cluster.Kubectl(t, "delete", "node", "c")
		awaitMembers(t, a, b)
		c.Skerry.WaitFor(t, "was removed from the cluster")
		c.Restart(t)
		awaitMembers(t, a, b, c)
		cluster.WaitNode(t, "c", "be a server's", func(node *corev1.Node) error {
			return lab.Expect(node.Labels["node-role.kubernetes.io/etcd"] == "true", "its labels are %v", node.Labels)
		})
	})
	step(t, "a server that lost its data replaces its member", func(t *testing.T) {
		c.Crash(t)
		c.Run(t, "rm -r "+dbDir)
		c.Restart(t)
		awaitMembers(t, a, b, c)
		mustReadSecret(t, c)
	})
	step(t, "cluster-reset recovers from lost quorum", func(t *testing.T) {
		mark := putMark(t, cluster, "last", "the last write")
		b.Crash(t)
		c.Crash(t)
		mustFail(t, a.Host, "skerry server --cluster-reset", `error: another skerry is using`)
		a.Crash(t)
		mustMention(t, a.Run(t, "skerry server --cluster-reset"), "only member")
		mustFail(t, a.Host, "skerry server --cluster-reset", `error: this cluster-reset has been carried out already`)
		a.Restart(t)
		awaitMembers(t, a)
		mustHaveMark(t, cluster, mark)
		b.Restart(t)
		mustMention(t, b.Skerry.Output(), "was reset or restored without this server")
		awaitMembers(t, a, b)
		mustReadSecret(t, b)
	})
	step(t, "member remove takes another server out", func(t *testing.T) {
		mustFail(t, a.Host, "skerry member remove a", `error: a is this server`)
		lab.Eventually(t, "etcd to allow it", func() error {
			_, err := a.Exec("skerry", "member", "remove", "b")
			return err
		})
		awaitMembers(t, a)
	})
}
