package firewall

import (
	"context"
	"os/exec"

	"skerry/pkg/health"
	"skerry/pkg/network/host"
	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/plan"
	"skerry/pkg/network/sysctl"
)

const (
	forwardIPv4 sysctl.Key = "net/ipv4/ip_forward"
	forwardIPv6 sysctl.Key = "net/ipv6/conf/all/forwarding"
	probeMTU    sysctl.Key = "net/ipv4/tcp_mtu_probing"
	// With these, a reply from a pod on the same bridge as its client is translated back.
	filterBridgedIPv4 sysctl.Key = "net/bridge/bridge-nf-call-iptables"
	filterBridgedIPv6 sysctl.Key = "net/bridge/bridge-nf-call-ip6tables"
)

// loadModules tries what the kernel does not load on demand.
func loadModules(ctx context.Context) {
	if sysctl.Get(filterBridgedIPv4) == "" {
		_ = exec.CommandContext(ctx, "modprobe", "br_netfilter").Run() // A failure shows as a missing sysctl.
	}
}

func setSysctls(s state) []health.Problem {
	var problems []health.Problem
	ensure := func(key sysctl.Key, value string) bool {
		problem, failed := health.As(sysctl.Ensure(key, value))
		if failed {
			problems = append(problems, problem)
		}
		return !failed
	}
	// The host's own connections to pods may cross a narrow link that sends no ICMP.
	if s.bridged && sysctl.Get(probeMTU) == "0" {
		_ = sysctl.Ensure(probeMTU, "1") // Most networks do not need it.
	}
	for _, f := range s.families {
		if !f.pods.IsValid() {
			continue
		}
		if f.family == ipfamily.IPv4 {
			ensure(forwardIPv4, "1")
			ensure(filterBridgedIPv4, "1")
			// kube-proxy sets this one itself, for NodePorts on 127.0.0.1, and exits if it cannot.
			key := sysctl.OfInterface("ipv4", "all", "route_localnet")
			if s.runsKubeProxy && s.firewall.Proxy == plan.ProxyIPTables && sysctl.ReadOnly(key) {
				ensure(key, "1")
			}
			// It lets a connection to a hostPort on 127.0.0.1 leave for its pod.
			if key := sysctl.OfInterface("ipv4", plan.PodBridge, "route_localnet"); s.bridged && sysctl.Get(key) != "" {
				ensure(key, onIf(len(f.hostPorts) > 0))
			}
			continue
		}
		safe := true
		for _, key := range advertisementListeners() {
			safe = ensure(key, "2") && safe
		}
		if safe {
			ensure(forwardIPv6, "1")
		} else {
			problems = append(problems, health.New("sysctl", "%s is off, and turning it on now would cost the host its default route", forwardIPv6).
				Fix("on the host, set accept_ra as told, then run `sysctl -w %s=1`", forwardIPv6))
		}
		ensure(filterBridgedIPv6, "1")
	}
	return problems
}

// advertisementListeners returns the accept_ra of each interface, present or to come, that heeds
// router advertisements only while it does not forward. The value 2 makes it heed them always.
func advertisementListeners() []sysctl.Key {
	if sysctl.Get(forwardIPv6) != "0" {
		return nil
	}
	var keys []sysctl.Key
	for _, name := range sysctl.Interfaces("ipv6") {
		key := sysctl.OfInterface("ipv6", name, "accept_ra")
		listens := sysctl.Get(key) == "1" && sysctl.Get(sysctl.OfInterface("ipv6", name, "forwarding")) == "0"
		if listens && name != "all" && name != "lo" && !(host.Interface{Name: name}).Own() {
			keys = append(keys, key)
		}
	}
	return keys
}

func onIf(on bool) string {
	if on {
		return "1"
	}
	return "0"
}
