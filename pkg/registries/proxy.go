package registries

import (
	"cmp"
	"slices"
	"strings"

	"skerry/pkg/config"
)

// containerdPrefix marks the variables that are meant for containerd alone.
const containerdPrefix = "CONTAINERD_"

// Internal lists the destinations inside a cluster, as NO_PROXY takes them.
func Internal(cluster config.Cluster) []string {
	internal := []string{".svc", "." + cluster.Domain}
	for _, prefix := range slices.Concat(cluster.PodRanges, cluster.ServiceRanges) {
		internal = append(internal, prefix.String())
	}
	return internal
}

// Env returns what containerd's environment adds to skerry's own. CONTAINERD_X reaches it as X,
// and a proxy is never asked for the internal destinations.
func Env(environ, internal []string) []string {
	var env []string
	general, own := map[string]string{}, map[string]string{}
	for _, variable := range environ {
		values := general
		if rest, prefixed := strings.CutPrefix(variable, containerdPrefix); prefixed {
			variable, values, env = rest, own, append(env, rest)
		}
		name, value, _ := strings.Cut(variable, "=")
		values[name] = value
	}
	// Go reads each of these in two spellings, so both are set.
	proxied := false
	for _, upper := range []string{"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"} {
		lower, values := strings.ToLower(upper), general
		_, hasUpper := own[upper]
		if _, hasLower := own[lower]; hasUpper || hasLower {
			values = own
		}
		value := cmp.Or(values[upper], values[lower])
		if upper == "NO_PROXY" && proxied {
			value = strings.TrimPrefix(value+","+strings.Join(internal, ","), ",")
		}
		proxied = proxied || value != ""
		if value != "" || cmp.Or(general[upper], general[lower]) != "" {
			env = append(env, upper+"="+value, lower+"="+value)
		}
	}
	return env
}
