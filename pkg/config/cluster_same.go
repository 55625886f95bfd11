package config

import (
	"slices"
	"strings"

	"skerry/pkg/health"
)

// CheckSame returns a problem that names each key in which c differs from the cluster's settings.
func (c Cluster) CheckSame(cluster Cluster) error {
	return c.checkSameIn(cluster, func(*key) bool { return true })
}

func (c Cluster) checkSameIn(cluster Cluster, counts func(*key) bool) error {
	own, theirs := &Config{Cluster: c.Following(cluster)}, &Config{Cluster: cluster}
	for _, config := range []*Config{own, theirs} {
		config.Cluster.Disabled = slices.Sorted(slices.Values(config.Cluster.Disabled))
	}
	var differences []string
	compare := func(name string, here, there any) {
		if display(here) != display(there) {
			differences = append(differences, name+" is "+quote(display(here))+" here and "+quote(display(there))+" in the cluster")
		}
	}
	for _, k := range clusterKeys {
		if counts(k) {
			compare(k.name, k.value.get(own), k.value.get(theirs))
		}
	}
	compare(nodeMaskFlag+"-ipv4", c.NodeMaskIPv4, cluster.NodeMaskIPv4)
	compare(nodeMaskFlag+"-ipv6", c.NodeMaskIPv6, cluster.NodeMaskIPv6)
	if len(differences) == 0 {
		return nil
	}
	return health.New("servers-disagree", "%s", strings.Join(differences, ", ")).Fix("give every server the same value")
}
