package policy

import (
	"cmp"
	"encoding/json"
	"slices"

	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/network/plan"
	"skerry/pkg/network/sysctl"
)

const codeUnenforced health.Code = "network-policy-unenforced"

// bridgeFilters show the hooks what passes between two pods of one node. An IPv4 cluster needs the
// second too, since its pods have link-local IPv6 addresses.
var bridgeFilters = []sysctl.Key{"net/bridge/bridge-nf-call-iptables", "net/bridge/bridge-nf-call-ip6tables"}

func canFilter(p plan.Plan, customCNI []byte) bool { return len(fatalObstacles(p, customCNI)) == 0 }

// obstacles says why the policies that the cluster has are not fully enforced on this node.
func obstacles(p plan.Plan, customCNI []byte) []health.Problem {
	if fatal := fatalObstacles(p, customCNI); len(fatal) > 0 {
		return fatal
	}
	for _, key := range bridgeFilters {
		if sysctl.Ensure(key, "1") != nil || sysctl.Get(key) != "1" {
			return []health.Problem{health.New(codeUnenforced, "NetworkPolicy is not enforced between the pods of this node: %s is not 1", key).
				Fix("on the host, run `modprobe br_netfilter` and `sysctl -w %s=1`", key)}
		}
	}
	return nil
}

func fatalObstacles(p plan.Plan, customCNI []byte) []health.Problem {
	const theirs = "set disable-network-policy: true on the servers if that network enforces policies itself"
	refuse := func(why, remedy string) []health.Problem {
		return []health.Problem{health.New(codeUnenforced, "the cluster has NetworkPolicies, and skerry cannot enforce them on this node: %s", why).Fix("%s", remedy)}
	}
	switch {
	case p.Cluster.Backend == config.BackendNone:
		return refuse("with flannel-backend: none its pods are on another network", theirs)
	case customCNI != nil && !usesPodBridge(customCNI):
		return refuse("flannel-cni-conf does not put pods on the bridge "+plan.PodBridge, "use that bridge, or "+theirs)
	case !p.Firewall.NFTables:
		return refuse("its kernel has no nf_tables", "run `modprobe nf_tables` and restart skerry, or keep guarded pods off this node")
	}
	return nil
}

func usesPodBridge(conflist []byte) bool {
	type plugin struct{ Type, Bridge string }
	var list struct{ Plugins []plugin }
	return json.Unmarshal(conflist, &list) == nil && slices.ContainsFunc(list.Plugins, func(p plugin) bool {
		const pluginsDefault = "cni0"
		return p.Type == "bridge" && cmp.Or(p.Bridge, pluginsDefault) == plan.PodBridge
	})
}

func writeProblems(err error) []health.Problem {
	if err == nil {
		return nil
	}
	return []health.Problem{health.New("network-policy-rules", "NetworkPolicy is not up to date on this node: %v", err).
		Fix("check that the kernel has connection tracking, and that the data directory can be written; skerry keeps trying")}
}
