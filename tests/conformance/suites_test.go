// Package conformance runs Kubernetes's own e2e suite against a two-node cluster in the lab.
package conformance

import (
	"strings"

	"golang.org/x/sys/unix"
)

// families is a cluster's IP families: its LAN's ranges, and what config.yaml says.
type families struct {
	lan    []string
	config string
}

var (
	ipv4 = families{lan: []string{"192.168.1.0/24"}}
	ipv6 = families{lan: []string{"fd00:1::/64"}}
	dual = families{
		lan:    []string{"192.168.1.0/24", "fd00:1::/64"},
		config: "cluster-cidr: 10.42.0.0/16,fd00:42::/56\nservice-cidr: 10.43.0.0/16,fd00:43::/112\n",
	}
	// Most of the load balancer's tests ask for port 80, and the nodes' own addresses have only one.
	pooled = families{lan: ipv4.lan, config: "servicelb-pool: 192.168.1.200-192.168.1.250\n"}
)

// suite is some of upstream's tests, and the cluster that they run on.
type suite struct {
	name    string
	cluster families
	picks   func(test string) bool
}

var suites = []suite{
	{"network-ipv4", ipv4, networkConformance},
	{"network-ipv6", ipv6, networkConformance},
	{"network-policy", ipv4, containing("[sig-network] Netpol")},
	{"dual-stack", dual, containing("[Feature:IPv6DualStack]")},
	{"load-balancer", pooled, containing("[sig-network] LoadBalancers")},
	{"rest", ipv4, func(test string) bool {
		return conformance(test) && !networkConformance(test) && !needsClusterAlone(test)
	}},
	// A suite of its own, so that it can run beside the others.
	{"rest-serial", ipv4, func(test string) bool {
		return conformance(test) && !networkConformance(test) && needsClusterAlone(test)
	}},
}

// obstacle says why a test cannot pass here whatever skerry does. Each would wait many minutes to fail.
func obstacle(test string) string {
	switch {
	case strings.Contains(test, "load balancer cleanup finalizer"):
		return "the finalizer is a cloud provider's"
	case strings.Contains(test, "[Feature:SCTPConnectivity]") && !kernelHasSCTP():
		return "this kernel has no SCTP sockets"
	}
	return ""
}

func kernelHasSCTP() bool {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, unix.IPPROTO_SCTP)
	return err == nil && unix.Close(socket) == nil
}

var conformance = containing("[Conformance]")

func networkConformance(test string) bool {
	return conformance(test) && strings.HasPrefix(test, "[sig-network]")
}

func needsClusterAlone(test string) bool {
	return strings.Contains(test, "[Serial]") || strings.Contains(test, "[Disruptive]")
}

func containing(text string) func(string) bool {
	return func(test string) bool { return strings.Contains(test, text) }
}
