package e2e

import (
	"strings"
	"testing"
	"time"

	"skerry/tests/lab"
)

// ownCAs makes an RSA root, and under it an intermediate CA of each kind, as a company's PKI would.
const ownCAs = `mkdir /etc/cas; cd /etc/cas
printf 'basicConstraints=critical,CA:true\nkeyUsage=keyCertSign,digitalSignature\n' >ext
openssl req -x509 -newkey rsa:2048 -nodes -keyout root.key -out root.crt -subj /CN=root -days 30 2>/dev/null
for ca in server-ca client-ca request-header-ca; do
	openssl req -newkey rsa:2048 -nodes -keyout $ca.key -subj /CN=our-$ca 2>/dev/null |
		openssl x509 -req -CA root.crt -CAkey root.key -set_serial 2 -days 30 -extfile ext -out $ca.crt 2>/dev/null
	cat root.crt >>$ca.crt
done
openssl req -newkey rsa:2048 -nodes -keyout other.key -subj /O=system:masters/CN=other 2>/dev/null |
	openssl x509 -req -CA root.crt -CAkey root.key -set_serial 3 -days 30 -out other.crt 2>/dev/null`

func mustNotBeginWithoutC(t *testing.T, a, b, c *lab.Node) {
	c.PowerOff(t)
	mustShow(t, a.Host, "skerry member list", "2 of 3 voters answer", true)
	mustShow(t, a.Host, "skerry certificate rotate-ca --status", "the CAs that it began with", true)
	mustFail(t, a.Host, "skerry certificate rotate-ca", "the server c does not answer")
	c.PowerOn(t)
	c.Up(t)
	awaitMembers(t, a, b, c)
}

// mustWaitForC cuts its power in the first stage.
func mustWaitForC(t *testing.T, a, c *lab.Node) {
	const status, held = "skerry certificate rotate-ca --status", `^Stage 1 .* It waits for c\.`
	mustShowWithin(t, fleetLimit, a.Host, status, "Stage 1")
	c.PowerOff(t)
	mustShowWithin(t, fleetLimit, a.Host, status, held)
	time.Sleep(20 * time.Second) // Long enough for another server's restart, which would cost the quorum.
	mustMention(t, a.Run(t, status), held)
	c.PowerOn(t)
	c.Up(t)
}

func TestFleetRotation(t *testing.T) {
	onlyInTheLongRun(t)
	t.Parallel()
	f := startFleet(t, lab.New(t), "debug: false\n", "ca-dir: /etc/cas\n", func(host *lab.Host) { host.Run(t, ownCAs) })
	a, b, c := f.servers[0], f.servers[1], f.servers[2]
	call := func(credential string) string {
		return "curl -sS -o /dev/null -w '%{http_code}' --cacert /etc/cas/root.crt " + credential + " https://" + b.Addrs().At(6443) + "/version"
	}
	// As a pod does that has read its CA once, and reads its token each time.
	const secrets = "/var/run/secrets/kubernetes.io/serviceaccount/"
	podsToken := func() string { return succeed(f.web.Exec("busybox", "cat", secrets+"token"))(t) }
	a.Run(t, "cp "+lab.Kubeconfig+" /etc/leaked.yaml; cp "+dbDir+"/etcd/peer.crt /etc/leaked-peer.crt; skerry token create")
	leakedToken := podsToken()
	step(t, "the cluster has the user's CAs, and trusts no other client of their root", func(t *testing.T) {
		mustMention(t, a.Run(t, call("-H 'Authorization: Bearer "+leakedToken+"'")), "^200$")
		mustMention(t, a.Run(t, call("--cert /etc/cas/other.crt --key /etc/cas/other.key")), "^401$")
	})
	step(t, "none begins while a server is off", func(t *testing.T) { mustNotBeginWithoutC(t, a, b, c) })
	stopLoad := f.startLoad(t, a, b)
	writesFlow, stopWrites := f.startWrites(t)
	crash := func(node *lab.Node, stage string, then ...string) {
		mustShowWithin(t, fleetLimit, a.Host, "skerry certificate rotate-ca --status", stage)
		node.Run(t, "pkill -9 -f '^"+installed+" (server|agent)'; "+strings.Join(then, "; "))
	}

	step(t, "the first two stages go on past kills, and past a node that is off", func(t *testing.T) {
		f.agent.PowerOff(t)
		command := b.Start(t, "sh", "-c", "until skerry certificate rotate-ca; do sleep 1; done")
		mustWaitForC(t, a, c)
		crash(f.far, "Stage 2")
		awaitExit(t, command)
		t.Log(command.Output())
		mustMention(t, command.Output(), "are off or too old, and have not followed: agent", "\n  "+f.ns.Name+"/web\n", "--finish")
		mustFail(t, a.Host, "skerry certificate rotate-ca --finish", "agent is off")
		mustShow(t, a.Host, "skerry doctor -o json || true", "rotation-unfinished", true)
		f.agent.PowerOn(t)
		f.agent.Up(t)
		mustShow(t, a.Host, "skerry certificate rotate-ca --status", "agent", false)
		writesFlow(t)
	})
	stopWrites(t)
	step(t, "the last stage", func(t *testing.T) {
		c.Run(t, "tar -C "+lab.DataDir+"/server -cf /etc/before.tar token node-token cred/trust.json")
		command := a.Start(t, "skerry", "certificate", "rotate-ca", "--finish")
		crash(c, "Stage 3", "sleep 0.3", "tar -C "+lab.DataDir+"/server -xf /etc/before.tar") // As if it had not heard of that stage.
		if awaitExit(t, command) != 0 {
			t.Fatal(command.Output())
		}
		t.Log(command.Output())
	})
	stopLoad(t)
	t.Run("what was leaked is worthless", func(t *testing.T) {
		mustFail(t, a.Host, "skerry kubectl --kubeconfig /etc/leaked.yaml get nodes", "logged in|credentials")
		mustMention(t, a.Run(t, call("-H 'Authorization: Bearer "+leakedToken+"'")), "^401$")
		mustMention(t, a.Run(t, "skerry token list"), "^ID.*\n$")
		password := f.Token[strings.LastIndex(f.Token, ":")+1:]
		mustFail(t, f.client, "skerry agent --server "+f.URL+" --token "+password, "does not accept this token")
		asPeer := "curl -sSk --http1.1 -o /dev/null https://" + b.Addrs().At(2380) + "/version --cert "
		a.Run(t, asPeer+dbDir+"/etcd/peer.crt && ! "+asPeer+"/etc/leaked-peer.crt")
		mustShow(t, a.Host, `skerry kubectl -n kube-system get configmap extension-apiserver-authentication -o yaml | grep -c 'BEGIN CERT'`, "^2\n$", true)
	})
	t.Run("the cluster works, also after restarts with the old tokens in the configuration", func(t *testing.T) {
		for _, node := range []*lab.Node{c, f.far} {
			node.Run(t, "pkill -f '^"+installed+" (server|agent)'")
		}
		now := lab.Through(t, a)
		now.Join(t, f.Lab.Host(t, "newcomer", f.client.NICs[0].LAN), lab.Options{})
		now.WaitReady(t)
		awaitMembers(t, a, b, c)
		mustExecThrough(t, now.Namespace(t).Pod(t, "after", f.far), a, b, c)
		token := a.Run(t, "skerry kubectl -n "+f.ns.Name+" exec web -- busybox cat "+secrets+"token")
		mustMention(t, a.Run(t, call("-H 'Authorization: Bearer "+token+"'")), "^200$")
		mustShow(t, a.Host, "skerry secrets-encrypt status -o json", `"rotating": false`, true)
		const list = "skerry certificate check; skerry snapshot list"
		mustMention(t, a.Run(t, list)+b.Run(t, list)+c.Run(t, list), "token-rotated")
	})
	t.Run("a server is removed", func(t *testing.T) {
		mustRun(t, a.Host, 0, "skerry node remove --yes c", "Draining c", "only `skerry certificate rotate-ca` shuts it out")
		awaitMembers(t, a, b)
		mustShow(t, a.Host, "skerry node list", `\nc +\w+ +removed`, true)
	})
}
