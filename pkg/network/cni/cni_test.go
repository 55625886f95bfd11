package cni

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/network/plan"
	"skerry/tests/lab/netns"
)

// planFor returns the plan of a node that has the nth share of a dual-stack cluster.
func planFor(n, mtu int) plan.Plan {
	return plan.Plan{
		Cluster: config.Cluster{
			Backend:   config.BackendVXLAN,
			PodRanges: []netip.Prefix{netip.MustParsePrefix("10.42.0.0/16"), netip.MustParsePrefix("fd00:42::/56")},
		},
		PodRanges: []netip.Prefix{
			netip.MustParsePrefix(fmt.Sprintf("10.42.%d.0/24", n)), netip.MustParsePrefix(fmt.Sprintf("fd00:42:0:%d::/64", n)),
		},
		Overlay: plan.Overlay{PodMTU: mtu},
	}
}

func TestTheConfigurationFollowsThePlan(t *testing.T) {
	content, err := render(planFor(1, 1420), "/run/leases", false)
	var list conflist
	if err != nil || json.Unmarshal(content, &list) != nil {
		t.Fatalf("%v\n%s", err, content)
	}
	bridge := list.Plugins[0]
	got := fmt.Sprint(bridge.MTU, bridge.Hairpin, bridge.DefaultGateway, *bridge.IPAM, list.Plugins[1].Capabilities)
	want := "1420 true true {host-local /run/leases [[{10.42.1.0/24}] [{fd00:42:0:1::/64}]] [{10.42.0.0/16} {fd00:42::/56}]} map[bandwidth:true]"
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestACustomConfigurationIsCheckedAndCopied(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "custom")
	read := func(content string) ([]byte, error) {
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		return ReadCustom(path)
	}
	for _, bad := range []string{"", "name: x", `{"name": "x", "type": "bridge"}`, `{"plugins": [{"type": "bridge"}]}`} {
		_, err := read(bad)
		if problem, _ := health.As(err); !strings.Contains(problem.Cause, "flannel-cni-conf") || problem.Remedy == "" {
			t.Errorf("%q gave %v", bad, err)
		}
	}
	custom, err := read(`{"name": "x", "plugins": [{"type": "ptp"}]}`)
	if err == nil {
		err = apply(planFor(1, 1450), Options{ConfDir: dir, Custom: custom})
	}
	written, readErr := os.ReadFile(filepath.Join(dir, FileName))
	if err := errors.Join(err, readErr); err != nil || string(written) != string(custom) {
		t.Errorf("wrote %q: %v", written, err)
	}
}

func TestKernelTheBridgeFollowsThePlan(t *testing.T) {
	netns.Isolated(t, func(t *testing.T, ns *netns.Namespace) {
		opts := Options{ConfDir: t.TempDir()}
		step := func(p plan.Plan, script, want string) {
			t.Helper()
			if err := apply(p, opts); err != nil {
				t.Fatal(err)
			}
			if got := strings.Join(strings.Fields(ns.Run(t, script)), " "); got != want {
				t.Fatalf("%s: got %q, want %q", script, got, want)
			}
		}
		const (
			addresses = `ip -o address show dev cni0 scope global | awk '{print $4}'`
			routes    = `(ip route; ip -6 route) | awk '/metric 4096/ {print $1}'`
			mtus      = `cat /sys/class/net/cni0/mtu /sys/class/net/cni0/brif/veth1/hairpin_mode /sys/class/net/veth1/mtu
				ip netns exec cni-1 cat /sys/class/net/eth0/mtu`
		)
		files := "ls " + opts.ConfDir + " /sys/class/net | grep -e conflist -e cni0 || true"

		step(plan.Plan{}, files, "")
		step(planFor(1, 1450), addresses, "10.42.1.1/24 fd00:42:0:1::1/64")
		p := planFor(2, 1450)
		p.ServiceRoutes = []netip.Prefix{netip.MustParsePrefix("10.43.0.0/16"), netip.MustParsePrefix("fd00:43::/112")}
		step(p, addresses+";"+routes, "10.42.2.1/24 fd00:42:0:2::1/64 10.43.0.0/16 fd00:43::/112")
		step(planFor(2, 1450), routes, "")

		ns.Run(t, `ip netns add cni-1; ip link add veth1 mtu 1450 master cni0 type veth peer eth0 mtu 1450 netns cni-1
			ip -n cni-1 address add 10.42.2.2/24 dev eth0`)
		step(planFor(2, 1300), mtus, "1300 1 1300 1300")
		step(planFor(2, 1500), mtus, "1500 1 1500 1500")
		ns.Run(t, "ip link delete cni0")
		step(planFor(2, 1500), mtus, "1500 1 1500 1500")

		none := plan.Plan{Cluster: config.Cluster{Backend: config.BackendNone}}
		step(none, files, "")
		ns.Run(t, "ip link add cni0 type bridge")
		step(none, files, "cni0")
	})
}
