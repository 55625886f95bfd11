package e2e

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"skerry/tests/lab"
)

const agentPKI = lab.DataDir + "/agent/pki"

func mustHaveNodes(t *testing.T, server *lab.Node, want string) {
	t.Helper()
	if got := strings.TrimSpace(server.Run(t, "skerry kubectl get nodes -o jsonpath={..metadata.name}")); got != want {
		t.Errorf("the Nodes are %q, want %q", got, want)
	}
}

// mustRunANewPod shows that the node's client and serving certificates are accepted.
func mustRunANewPod(t *testing.T, server *lab.Node, nodeName string) {
	t.Helper()
	pod := lab.Through(t, server).Namespace(t).Pod(t, "new", nil, func(pod *corev1.Pod) { pod.Spec.NodeName = nodeName })
	mustExecThrough(t, pod, server)
}

func startTokenlessPair(t *testing.T, l *lab.Lab, lan *lab.LAN) (cluster *lab.Cluster, server, agent *lab.Node) {
	t.Helper()
	cluster = lab.StartServer(t, l.Host(t, "server", lan), lab.Options{})
	agent = cluster.Join(t, l.Host(t, "agent", lan), lab.Options{})
	cluster.WaitReady(t)
	agent.Run(t, "rm /etc/skerry/token")
	return cluster, cluster.Server, agent
}

func TestNodesKeepTheirIdentity(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN(t, "192.168.1.0/24")
	cluster, server, agent := startTokenlessPair(t, l, lan)

	step(t, "through damaged files and new host names", func(t *testing.T) {
		for _, node := range cluster.Nodes {
			node.Skerry.Stop(t)
			node.Run(t, "hostname renamed-"+node.Name+"; cd "+lab.DataDir+`
				: >format; : >agent/cluster.json; truncate -s 16 /etc/skerry/node/password
				cd agent/pki; cp client-reader.key client-kubelet.key; : >serving-kubelet.key; rm client-kube-proxy.crt`)
		}
		server.Run(t, "cd "+lab.DataDir+"; rm agent/credentials.json; : >server/tls/client-ca.key")
		mustFail(t, agent.Host, "skerry certificate check", `client-kubelet\.crt .* key-mismatch`)
		for _, node := range cluster.Nodes {
			node.Restart(t)
			mustMention(t, node.Skerry.Output(), "keeps its name "+node.Name+", .* set node-name")
			node.Run(t, "skerry certificate check")
			mustRunANewPod(t, server, node.Name)
		}
		mustHaveNodes(t, server, "agent server")
	})
	step(t, "when only server/ is moved to a new machine", func(t *testing.T) {
		server.Skerry.Stop(t)
		archive := server.Run(t, "tar -C "+lab.DataDir+" -c server")
		server.PowerOff(t)
		host := l.Host(t, "successor", lan)
		if _, err := host.ExecInput(archive, "sh", "-ec", "mkdir -p "+lab.DataDir+"; tar -x -C "+lab.DataDir); err != nil {
			t.Fatal(err)
		}
		server = lab.NewNode(t, host, lab.Options{}, "server")
		server.Up(t)
		server.WaitStarted(t)
		mustRunANewPod(t, server, "server")
		mustHaveNodes(t, server, "agent server")
	})
}

func TestRecoveryOfANodesIdentity(t *testing.T) {
	longRecoveryTest(t)
	l := lab.New(t)
	lan := l.LAN(t, "192.168.1.0/24")
	cluster, server, agent := startTokenlessPair(t, l, lan)

	step(t, "an agent is killed as each file of a rotation is written", func(t *testing.T) {
		for file := range strings.FieldsSeq("../credentials.json client-kubelet.key client-kubelet.crt serving-kubelet.key") {
			agent.Run(t, fmt.Sprintf(`cd %s; pid=$(pgrep -f '^skerry agent'); touch /run/before rotate
				timeout 60 bash -c 'until [ %s -nt /run/before ]; do :; done; kill -9 '$pid`, agentPKI, file))
			agent.Skerry.Wait(t)
			agent.Restart(t)
			agent.Run(t, "skerry certificate rotate; skerry certificate check")
		}
		mustRunANewPod(t, server, "agent")
	})
	step(t, "a running node restores its files", func(t *testing.T) {
		agent.Run(t, "rm "+agentPKI+"/*.key")
		lab.Eventually(t, "the keys", func() error {
			_, err := agent.Exec("skerry", "certificate", "check")
			return err
		})
		server.Run(t, ": >"+lab.DataDir+"/server/tls/client-admin.key")
		mustFail(t, server.Host, "skerry certificate check", "client-admin.crt or its key .*`skerry certificate rotate`")
		server.Run(t, "skerry certificate rotate; skerry certificate check")
	})
	step(t, "a server's API runs while its node's files cannot be written", func(t *testing.T) {
		server.Skerry.Stop(t)
		server.Run(t, "rm -r "+agentPKI+"; : >"+agentPKI)
		server.Up(t)
		server.Skerry.WaitFor(t, agentPKI)
		lab.Through(t, server).WaitAPI(t)
		server.Run(t, "rm "+agentPKI)
		server.WaitStarted(t)
	})
	step(t, "an agent that has lost every copy is readmitted with a token", func(t *testing.T) {
		agent.Skerry.Stop(t)
		agent.Run(t, "cd "+agentPKI+"; : >../credentials.json; : >client-kubelet.key")
		agent.Up(t)
		agent.Skerry.Wait(t)
		mustMention(t, agent.Skerry.Output(), `error: .*credentials\.json.*client-kubelet\.crt.*; copy server/agent-token`)
		agent.WriteFile(t, "/etc/skerry/token", cluster.Token)
		agent.Restart(t)
	})
	step(t, "a server cannot take an agent's name", func(t *testing.T) {
		server.Skerry.Stop(t)
		mustFail(t, server.Host, "timeout 120 skerry server --node-name agent", "error: the node name agent belongs to")
		server.Restart(t)
	})
	step(t, "a node is renamed on purpose", func(t *testing.T) {
		for _, node := range cluster.Nodes {
			node.Options.Config = "node-name: new-" + node.Name
			node.Restart(t)
			cluster.Kubectl(t, "delete", "node", node.Name)
			mustRunANewPod(t, server, "new-"+node.Name)
		}
		mustHaveNodes(t, server, "new-agent new-server")
	})
	step(t, "the name given to a restore holds on a new machine", func(t *testing.T) {
		content := server.ReadFile(t, strings.Fields(server.Run(t, "skerry snapshot save"))[1])
		server.PowerOff(t)
		server = lab.NewNode(t, l.Host(t, "successor", lan), lab.Options{}, "server")
		server.WriteFile(t, "/var/lib/copy", content)
		server.Run(t, "skerry snapshot restore --node-name new-server --token "+cluster.Token+" /var/lib/copy")
		server.Up(t)
		server.WaitStarted(t)
		mustRunANewPod(t, server, "new-server")
		mustHaveNodes(t, server, "new-agent new-server")
	})
}
