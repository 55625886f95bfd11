package config

import (
	"encoding/json"
	"fmt"
	"slices"
)

const restoredHeading = `# The cluster's settings that "skerry snapshot restore" has brought back.
# A key in config.yaml or a flag beats the one here. Delete a line to return to the default.
`

// addRestored fills in the cluster-wide keys that the user has not given.
func (l *loader) addRestored(path string) {
	if path == "" {
		return
	}
	entries, files := readFiles(path, false, &l.report)
	restored := gatherEntries(Input{}, entries, nil, &l.report)
	l.sources.files, l.sources.unknown = append(files, l.sources.files...), append(l.sources.unknown, restored.unknown...)
	for k, value := range restored.byKey {
		if !slices.Contains(clusterKeys, k) {
			l.sources.unknown = append(l.sources.unknown, entry{name: k.name, at: value.at})
		} else if _, given := l.sources.byKey[k]; !given {
			l.sources.byKey[k] = value
		}
	}
}

// Restored is what a server's configuration lacks of the settings of a cluster that is restored to it.
type Restored struct {
	// File is the content of LastRun.SettingsFile, and Keys are those in it.
	File string
	Keys []string
	// Conflict names the keys that the configuration gives other values. It may be nil.
	Conflict error
}

// Restoring compares the configuration with the settings of a cluster.
func (c Config) Restoring(cluster Cluster) Restored {
	given := func(k *key) bool { return slices.Contains(c.Control.ClusterKeys, k.name) }
	restored := Restored{File: restoredHeading, Conflict: c.Cluster.checkSameIn(cluster, given)}
	flags := map[string][]string{}
	for _, k := range clusterKeys {
		// A default may follow from the keys before it.
		usual, err := defaultsWith(flags)
		value := plain(k.value.get(&Config{Cluster: cluster}))
		isDefault := err == nil && display(k.value.get(&usual)) == display(value)
		if isDefault || k.name == "flannel-backend" && cluster.BackendUnset {
			continue
		}
		flags[k.name] = []string{display(value)}
		if encoded, err := json.Marshal(value); err == nil && !given(k) {
			restored.File += fmt.Sprintf("%s: %s\n", k.name, encoded)
			restored.Keys = append(restored.Keys, k.name)
		}
	}
	return restored
}

func defaultsWith(flags map[string][]string) (Config, error) {
	l := &loader{in: Input{Role: RoleServer, Flags: flags, Hostname: "server"}, refused: map[string]bool{}}
	l.sources = gatherEntries(l.in, nil, nil, &l.report)
	result, err := l.finish()
	return result.Config, err
}
