package process

import (
	"runtime"
	"strconv"

	"skerry/pkg/network/sysctl"
)

// widenTracking raises the limits of connection tracking to kube-proxy's defaults, and lowers none.
func widenTracking() {
	for key, least := range map[sysctl.Key]int{
		"net/netfilter/nf_conntrack_max":                    max(131072, 32768*runtime.NumCPU()),
		"net/netfilter/nf_conntrack_tcp_timeout_close_wait": 3600,
	} {
		if now, err := strconv.Atoi(sysctl.Get(key)); err == nil && now > 0 && now < least {
			_ = sysctl.Ensure(key, strconv.Itoa(least)) // In a container, the host's values hold.
		}
	}
}
