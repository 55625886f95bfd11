package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skerry/tests/lab"
)

// Scripts for inMode.
const (
	dockersRules    = "$ipt -P FORWARD DROP; $ipt -N DOCKER-USER; $ipt -I FORWARD -j DOCKER-USER; $ipt -A DOCKER-USER -j RETURN"
	noDockersRules  = "$ipt -P FORWARD ACCEPT; $ipt -D FORWARD -j DOCKER-USER; $ipt -F DOCKER-USER; $ipt -X DOCKER-USER"
	strayMasquerade = "$ipt -t nat -A POSTROUTING -p tcp --dport 8080 -m conntrack --ctorigdstport 8000:8099 -j MASQUERADE"
	// ufwsRules is the outline of what `ufw enable` writes.
	ufwsRules = `$ipt -P INPUT DROP; $ipt -P FORWARD DROP
		for chain in before-input user-input after-logging-input; do $ipt -N ufw-$chain; $ipt -A INPUT -j ufw-$chain; done
		for accepted in "-i lo" "-p 58" "-m conntrack --ctstate RELATED,ESTABLISHED"; do $ipt -A ufw-before-input $accepted -j ACCEPT; done`
)

const strayNFTMasquerade = `nft 'add table inet stray; add chain inet stray post { type nat hook postrouting priority srcnat; }
	add rule inet stray post meta l4proto tcp ct original proto-dst 8000-8099 masquerade'`

// inMode runs a script for each family, with $ipt as the mode's command.
func inMode(t *testing.T, host *lab.Host, mode, script string) string {
	t.Helper()
	return host.Run(t, fmt.Sprintf("for ipt in iptables-%s ip6tables-%[1]s; do\n%s\ndone", mode, script))
}

// allRules lists a host's rules with the real machine's commands, which the host may lack.
func allRules(t *testing.T, host *lab.Host, where string) string {
	t.Helper()
	if where == "nft" {
		return host.Net().Run(t, "nft --stateless list ruleset 2>/dev/null")
	}
	return host.Net().Run(t, "(iptables-legacy-save; ip6tables-legacy-save) | grep -v '^#' || true")
}

var clustersRules = regexp.MustCompile(`(?m)^.*(KUBE-|SKERRY-|kube-proxy).*$`)

// firewallSite is a dual-stack cluster in which each node has another kind of firewall.
type firewallSite struct {
	*ring
	ufw, docker, nftOnly, legacyOnly, oldKernel *lab.Node
}

func TestHostFirewalls(t *testing.T) {
	f := startFirewallSite(t)
	step(t, "each node chooses its modes and shows why", f.testModes)
	step(t, "traffic passes", f.testTraffic)
	step(t, "pods reach their node under default deny", f.testDefaultDeny)
	step(t, "a port that ufw denies by name is not published", f.testDenial)
	step(t, "what cannot be prevented is reported", f.testReports)
	step(t, "everything is back after a flush", f.testFlush)
	step(t, "restarts add no rules", f.testRestarts)
	step(t, "a change of mode leaves nothing behind", f.testChangeOfMode)
}

func startFirewallSite(t *testing.T) *firewallSite {
	s, f := newSite(t, homeIPv4, homeIPv6), &firewallSite{}
	host := func(name, script string) *lab.Host {
		h := s.Lab.Host(t, name, s.Home)
		h.Run(t, script)
		return h
	}
	const readOnlyForwarding = "mount --bind -o ro /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv4/ip_forward\n"

	server := host("ufw", "sysctl -qw net.ipv4.ip_forward=1\n"+readOnlyForwarding)
	enableUFW(t, server)
	s.Cluster = lab.StartServer(t, server, lab.Options{Config: dualStack})
	f.ufw = s.Server
	for _, port := range []string{"6443/tcp (API)", "10250/tcp (kubelet)", "8472/udp (pod network)", "8473/udp (load balancer)"} {
		f.ufw.Skerry.WaitFor(t, port+" from ")
	}
	if conn, err := s.LANClient.Get("https://" + server.Addrs().At(6443)); err == nil || !strings.Contains(err.Error(), "timeout") {
		t.Fatalf("the API's port was opened silently: %s, %v", conn, err)
	}
	server.Run(t, regexp.MustCompile("run `(ufw .*?)`").FindStringSubmatch(f.ufw.Skerry.Output())[1])
	f.ufw.Skerry.WaitFor(t, "cleared: the host's firewall")

	docker := host("docker", ":")
	inMode(t, docker, "legacy", dockersRules+"\n"+strayMasquerade)
	f.docker = s.Join(t, docker, lab.Options{Config: "kube-proxy-arg: proxy-mode=iptables"})

	nftOnly := host("nft-only", readOnlyForwarding+"rm /usr/sbin/iptables* /usr/sbin/ip6tables*\n"+strayNFTMasquerade)
	f.nftOnly = s.Join(t, nftOnly, lab.Options{})
	f.nftOnly.Skerry.WaitFor(t, "on the host, run `sysctl -w net.ipv4.ip_forward=1`")
	nftOnly.Net().Run(t, "sysctl -w net.ipv4.ip_forward=1")

	legacyOnly := host("legacy-only", `cd /usr/sbin; rm nft iptables-nft* ip6tables-nft*
		for name in iptables ip6tables; do for suffix in "" -save -restore; do ln -sf xtables-legacy-multi $name$suffix; done; done`)
	f.legacyOnly = s.Join(t, legacyOnly, lab.Options{})
	f.oldKernel = s.Join(t, host("old-kernel", ":"), lab.Options{Wrapper: []string{"probe", "without-nftables"}})

	f.ring = startRing(t, s)
	f.hidesClients = map[string]bool{f.oldKernel.Name: true}
	return f
}

// enableUFW gives a host ufw's default deny and a `ufw` command. Without -matrix both are stand-ins.
func enableUFW(t *testing.T, host *lab.Host) {
	if !*wholeMatrix {
		inMode(t, host, "nft", ufwsRules)
		host.WriteFile(t, "/usr/sbin/ufw", `#!/bin/sh
			verb=-A chain=ufw-user-input target=DROP
			if [ "$1" = delete ]; then verb=-D; shift; fi
			case $1 in allow) target=ACCEPT ;; deny) ;; *) exit 0 ;; esac
			for ipt in iptables-nft ip6tables-nft; do $ipt $verb $chain -p "${2#*/}" --dport "${2%/*}" -j $target; done`)
		host.Run(t, "chmod +x /usr/sbin/ufw")
		return
	}
	deb, err := os.ReadFile(filepath.Join("..", "..", ".build/lab/ufw.deb"))
	if err != nil {
		t.Fatalf("`make test-matrix` fetches ufw: %v", err)
	}
	host.WriteFile(t, "/run/ufw.deb", string(deb))
	host.Run(t, `cd /run; dpkg-deb --extract ufw.deb package; cp -r package/etc/. /etc/; cp -r package/usr/. /usr/; cp -r package/lib/ufw /usr/lib/
		cp /usr/share/ufw/ufw.conf /usr/share/ufw/iptables/*.rules /etc/ufw/; ufw --force enable`)
}

func (f *firewallSite) mustHaveModes(t *testing.T, node *lab.Node, iptables, proxy, reason string) {
	t.Helper()
	f.WaitNode(t, node.Name, "show its modes", func(n *corev1.Node) error {
		got := n.Annotations
		right := got["skerry.io/iptables-mode"] == iptables && got["skerry.io/proxy-mode"] == proxy
		return lab.Expect(right && strings.Contains(got["skerry.io/firewall-reason"], reason), "it has %v", got)
	})
	mustMention(t, node.Skerry.Output(), fmt.Sprintf("iptables mode %s, kube-proxy mode %s .*%s", iptables, proxy, reason))
	wanted, where := "table ip kube-proxy", "nft"
	if proxy == "iptables" {
		wanted, where = "KUBE-SVC-", iptables
	}
	lab.Eventually(t, "kube-proxy on "+node.Name+" to obey", func() error {
		return lab.Expect(strings.Contains(allRules(t, node.Host, where), wanted), "there is no %s in %s", wanted, where)
	})
}

func mustHaveNoRulesIn(t *testing.T, node *lab.Node, where string) {
	t.Helper()
	lab.Eventually(t, fmt.Sprintf("%s to have none of the cluster's rules in %s", node.Name, where), func() error {
		left := clustersRules.FindAllString(allRules(t, node.Host, where), 5)
		return lab.Expect(left == nil, "it has %q", left)
	})
}

func (f *firewallSite) testModes(t *testing.T) {
	f.mustHaveModes(t, f.ufw, "nft", "nftables", "the host's rules are in iptables-nft")
	f.mustHaveModes(t, f.docker, "legacy", "iptables", "the host's rules are in iptables-legacy")
	f.mustHaveModes(t, f.nftOnly, "none", "nftables", "no iptables command")
	f.mustHaveModes(t, f.legacyOnly, "legacy", "iptables", "no nft command")
	f.mustHaveModes(t, f.oldKernel, "legacy", "iptables", "no nf_tables")
	for node, other := range map[*lab.Node]string{f.ufw: "legacy", f.nftOnly: "legacy", f.docker: "nft", f.legacyOnly: "nft", f.oldKernel: "nft"} {
		mustHaveNoRulesIn(t, node, other)
	}
	if out := f.ufw.Skerry.Output(); strings.Contains(out, "ip_forward") {
		t.Errorf("a read-only sysctl that is right was reported:\n%s", out)
	}
}

func (f *firewallSite) testTraffic(t *testing.T) {
	f.mustServeTheLAN(t)
	f.mustServeItself(t)
	// The stray rules, which the load balancer's clients escaped, do hide other clients.
	for i, m := range f.members {
		if m.Node != f.docker && m.Node != f.nftOnly {
			continue
		}
		service := f.next(i).service.Spec
		for _, addr := range lab.ParseAddrs(service.ClusterIPs...) {
			if answer := lab.Reach(t, m.pod, "tcp", lab.At(addr, service.Ports[0].Port)); answer.Client == m.pod.Addrs.Like(addr) {
				t.Errorf("the stray rule on %s does not match connections to %s", m.Name, addr)
			}
		}
	}
}

func (f *firewallSite) testDefaultDeny(t *testing.T) {
	f.ufw.Serve(t, ":9000")
	skipUsersRules := func(verb string) {
		inMode(t, f.ufw.Host, "nft", `$ipt `+verb+` "$($ipt -S | grep -om1 'ufw6\?-user-input')" -i cni0 -j RETURN`)
	}
	skipUsersRules("-I")
	defer skipUsersRules("-D")
	for _, addr := range f.ufw.Addrs() {
		out, err := f.members[0].pod.Exec("sh", "-c", fmt.Sprintf("for port in 6443 10250 9000; do nc -w 2 %s $port </dev/null && echo $port; done; true", addr))
		if got := strings.Fields(out); fmt.Sprint(got) != "[6443 10250]" {
			t.Errorf("at %s a pod reached the ports %v: %v", addr, got, err)
		}
	}
}

func (f *firewallSite) testDenial(t *testing.T) {
	port := f.members[0].service.Spec.Ports[0]
	mustClose := func(number int32, command string) {
		f.ufw.Run(t, "ufw "+command)
		for _, addr := range f.ufw.Addrs() {
			lab.Within(t, 10*time.Second, "`ufw "+command+"` to count", func() error {
				return lab.Expect(!answers(f.LANClient.DialContext, "tcp", lab.At(addr, number)), "%s answers", addr)
			})
		}
	}
	for _, number := range []int32{port.Port, port.NodePort} {
		mustClose(number, fmt.Sprintf("deny %d/tcp", number))
		f.ufw.Run(t, fmt.Sprintf("ufw delete deny %d/tcp", number))
		mustAnswer(t, "the port", f.LANClient, f.ufw.Addrs(), number, "on-ufw", nil)
	}
	ban := "iptables-nft %s ufw-user-input -s " + f.LANClient.IP().String() + " -j DROP"
	f.ufw.Run(t, fmt.Sprintf(ban, "-I"))
	lab.Eventually(t, "a ban of the client to count", func() error {
		return lab.Expect(!answers(f.LANClient.DialContext, "tcp", lab.At(f.ufw.IP(), port.Port)), "the port answers")
	})
	f.ufw.Run(t, fmt.Sprintf(ban, "-D"))
	mustAnswer(t, "the port", f.LANClient, f.ufw.Addrs(), port.Port, "on-ufw", nil)
	if *wholeMatrix {
		mustClose(port.Port, "route deny in on eth0 to any port 8080")
		f.ufw.Run(t, "ufw route delete deny in on eth0 to any port 8080")
		mustAnswer(t, "the port", f.LANClient, f.ufw.Addrs(), port.Port, "on-ufw", f.LANClient.Addrs())
	}
}

func (f *firewallSite) testReports(t *testing.T) {
	mustMention(t, f.oldKernel.Skerry.Output(), "nf_tables.*(client|Client).*address")
	f.nftOnly.Run(t, `nft 'add table ip6 old; add chain ip6 old post { type nat hook postrouting priority 0; }; add rule ip6 old post tcp dport 1 masquerade'`)
	f.nftOnly.Skerry.WaitFor(t, "chain post: tcp dport 1 masquerade")
	f.nftOnly.Run(t, "nft delete table ip6 old")
}

func (f *firewallSite) testFlush(t *testing.T) {
	const flushIPTables = "for table in filter nat mangle; do $ipt -t $table -F; $ipt -t $table -X; done"
	flushes := map[*lab.Node]func(){
		f.ufw:     func() { f.ufw.Run(t, "nft flush ruleset"); enableUFWAgain(t, f.ufw.Host) },
		f.nftOnly: func() { f.nftOnly.Run(t, "nft flush ruleset"); f.nftOnly.Run(t, strayNFTMasquerade) },
		f.docker: func() {
			f.docker.Run(t, "nft flush ruleset")
			inMode(t, f.docker.Host, "legacy", "$ipt -F FORWARD; $ipt -I FORWARD -j DOCKER-USER")
		},
		f.oldKernel:  func() { inMode(t, f.oldKernel.Host, "legacy", flushIPTables) },
		f.legacyOnly: func() { inMode(t, f.legacyOnly.Host, "legacy", "$ipt -t nat -F") },
	}
	for _, node := range f.Nodes {
		before := rulesOf(t, node)
		flushes[node]()
		// Left alone, kube-proxy takes 30 s in iptables mode, and an hour in nftables mode.
		lab.Within(t, 25*time.Second, "the rules of "+node.Name, func() error { return asManyRules(t, node, before) })
	}
	f.mustServeTheLAN(t)
	f.mustServeItself(t)
}

func enableUFWAgain(t *testing.T, host *lab.Host) {
	if *wholeMatrix {
		host.Run(t, "ufw disable; ufw --force enable; ufw reload")
		return
	}
	inMode(t, host, "nft", ufwsRules)
	host.Run(t, "ufw allow 6443/tcp; ufw allow 10250/tcp; ufw allow 8472/udp; ufw allow 8473/udp")
}

var (
	ruleLine   = regexp.MustCompile(`(?m)^(?:\t\t(.*) # handle \d+|(-A .*))$`)
	ufwsChains = regexp.MustCompile(`(?ms)^\tchain ufw.*?^\t}$`)
)

// rulesOf returns a node's rules of every kind, but for those inside ufw's chains. Chains do not
// count: kube-proxy deletes its empty ones late.
func rulesOf(t *testing.T, node *lab.Node) []string {
	t.Helper()
	var rules []string
	all := node.Net().Run(t, "nft --stateless --handle list ruleset 2>/dev/null") + allRules(t, node.Host, "legacy")
	for _, match := range ruleLine.FindAllStringSubmatch(ufwsChains.ReplaceAllString(all, ""), -1) {
		// kube-proxy has this rule only if it heard of the service range before its last full sync.
		if rule := match[1] + match[2]; !strings.Contains(rule, "unallocated ClusterIPs") {
			rules = append(rules, rule)
		}
	}
	return rules
}

func asManyRules(t *testing.T, node *lab.Node, before []string) error {
	now := rulesOf(t, node)
	only := func(these, others []string) []string {
		return slices.DeleteFunc(slices.Clone(these), func(rule string) bool { return slices.Contains(others, rule) })
	}
	return lab.Expect(len(now) == len(before) && len(now) > 0, "there are %d, and were %d; gone: %q; new: %q", len(now), len(before), only(before, now), only(now, before))
}

func (f *firewallSite) testRestarts(t *testing.T) {
	onlyInTheLongRun(t)
	nodes := []*lab.Node{f.nftOnly, f.docker}
	before := [][]string{rulesOf(t, f.nftOnly), rulesOf(t, f.docker)}
	for range 20 {
		for _, node := range nodes {
			node.Skerry.Stop(t)
			node.Up(t)
		}
		for _, node := range nodes {
			node.WaitStarted(t)
		}
	}
	f.mustServeTheLAN(t)
	for i, node := range nodes {
		lab.Eventually(t, node.Name+" to have as many rules as before", func() error { return asManyRules(t, node, before[i]) })
	}
}

func (f *firewallSite) testChangeOfMode(t *testing.T) {
	node := f.docker
	t.Log("Docker moves to iptables-nft, which gains a rule that iptables cannot parse")
	inMode(t, node.Host, "legacy", noDockersRules+"\n"+strings.Replace(strayMasquerade, "-A", "-D", 1))
	inMode(t, node.Host, "nft", dockersRules+"\n"+strayMasquerade)
	node.Run(t, "nft add rule ip filter FORWARD tcp dport '{ 1, 2 }' meta mark set ct mark")
	node.Options.Config = "iptables-mode: auto"
	node.Restart(t)
	f.mustHaveModes(t, node, "nft", "nftables", "the host's rules are in iptables-nft")
	mustHaveNoRulesIn(t, node, "legacy")
	f.mustServeTheLAN(t)

	t.Log("Docker goes, and the admin asks for legacy")
	node.Run(t, "nft flush chain ip filter FORWARD; iptables-nft -I FORWARD -j DOCKER-USER")
	inMode(t, node.Host, "nft", noDockersRules)
	node.Options.Config = "iptables-mode: legacy\nkube-proxy-arg: proxy-mode=iptables"
	node.Restart(t)
	f.mustHaveModes(t, node, "legacy", "iptables", "iptables-mode is legacy")
	mustHaveNoRulesIn(t, node, "nft")
	f.mustServeTheLAN(t)
}
