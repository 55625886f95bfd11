// Package keep gives a pod the addresses that it had before a reboot. While no server answers, nobody could be told of
// new ones.
package keep

import (
	"encoding/json"
	"errors"
	"net/netip"

	"skerry/pkg/atomicfile"
	"skerry/pkg/datadir"
)

// Allocator is the CNI plugin that hands out addresses.
const Allocator = "host-local"

const file = datadir.RunDir + "/cni/kept.json"

// Addresses says which pods are to get which, by their UIDs.
func Addresses(byPod map[string][]netip.Addr) error {
	if len(byPod) == 0 {
		return atomicfile.Remove(file)
	}
	return atomicfile.WriteJSON(file, byPod)
}

// Request returns the Allocator's configuration with a request for a pod's addresses, if it has any.
func Request(config []byte, podUID string) ([]byte, bool) {
	byPod, err := atomicfile.ReadJSON[map[string][]netip.Addr](file)
	var fields map[string]json.RawMessage
	if err != nil || len(byPod[podUID]) == 0 || json.Unmarshal(config, &fields) != nil {
		return nil, false
	}
	fields["args"], err = json.Marshal(map[string]map[string][]netip.Addr{"cni": {"ips": byPod[podUID]}})
	config, marshalErr := json.Marshal(fields)
	return config, errors.Join(err, marshalErr) == nil
}
