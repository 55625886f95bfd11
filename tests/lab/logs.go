package lab

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const hostState = `set -x
ps -ef; ip -details address; ip route show table all; ip -6 route show table all; ip rule; ip -6 rule
ip neighbour; bridge fdb; ss -tulnp; nft list ruleset; iptables-legacy-save; ip6tables-legacy-save; conntrack -L`

const clusterState = `set -x
skerry kubectl get --request-timeout=10s -A -o wide nodes,pods,services,endpointslices,events
skerry kubectl get --request-timeout=10s -A -o yaml nodes,pods,services`

var unsafeInFileName = regexp.MustCompile(`[^\w.-]+`)

func logDir(test string) string {
	return filepath.Join(Checkout(), "dist/lab-logs", unsafeInFileName.ReplaceAllString(test, "_"))
}

// KeepLogsOnFailure saves every host's logs and network state if the test fails, or in any case
// when $SKERRY_LAB_LOGS is set.
func (l *Lab) KeepLogsOnFailure(t T) {
	t.Cleanup(func() {
		if t.Failed() || os.Getenv("SKERRY_LAB_LOGS") != "" {
			l.keepLogs(t)
		}
	})
}

func (l *Lab) keepLogs(t T) {
	var hosts []*Host
	var clusters []*Cluster
	var kept bool
	l.update(func() {
		hosts, clusters = slices.Clone(l.hosts), slices.Clone(l.clusters)
		kept, l.logsKept[t.Name()] = l.logsKept[t.Name()], true
	})
	if kept {
		return
	}
	for _, h := range hosts {
		h.record("state.txt", hostState)
	}
	for _, c := range clusters {
		if c.Interface != nil && c.apiReady() == nil {
			c.Server.record("cluster.txt", clusterState)
		}
		for _, node := range c.Nodes {
			lines := strings.SplitAfter(node.Skerry.Output(), "\n")
			t.Logf("%s last printed:\n%s", node.Skerry.name, strings.Join(lines[max(0, len(lines)-20):], ""))
		}
	}
	dir := logDir(t.Name())
	if err := errors.Join(os.RemoveAll(dir), l.site.CopyLogs(dir)); err != nil {
		t.Logf("copying logs: %v", err)
	}
	t.Logf("logs and network state are in %s", dir)
}

// record puts a script's output, errors and all, among the logs of a host that is on.
func (h *Host) record(name, script string) {
	_, _ = h.Exec("sh", "-c", "exec >/var/log/"+name+" 2>&1\n"+script) // The host may be off.
}
