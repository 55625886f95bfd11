package e2e

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"skerry/tests/lab"
)

// Two nodes at public addresses run the released build with its defaults. The upgrade follows the changelog's steps.
func TestCompatUpgradeChangesTheDefaults(t *testing.T) {
	released := compatTest(t)
	l := lab.New(t)
	internet := l.LAN(t, "203.0.113.0/24")
	server, agent := l.Host(t, "server", internet), l.Host(t, "agent", internet)
	friend, outsider := l.Host(t, "friend", internet), l.Host(t, "outsider", internet)
	server.UseBinary(t, released)
	agent.UseBinary(t, released)
	agent.Run(t, "mkdir -m 755 /var/lib/disk; echo mine >/var/lib/disk/photo")
	writeLegacyManifest(t, server)
	const config = "default-local-storage-path: /var/lib/disk\n"
	c := lab.StartServer(t, server, lab.Options{Config: config})
	c.Join(t, agent, lab.Options{})
	c.WaitReady(t)
	objects := awaitLegacy(t, server, friend)
	ns := c.Namespace(t)
	pod := ns.Pod(t, "web", c.Server)
	nodePort := ns.Service(t, "web", corev1.ServiceTypeLoadBalancer, 80, func(service *corev1.Service) {
		service.Spec.LoadBalancerSourceRanges = []string{friend.IP().String() + "/32"}
	}).Spec.Ports[0].NodePort
	const readAsNobody = "setpriv --reuid 65534 find /var/lib/disk -name starts -o -name photo 2>/dev/null || true"
	for _, client := range []*lab.Host{friend, outsider} {
		routeVia(t, client, server.Addrs(), "10.42.0.0/16")
		mustAnswer(t, "a routed client", client, pod.Addrs, lab.Port, "web", nil)
		mustAnswer(t, "a NodePort's client", client, server.Addrs(), nodePort, "web", nil)
	}
	mustMention(t, agent.Run(t, readAsNobody), "starts")
	// The type of a node's password is only in the Secret's value.
	const clearSecrets = "find " + lab.DataDir + "/server -type f -exec cat {} + | grep -ac skerry.io/node-password || true"
	mustShow(t, server, clearSecrets, `^[1-9]`, true)

	c.Server.Options.Config = config + "allow-routing-from: " + friend.IP().String()
	for _, node := range c.Nodes {
		node.UseBinary(t, lab.Binary())
		node.Restart(t)
		c.WaitReady(t)
		mustServeLegacy(t, friend, server, agent)
	}
	for _, node := range c.Nodes {
		mustShowStatus(t, node, `by wireguard-native`)
	}
	mustAnswer(t, "a listed client", friend, pod.Addrs, lab.Port, "web", nil)
	mustAnswer(t, "an admitted client", friend, server.Addrs(), nodePort, "web", nil)
	mustBeSilent(t, outsider.DialContext, pod.Addrs.At(lab.Port), server.Addrs().At(nodePort))
	mustShow(t, agent, readAsNobody, `^/var/lib/disk/photo\n$`, true)
	// The pod that ran keeps its files, and the next one finds them.
	c.Kubectl(t, "-n", "legacy", "exec", "deploy/web", "--", "test", "-s", "/data/starts")
	c.Kubectl(t, "-n", "legacy", "delete", "pod", "--all", "--now")
	mustShow(t, agent, "cat /var/lib/disk/skerry-volumes/*/starts", "^started\nstarted\n$", true)
	mustEndCopies(t, c.Server)
	mustShow(t, server, "skerry secrets-encrypt status -o json", `(?s)"enabled": true.*"rotating": false`, true)
	mustShow(t, server, clearSecrets, `^0\n`, true)

	t.Run("the way back", func(t *testing.T) {
		c.Server.Skerry.Stop(t)
		server.Run(t, "skerry snapshot restore "+strings.TrimSpace(server.Run(t, "ls "+lab.DataDir+"/server/db/snapshots/before-upgrade-*")))
		server.UseBinary(t, released)
		c.Server.Options.Config = config
		c.Server.Restart(t)
		mustHaveLegacyObjects(t, server, objects)
	})
}
