package cni

import (
	"encoding/json"
	"net/netip"
	"os"

	"skerry/pkg/health"
	"skerry/pkg/network/cni/keep"
	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/plan"
	"skerry/pkg/network/policy/gate"
)

// FileName is that of skerry's configuration. It sorts where k3s's does among the files of other networks.
const FileName = "10-skerry.conflist"

// NetworkName is that of skerry's network. Its leases and the runtime's results are filed under it.
const NetworkName = "cbr0"

// ResultsDir is where a container runtime keeps what the plugins answered for each pod.
const ResultsDir = "/var/lib/cni/results"

type conflist struct {
	Name    string   `json:"name"`
	Version string   `json:"cniVersion"`
	Plugins []plugin `json:"plugins"`
}

type plugin struct {
	Type           string          `json:"type"`
	Bridge         string          `json:"bridge,omitempty"`
	MTU            int             `json:"mtu,omitempty"`
	Hairpin        bool            `json:"hairpinMode,omitempty"`
	DefaultGateway bool            `json:"isDefaultGateway,omitempty"`
	IPAM           *ipam           `json:"ipam,omitempty"`
	Capabilities   map[string]bool `json:"capabilities,omitempty"`
}

type ipam struct {
	Type    string       `json:"type"`
	DataDir string       `json:"dataDir"`
	Ranges  [][]podRange `json:"ranges"`
	Routes  []route      `json:"routes"`
}

type podRange struct {
	Subnet netip.Prefix `json:"subnet"`
}

type route struct {
	Dst netip.Prefix `json:"dst"`
}

// render returns the configuration for a plan that has pod ranges. With keeps, pods may get the addresses that they had.
func render(p plan.Plan, leaseDir string, keeps bool) ([]byte, error) {
	addresses := &ipam{Type: keep.Allocator, DataDir: leaseDir}
	if keeps {
		addresses.Type = gate.Plugin
	}
	for _, subnet := range p.PodRanges {
		addresses.Ranges = append(addresses.Ranges, []podRange{{Subnet: subnet}})
		// This keeps the cluster in reach of a pod whose default route a VPN sidecar has taken.
		if dst, ok := ipfamily.Of(subnet.Addr()).Prefix(p.Cluster.PodRanges); ok {
			addresses.Routes = append(addresses.Routes, route{Dst: dst})
		}
	}
	plugins := []plugin{{
		Type: "bridge", Bridge: plan.PodBridge, MTU: p.Overlay.PodMTU, Hairpin: true, DefaultGateway: true, IPAM: addresses,
	}}
	// There is no portmap: hostPorts are skerry's own rules, which come back after a flush.
	plugins = append(plugins, plugin{Type: "bandwidth", Capabilities: map[string]bool{"bandwidth": true}}, plugin{Type: gate.Plugin})
	content, err := json.MarshalIndent(conflist{Name: NetworkName, Version: "1.0.0", Plugins: plugins}, "", "  ")
	return append(content, '\n'), err
}

// ReadCustom returns the content of the file that flannel-cni-conf names. Its error is a
// health.Problem.
func ReadCustom(path string) ([]byte, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, health.New("cni-conf", "flannel-cni-conf: %v", err).Fix("name a readable CNI configuration list, or remove the key")
	}
	var list struct {
		Name    string
		Plugins []struct{ Type string }
	}
	const remedy = `write a JSON object with "name", "cniVersion" and "plugins", or remove the key`
	if err := json.Unmarshal(content, &list); err != nil {
		return nil, health.New("cni-conf", "flannel-cni-conf %s is not a CNI configuration list: %v", path, err).Fix(remedy)
	}
	if list.Name == "" || len(list.Plugins) == 0 {
		return nil, health.New("cni-conf", "flannel-cni-conf %s lacks a name or plugins", path).Fix(remedy)
	}
	return content, nil
}
