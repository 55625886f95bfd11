package plan

import "net/netip"

// Node is what the cluster knows about one of its nodes. Nodes cache the list on disk, so its
// JSON form is a stored format.
type Node struct {
	Name      string            `json:"name"`
	Server    bool              `json:"server"`
	Ready     bool              `json:"ready"`
	Internal  []netip.Addr      `json:"internal"`
	External  []netip.Addr      `json:"external"`
	PodRanges []netip.Prefix    `json:"podRanges"`
	Labels    map[string]string `json:"labels"`
	// Annotations holds only those under skerry.io and its subdomains.
	Annotations map[string]string `json:"annotations"`
}
