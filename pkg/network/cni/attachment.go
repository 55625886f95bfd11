package cni

import (
	"encoding/json"
	"net"
	"net/netip"
	"path/filepath"
	"slices"

	"skerry/pkg/atomicfile"
	"skerry/pkg/network/plan"
)

// result is what the plugins have answered for a pod.
type result struct {
	Interfaces []struct{ Name, Mac string }
	IPs        []struct{ Address netip.Prefix }
}

// cachedResult is a file in ResultsDir.
type cachedResult struct {
	Config []byte
	Result result
}

// attachment is a port of the pod bridge, and who is behind it.
type attachment struct {
	port  string
	mac   net.HardwareAddr
	addrs []netip.Addr
}

func (r result) addrs() (addrs []netip.Addr) {
	for _, ip := range r.IPs {
		addrs = append(addrs, ip.Address.Addr())
	}
	return addrs
}

// attachment reads the three interfaces that the bridge plugin lists first: the bridge, its port, and the pod's own.
func (r result) attachment() (attachment, bool) {
	if len(r.Interfaces) < 3 || r.Interfaces[0].Name != plan.PodBridge {
		return attachment{}, false
	}
	mac, err := net.ParseMAC(r.Interfaces[2].Mac)
	return attachment{port: r.Interfaces[1].Name, mac: mac, addrs: r.addrs()}, err == nil && len(mac) == 6
}

func parseAttachment(encoded []byte) (attachment, bool) {
	var r result
	if json.Unmarshal(encoded, &r) != nil {
		return attachment{}, false
	}
	return r.attachment()
}

// cachedAttachments returns those of the pods that the runtime has a whole result of.
func cachedAttachments(resultsDir string) (all []attachment) {
	files, _ := filepath.Glob(filepath.Join(resultsDir, NetworkName+"-*")) // The pattern is well formed.
	for _, file := range files {
		cached, err := atomicfile.ReadJSON[cachedResult](file)
		if a, ok := cached.Result.attachment(); ok && err == nil {
			all = append(all, a)
		}
	}
	return all
}

// sources adds the link-local address that the pod's kernel derives from its MAC.
func (a attachment) sources() []netip.Addr {
	m := a.mac
	linkLocal := netip.AddrFrom16([16]byte{0xfe, 0x80, 8: m[0] ^ 2, m[1], m[2], 0xff, 0xfe, m[3], m[4], m[5]})
	return append(slices.Clone(a.addrs), linkLocal)
}
