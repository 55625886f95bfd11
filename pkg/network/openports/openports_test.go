package openports

import (
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"skerry/pkg/config"
	"skerry/pkg/datadir"
	"skerry/pkg/health"
	"skerry/pkg/latest"
	"skerry/pkg/network/plan"
)

// fakeUFW keeps its rules in a file beside itself.
const fakeUFW = `#!/bin/sh
PATH=/usr/bin:/bin rules=$0.rules
case $1 in
show) cat "$rules" ;;
allow) echo "ufw $*" >>"$rules" ;;
delete) shift; grep -vF "ufw $* " "$rules" >"$rules.new"; mv "$rules.new" "$rules" ;;
esac`

func TestOnlyWhatSkerryOpenedIsClosed(t *testing.T) {
	const admins = "ufw deny 2380/tcp\nufw allow 6443/tcp comment 'mine'\n"
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	rules := filepath.Join(dir, "ufw.rules")
	for file, content := range map[string]string{filepath.Join(dir, "ufw"): fakeUFW, rules: admins} {
		if err := os.WriteFile(file, []byte(content), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	p := plan.Plan{
		NodeName: "self", Listeners: plan.Listeners{API: 6443, Etcd: 2380, Kubelet: 10250},
		Overlay: plan.Overlay{Backend: config.BackendWireGuard, Port: 51820},
	}
	peer := func(addr string) []plan.Node {
		return []plan.Node{{Name: "peer", Internal: []netip.Addr{netip.MustParseAddr(addr)}}}
	}
	k := Keeper{
		Dir: datadir.Dir(dir), Plan: latest.Of(p), Nodes: &latest.Value[[]plan.Node]{},
		Problems: health.NewTracker(slog.New(slog.DiscardHandler)),
	}
	expect := func(want string) {
		t.Helper()
		if got, err := os.ReadFile(rules); err != nil || string(got) != admins+want {
			t.Errorf("the rules are\n%s(%v, %v)", got, err, k.Problems.Active())
		}
	}
	for _, nodes := range [][]plan.Node{peer("192.168.1.2"), peer("192.168.1.3"), nil} {
		k.Nodes.Set(nodes)
		k.Sync(t.Context())
	}
	expect("ufw allow 51820/udp comment skerry\nufw allow from 192.168.1.3 to any port 10250 proto tcp comment skerry\n")
	if err := Close(t.Context(), k.Dir); err != nil {
		t.Fatal(err)
	}
	expect("")
}
