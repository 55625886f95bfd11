package e2e

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skerry/tests/lab"
)

// guardedPods is a pod on the agent that admits a friend on the server, and not an outsider beside it.
type guardedPods struct {
	ns, other *lab.Namespace
	web       *lab.Pod
}

func networkPolicy(name, spec string) string {
	return fmt.Sprintf("---\n{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: %s}, spec: {%s}}\n", name, spec)
}

type dialer = func(ctx context.Context, network, address string) (net.Conn, error)

// answers gives up after a time in which the lab's links answer many times over.
func answers(dial dialer, network, address string) bool {
	const limit = 400 * time.Millisecond
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	conn, err := dial(ctx, network, address)
	if err != nil {
		return false
	}
	defer func() { _ = conn.Close() }()
	if network == "udp" {
		_ = conn.SetDeadline(time.Now().Add(limit))
		_, _ = conn.Write([]byte("who")) // The read fails too.
		_, err = conn.Read(make([]byte, 200))
	}
	return err == nil
}

func mustBeDropped(t *testing.T, from lab.Inside, network, address string) {
	t.Helper()
	if answers(from.Dial, network, address) {
		t.Errorf("%s answers over %s", address, network)
	}
}

// keepKnocking fails the test if address answers any datagram until stop is called.
func keepKnocking(t *testing.T, from lab.Inside, address string) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var knocking sync.WaitGroup
	conn, err := from.Dial(ctx, "udp", address)
	if err != nil {
		t.Fatal(err)
	}
	knocking.Go(func() {
		defer func() { _ = conn.Close() }()
		for ctx.Err() == nil {
			_ = conn.SetDeadline(time.Now().Add(5 * time.Millisecond))
			_, _ = conn.Write([]byte("who")) // The read fails too.
			if _, err := conn.Read(make([]byte, 200)); err == nil {
				t.Errorf("%s was open for a moment", address)
				return
			}
		}
	})
	t.Cleanup(knocking.Wait)
	return func() { cancel(); knocking.Wait() }
}

func (a *addonSite) testPolicies(t *testing.T) {
	g := &a.guarded
	friendly := func(pod *corev1.Pod) { pod.Labels["role"] = "friend" }
	g.ns.StartPod(t, "guarded", a.Agent, func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Command = []string{"probe", "serve", ":8080", ":8081", ":9000"}
		pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{Name: "web", ContainerPort: lab.Port}}
	})
	g.ns.StartPod(t, "friend", a.Server, friendly)
	g.ns.StartPod(t, "outsider", a.Agent)
	g.other.StartPod(t, "far-outsider", a.Server, friendly)
	web, friend, outsider := g.ns.WaitPod(t, "guarded"), g.ns.WaitPod(t, "friend"), g.ns.WaitPod(t, "outsider")
	inFriend, inOutsider := a.Server.Enter(t, "friend"), a.Agent.Enter(t, "outsider")
	farOutsider, inWeb := a.Server.Enter(t, "far-outsider"), a.Agent.Enter(t, "guarded")
	g.ns.Service(t, "guarded", corev1.ServiceTypeLoadBalancer, 7300)
	linkLocal := "[" + strings.Fields(strings.ReplaceAll(inWeb.Net.Run(t, "ip -6 -brief address show eth0 scope link"), "/", " "))[2] + "%" +
		strings.TrimSpace(inOutsider.Net.Run(t, "ip -oneline link show eth0 | cut -d: -f1")) + "]:8080"
	a.Agent.Serve(t, ":7301")
	// What is dropped below gets through now.
	for _, addr := range web.Addrs {
		lab.Reach(t, inOutsider, "tcp", lab.At(addr, 9000))
		lab.Reach(t, farOutsider, "udp", lab.At(addr, 8081))
	}
	lab.Eventually(t, "an answer from "+linkLocal, func() error { return lab.Expect(answers(inOutsider.Dial, "tcp", linkLocal), "there is none") })
	lab.Reach(t, inWeb, "tcp", a.Agent.Addrs().At(7301))
	lab.Reach(t, a.charts, "tcp", a.Server.Addrs().At(7300))

	a.apply(t, g.ns.Name, networkPolicy("web", fmt.Sprintf(`podSelector: {matchLabels: {app: guarded}},
		ingress: [{from: [{podSelector: {matchLabels: {role: friend}}}], ports: [{port: web}, {protocol: UDP, port: 8081, endPort: 8090}]},
			{from: [{ipBlock: {cidr: %s, except: [%s/32]}}, {ipBlock: {cidr: "%s/128"}}]}],
		egress: [{to: [{podSelector: {matchLabels: {role: friend}}}]}]`, homeIPv4, a.charts.IP(), a.LANClient.Addrs().V6())))
	mustShow(t, a.Agent.Host, "nft list tables", "skerry-policy", true)
	for i, addr := range web.Addrs {
		lab.Reach(t, inFriend, "tcp", lab.At(addr, 8080))
		lab.Reach(t, inFriend, "udp", lab.At(addr, 8081))
		mustBeDropped(t, inFriend, "tcp", lab.At(addr, 8081))
		mustBeDropped(t, inFriend, "udp", lab.At(addr, 9000))
		mustBeDropped(t, inOutsider, "tcp", lab.At(addr, 8080))
		mustBeDropped(t, farOutsider, "tcp", lab.At(addr, 8080))
		lab.Reach(t, a.Agent, "tcp", lab.At(addr, 9000))

		lab.Reach(t, inWeb, "tcp", lab.At(friend.Addrs[i], 8080))
		mustBeDropped(t, inWeb, "tcp", lab.At(outsider.Addrs[i], 8080))
		mustBeDropped(t, inWeb, "tcp", lab.At(a.Agent.Addrs()[i], 7301))
		lab.Reach(t, inOutsider, "tcp", lab.At(a.Outside.Addrs()[i], 80))
		for _, entry := range a.Nodes {
			lab.Reach(t, a.LANClient, "tcp", lab.At(entry.Addrs()[i], 7300))
			mustBeDropped(t, lab.Inside{Client: a.charts.Client}, "tcp", lab.At(entry.Addrs()[i], 7300))
		}
	}
	mustBeDropped(t, inOutsider, "tcp", linkLocal)

	// Neither of these keeps the next policy from taking effect.
	a.apply(t, g.other.Name, networkPolicy("odd", `podSelector: {}, ingress: [{from: [{ipBlock: {cidr: "::fffe:0:0/96"}}]}]`)+
		networkPolicy("large", `podSelector: {}, ingress: [{ports: [`+strings.Repeat("{port: 1},", 2001)+`]}]`))
	a.await(t, "/api/v1/namespaces/"+g.other.Name+"/events?fieldSelector=involvedObject.name=large", "the limit is 2000")
	a.Kubectl(t, "label", "namespace", g.other.Name, "team=blue")
	a.apply(t, g.ns.Name, networkPolicy("blue", `podSelector: {matchLabels: {app: guarded}},
		ingress: [{from: [{namespaceSelector: {matchLabels: {team: blue}}}], ports: [{port: 9000}]}]`))
	lab.Reach(t, farOutsider, "tcp", web.Addrs.At(9000))
	mustShow(t, a.Server.Host, "nft list table inet skerry-policy", "/odd/0/IPv6/blocks", true)
	a.Kubectl(t, "delete", "--namespace", g.other.Name, "networkpolicy", "odd", "large")
	a.Agent.Run(t, "nft delete table inet skerry-policy")
	mustShow(t, a.Agent.Host, "nft list table inet skerry-policy || true", "policy/"+g.ns.Name+"/blue", true)
	g.web = web
	a.newPodsAreNeverOpen(t, outsider)
}

// newPodsAreNeverOpen starts pods whose very first act is to send a datagram. It is not sent again,
// so it also shows that a pod without a policy has its network from the start.
func (a *addonSite) newPodsAreNeverOpen(t *testing.T, beside *lab.Pod) {
	ns := a.Namespace(t)
	a.apply(t, ns.Name, networkPolicy("shut", "podSelector: {matchLabels: {app: shut}}, policyTypes: [Ingress, Egress]"))
	want := map[string]string{"shut": "timeout", "free": `"outsider"`}
	for name := range want {
		ns.StartPod(t, name, a.Agent, func(pod *corev1.Pod) {
			pod.Spec.Containers[0].Command = []string{"sh", "-c", "probe ask udp " + beside.Addrs.At(lab.Port) + " 2>&1; exec probe serve"}
		})
	}
	for name, pattern := range want {
		a.await(t, "/api/v1/namespaces/"+ns.Name+"/pods/"+name+"/log", pattern)
	}
}
