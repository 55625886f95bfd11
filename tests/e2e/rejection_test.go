package e2e

import (
	"cmp"
	"strings"
	"testing"

	"skerry/tests/lab"
)

// footprint describes all on a host that a start of skerry could change.
func footprint(t *testing.T, host *lab.Host) string {
	t.Helper()
	return host.Run(t, `find /etc/skerry /etc/cni /opt/cni /var/lib /run /sys/fs/cgroup/ -printf '%p %m\n' 2>/dev/null | sort
		cat /proc/mounts /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/all/forwarding`) +
		host.Net().Run(t, "ip -brief link; ip route; nft list ruleset; cat /proc/net/ip_tables_names 2>/dev/null || true")
}

// mustRefuse runs a command that must fail with one message, in which a remedy follows the cause,
// and must leave the host as it was.
func mustRefuse(t *testing.T, host *lab.Host, cause, remedy string, command ...string) {
	t.Helper()
	before := footprint(t, host)
	skerry := host.Start(t, command...)
	if status := skerry.Wait(t); status != 1 {
		t.Errorf("the exit status is %d, want 1", status)
	}
	out := skerry.Output()
	t.Log(out)
	mustMention(t, out, "(?m)^error: .*"+cause+".*; .*"+remedy)
	if strings.Count(out, "error:") != 1 || strings.Count(out, "\n") > 3 {
		t.Errorf("that is not one message:\n%s", out)
	}
	if after := footprint(t, host); after != before {
		for line := range strings.Lines(after) {
			if !strings.Contains(before, line) {
				t.Errorf("the host has gained: %s", line)
			}
		}
		t.Error("the host has changed")
	}
}

func TestUnsuitableHostsAreRefusedUntouched(t *testing.T) {
	server := []string{"skerry", "server"}
	for name, c := range map[string]struct {
		lan           string
		prepare       func(*testing.T, *lab.Host)
		command       []string
		cause, remedy string
	}{
		"not root": {
			command: []string{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "skerry", "server"},
			cause:   "root", remedy: "sudo",
		},
		"port 6443 taken": {
			prepare: func(t *testing.T, h *lab.Host) { h.Serve(t, ":6443") },
			cause:   "6443", remedy: "https-listen-port",
		},
		"no memory cgroup": {
			prepare: func(t *testing.T, h *lab.Host) { h.RemoveMemoryCgroup(t) },
			cause:   "memory", remedy: "cgroup_enable=memory",
		},
		"a wrong sysctl that is read-only": {
			prepare: func(t *testing.T, h *lab.Host) {
				h.Run(t, "echo 0 >/run/zero; mount --bind -o ro /run/zero /proc/sys/vm/overcommit_memory")
			},
			cause: "read-only", remedy: "`sysctl -w vm.overcommit_memory=1`",
		},
		"neither nft nor iptables": {
			prepare: func(t *testing.T, h *lab.Host) { h.Run(t, "cd /usr/sbin; rm nft iptables* ip6tables* xtables*") },
			cause:   "nft.*iptables", remedy: "install",
		},
		"the pod range is the LAN":     {lan: "10.42.7.0/24", cause: `cluster-cidr 10\.42\.0\.0/16.*10\.42\.7\.0/24`, remedy: "cluster-cidr"},
		"the service range is the LAN": {lan: "10.43.7.0/24", cause: `service-cidr 10\.43\.0\.0/16.*10\.43\.7\.0/24`, remedy: "service-cidr"},
		"a newer data directory": {
			prepare: func(t *testing.T, h *lab.Host) { h.WriteFile(t, lab.DataDir+"/format", "999\n") },
			cause:   "format 999", remedy: "newer skerry",
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := lab.New(t)
			host := l.Host(t, "host", l.LAN(t, cmp.Or(c.lan, "192.168.1.0/24")))
			if c.prepare != nil {
				c.prepare(t, host)
			}
			if c.command == nil {
				c.command = server
			}
			mustRefuse(t, host, c.cause, c.remedy, c.command...)
		})
	}
}

func TestAgentsThatCannotJoinAreRefusedUntouched(t *testing.T) {
	s := plain(t)
	hash, password, _ := strings.Cut(s.Token, "::server:")
	for name, c := range map[string]struct{ token, lan, cause, remedy string }{
		"wrong-token":   {token: hash + "::server:" + strings.Repeat("0", 32), cause: "token", remedy: "server/agent-token"},
		"wrong-ca-hash": {token: "K10" + strings.Repeat("0", 64) + "::server:" + password, cause: "CA hash", remedy: "server/agent-token"},
		"colliding-lan": {token: s.Token, lan: "10.42.7.0/24", cause: `cluster-cidr.*10\.42\.7\.0/24`, remedy: "cluster-cidr"},
	} {
		t.Run(name, func(t *testing.T) {
			host := s.Lab.Host(t, name, s.Home)
			defer host.PowerOff(t)
			if c.lan != "" {
				host.Connect(t, s.Lab.LAN(t, c.lan))
			}
			mustRefuse(t, host, c.cause, c.remedy, "skerry", "agent", "--server", s.URL, "--token", c.token)
		})
	}
}

func TestADataDirectoryServesOneSkerry(t *testing.T) {
	s := plain(t)
	second := s.Server.Start(t, "skerry", "server", "--https-listen-port", "7443")
	if status := second.Wait(t); status != 1 {
		t.Errorf("the exit status is %d, want 1", status)
	}
	mustMention(t, second.Output(), `(?m)^error: another skerry is using .*/var/lib/skerry; .*--data-dir$`)
	s.WaitAPI(t)
}
