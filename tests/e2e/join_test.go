package e2e

import (
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"skerry/tests/lab"
)

const onlyPort6443 = `nft -f - <<END
table inet admin {
	chain input {
		type filter hook input priority filter
		iifname eth0 tcp dport != 6443 ct state new drop
	}
}
END`

// The steps follow one agent from before its server exists until another machine replaces it.
func TestAnAgentsLife(t *testing.T) {
	t.Parallel()
	const password = "a-password-of-the-admins-own"
	l := lab.New(t)
	lan := l.LAN(t, "192.168.1.0/24")
	serverHost, agentHost := l.Host(t, "server", lan), l.Host(t, "agent", lan)
	serverHost.Run(t, onlyPort6443+"\nip route add 10.0.0.0/8 via 192.168.1.1")
	url := "https://" + serverHost.Addrs().At(6443)
	agent := lab.NewNode(t, agentHost, lab.Options{}, "agent", "--server", url, "--token", password)
	agent.Up(t)
	agent.Skerry.WaitFor(t, "refused")
	mustMention(t, agent.Skerry.Output(), `192\.168\.1\.10:6443.*refused.*(trying|retr)`)

	cluster := lab.StartServer(t, serverHost, lab.Options{
		Args:   []string{"--token=" + password},
		Config: "cluster-cidr: 10.52.0.0/16\nservice-cidr: 10.53.0.0/16\ncluster-domain: home.test\ntls-san: api.home.test\n",
	})
	cluster.Nodes = append(cluster.Nodes, agent)
	cluster.WaitReady(t)
	ns := cluster.Namespace(t)
	service := ns.Service(t, "web", corev1.ServiceTypeClusterIP, 80)
	web := ns.Pod(t, "web", agent)

	t.Run("a wider route is only a warning", func(t *testing.T) {
		mustMention(t, cluster.Server.Skerry.Output(), `warning: .*10\.0\.0\.0/8.*cluster-cidr`)
	})
	t.Run("it takes the cluster's settings from the server", func(t *testing.T) {
		mustMention(t, web.Addrs.String(), `^10\.52\.`)
		resolvConf, err := web.Exec("cat", "/etc/resolv.conf")
		if err != nil {
			t.Fatal(err)
		}
		mustMention(t, resolvConf, `nameserver 10\.53\.0\.10`, `svc\.home\.test`)
	})
	t.Run("a token given as a flag is in no log and not in ps", func(t *testing.T) {
		for _, node := range cluster.Nodes {
			mustNotLeak(t, node, password)
		}
	})
	t.Run("its private keys stay with it", func(t *testing.T) {
		mustShareNoKey(t, agent, cluster.Server)
	})
	t.Run("nobody gets the API's name or another node's address", func(t *testing.T) {
		mustRefuseClaims(t, cluster, l.Host(t, "impostor", lan))
	})
	t.Run("it restarts from cached settings while the server is down", func(t *testing.T) {
		cluster.Server.Skerry.Stop(t)
		agent.Skerry.Stop(t)
		agent.Run(t, "ip link delete flannel.1")
		agent.Up(t)
		lab.Eventually(t, "the runtime and the pod network", func() error {
			_, err := agent.Exec("sh", "-ec", `ip address show flannel.1 | grep -q 10.52; skerry crictl pods | grep -q web`)
			return err
		})
		cluster.Server.Up(t)
		cluster.WaitReady(t)
		lab.Reach(t, cluster.Server, "tcp", lab.ParseAddrs(service.Spec.ClusterIP).At(80))
	})
	t.Run("another machine takes its name only once readmitted", func(t *testing.T) {
		agent.PowerOff(t)
		successor := cluster.Join(t, l.Host(t, "successor", lan), lab.Options{Config: "node-name: agent"})
		if status := successor.Skerry.Wait(t); status != 1 {
			t.Errorf("the exit status is %d, want 1", status)
		}
		rejection := successor.Skerry.Output()
		readmit := regexp.MustCompile(`node password.*(skerry kubectl .*)`).FindStringSubmatch(rejection)
		if readmit == nil {
			t.Fatalf("the rejection names no command:\n%s", rejection)
		}
		cluster.Server.Run(t, readmit[1])
		successor.Restart(t)
		cluster.WaitNode(t, "agent", "move to the new machine", func(node *corev1.Node) error {
			addresses := node.Status.Addresses
			return lab.Expect(len(addresses) > 0 && addresses[0].Address == successor.IP().String(), "it has %v", addresses)
		})
	})
}

func mustRefuseClaims(t *testing.T, cluster *lab.Cluster, host *lab.Host) {
	impostor := lab.NewNode(t, host, lab.Options{Config: "node-name: api.home.test"}, "agent", "--server", cluster.URL, "--token", cluster.Token)
	impostor.Up(t)
	if status := impostor.Skerry.Wait(t); status != 1 || !strings.Contains(impostor.Skerry.Output(), "in its tls-san") {
		t.Errorf("it exits with %d:\n%s", status, impostor.Skerry.Output())
	}
	cluster.Kubectl(t, "annotate", "--overwrite", "node", "agent", "skerry.io/internal-ip="+cluster.Server.IP().String())
	mustShow(t, cluster.Server.Host, "skerry kubectl get events --field-selector reason=ClaimRefused", "which node server has", true)
}

// privateKeys maps the first line of each PEM private key that skerry keeps on a node to its file.
func privateKeys(t *testing.T, node *lab.Node) map[string]string {
	t.Helper()
	keys := map[string]string{}
	for _, path := range strings.Fields(node.Run(t, skerryFiles+" | xargs -0 grep -lI 'PRIVATE KEY'")) {
		for _, key := range regexp.MustCompile(`PRIVATE KEY-----\n(.{64})\n`).FindAllStringSubmatch(node.ReadFile(t, path), -1) {
			keys[key[1]] = path
		}
	}
	if len(keys) == 0 {
		t.Fatalf("found no key on %s", node.Name)
	}
	return keys
}

func mustShareNoKey(t *testing.T, a, b *lab.Node) {
	t.Helper()
	others := privateKeys(t, b)
	for key, path := range privateKeys(t, a) {
		if other, found := others[key]; found {
			t.Errorf("%s on %s is %s on %s", path, a.Name, other, b.Name)
		}
	}
}
