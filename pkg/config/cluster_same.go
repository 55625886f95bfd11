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
	var texts []string
	for _, d := range c.differencesIn(cluster, counts) {
		texts = append(texts, d.Key+" is "+d.Own+" here and "+d.InForce+" in the cluster")
	}
	if len(texts) == 0 {
		return nil
	}
	return health.New("servers-disagree", "%s", strings.Join(texts, ", ")).Fix("give every server the same value")
}

// Difference is a key whose value is not the cluster's. The values are quoted.
type Difference struct{ Key, Own, InForce string }

// Differences returns the keys in which c differs from the cluster's settings.
func (c Cluster) Differences(cluster Cluster) []Difference {
	return c.differencesIn(cluster, func(*key) bool { return true })
}

func (c Cluster) differencesIn(cluster Cluster, counts func(*key) bool) (differences []Difference) {
	own, theirs := &Config{Cluster: c.Following(cluster)}, &Config{Cluster: cluster}
	for _, config := range []*Config{own, theirs} {
		config.Cluster.Disabled = slices.Sorted(slices.Values(config.Cluster.Disabled))
	}
	compare := func(name string, here, there any) {
		if display(here) != display(there) {
			differences = append(differences, Difference{name, quote(display(here)), quote(display(there))})
		}
	}
	for _, k := range clusterKeys {
		if counts(k) {
			compare(k.name, k.value.get(own), k.value.get(theirs))
		}
	}
	compare(nodeMaskFlag+"-ipv4", c.NodeMaskIPv4, cluster.NodeMaskIPv4)
	compare(nodeMaskFlag+"-ipv6", c.NodeMaskIPv6, cluster.NodeMaskIPv6)
	return differences
}

// UsuallySame returns the values of the keys in which servers may differ, but then behave differently after a
// failover. The values may hold secrets.
func (c Control) UsuallySame() map[string]string {
	sorted := func(args []Arg) string {
		texts := make([]string, len(args))
		for i, arg := range args {
			texts[i] = arg.Name + "=" + arg.Value
		}
		return strings.Join(slices.Sorted(slices.Values(texts)), "\n")
	}
	return map[string]string{
		"kube-apiserver-arg":          sorted(c.APIServerArgs),
		"kube-controller-manager-arg": sorted(c.ControllerArgs),
		"kube-scheduler-arg":          sorted(c.SchedulerArgs),
		"etcd-arg":                    sorted(c.Datastore.EtcdArgs),
		"secrets-encryption-provider": string(c.Cipher),
		"certificate-lifetime":        c.CertLifetime.String(),
	}
}
