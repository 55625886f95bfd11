package margin

import (
	"fmt"
	"maps"
	"slices"

	"skerry/pkg/server/datastore"
)

// The kinds of Difference.
const (
	// Setting is a key that all servers must agree on. The cluster keeps its value until they do.
	Setting = "setting"
	// Key is one that each server takes from its own configuration, but that is usually the same on all.
	Key      = "key"
	Manifest = "manifest"
)

// Difference is one thing in which a server differs from the others.
type Difference struct {
	Kind string `json:"kind"`
	// Name is the key's, or the file's within the manifests directory.
	Name   string `json:"name"`
	Detail string `json:"detail"`
}

func differencesIn(o datastore.Overview) map[string][]Difference {
	found := map[string][]Difference{}
	var servers []string
	for _, server := range o.Servers {
		if _, recorded := o.Fingerprints[server.Name]; recorded {
			servers = append(servers, server.Name)
		}
		configured, recorded := o.Configured[server.Name]
		if !recorded {
			continue
		}
		for _, d := range configured.Differences(o.Settings) {
			detail := fmt.Sprintf("%s is %s on %s and %s in the cluster", d.Key, d.Own, server.Name, d.InForce)
			found[server.Name] = append(found[server.Name], Difference{Setting, d.Key, detail})
		}
	}
	compare(found, Key, servers, func(server string) map[string]string { return o.Fingerprints[server].Keys })
	compare(found, Manifest, servers, func(server string) map[string]string { return o.Fingerprints[server].Manifests })
	return found
}

// compare holds each server against the largest group that agrees, or of two such against the first.
func compare(found map[string][]Difference, kind string, servers []string, digests func(string) map[string]string) {
	names := map[string]string{}
	for _, server := range servers {
		maps.Copy(names, digests(server))
	}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		groups := map[string][]string{}
		for _, server := range servers {
			groups[digests(server)[name]] = append(groups[digests(server)[name]], server)
		}
		usual := digests(servers[0])[name]
		for _, server := range servers {
			if own := digests(server)[name]; len(groups[own]) > len(groups[usual]) {
				usual = own
			}
		}
		for _, server := range servers {
			format := "%s on %s is not the same as on %s"
			switch own := digests(server)[name]; {
			case own == usual:
				continue
			case own == "":
				format = "%[2]s lacks %[1]s, which is on %[3]s"
			case usual == "":
				format = "%s is on %s, but not on %s"
			}
			detail := fmt.Sprintf(format, name, server, and(groups[usual]))
			found[server] = append(found[server], Difference{kind, name, detail})
		}
	}
}
