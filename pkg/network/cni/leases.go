package cni

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"skerry/pkg/atomicfile"
)

// podInterface is the name that a runtime gives to a pod's first interface.
const podInterface = "eth0"

// RestoreLeases writes again the damaged leases of running sandboxes, from the runtime's results.
// Without its lease, a pod's address would be given to a second pod. The runtime must be stopped.
func RestoreLeases(runDir string, sandboxes []string, log *slog.Logger) error {
	return restoreLeases(runDir, ResultsDir, sandboxes, log)
}

func restoreLeases(runDir, resultsDir string, sandboxes []string, log *slog.Logger) error {
	var errs []error
	for _, id := range sandboxes {
		addrs, err := leasedAddrs(runDir, filepath.Join(resultsDir, NetworkName+"-"+id+"-"+podInterface))
		errs = append(errs, err)
		for _, addr := range addrs {
			file, want := filepath.Join(runDir, NetworkName, addr.String()), id+"\r\n"+podInterface
			content, _ := os.ReadFile(file) // One that cannot be read counts as empty.
			// Anything else is this lease, or another sandbox's.
			if left := strings.TrimRight(string(content), "\x00"); left != want && strings.HasPrefix(want, left) {
				log.Warn(fmt.Sprintf("%s is damaged (it is missing or cut), and is written again", file))
				errs = append(errs, atomicfile.Write(file, []byte(want), 0o600))
			}
		}
	}
	return errors.Join(errs...)
}

// leasedAddrs returns none for a sandbox that has no result, or whose leases are kept elsewhere.
func leasedAddrs(runDir, resultFile string) ([]netip.Addr, error) {
	cached, err := atomicfile.ReadJSON[cachedResult](resultFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var list conflist
	ours := json.Unmarshal(cached.Config, &list) == nil &&
		slices.ContainsFunc(list.Plugins, func(p plugin) bool { return p.IPAM != nil && p.IPAM.DataDir == runDir })
	if !ours {
		return nil, nil
	}
	return cached.Result.addrs(), nil
}
