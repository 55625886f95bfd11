package kubelet

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"

	"skerry/pkg/config"
	"skerry/pkg/ignored"
	"skerry/pkg/memory"
)

// What skerry and the system need on an idle node, with the pages of their programs.
const agentNeeds, serverNeeds = 96 * memory.MiB, 288 * memory.MiB

// Memory is what the kubelet's reserves are sized from.
type Memory struct {
	memory.Machine
	// Promised is what the pods that are on the node have requested.
	Promised memory.Bytes
}

// reserves keep pods from the memory that runs them. What a container's limit withholds is the system's.
func (m Memory) reserves(server bool) (kube, system map[string]string) {
	needs := agentNeeds
	if server {
		needs = serverNeeds
	}
	// A restarted kubelet would turn out the pods that no longer fit.
	spare := max(0, m.Installed-m.Promised)
	withheld := min(m.Installed-m.Usable, spare)
	own := min(needs+min(m.Usable/32, 1024*memory.MiB), m.Usable*3/5, spare-withheld)
	return quantity(own), quantity(withheld)
}

var ownReserves = regexp.MustCompile(`(?m)^[^#\n]*((kube|system)(-r|R)eserved|memory\.available)`)

// userReserves reports whether an argument or a drop-in sets memory aside. skerry's reserves would come on top.
func (s Spec) userReserves() bool {
	files, _ := filepath.Glob(filepath.Join(s.configDir(), "*.conf")) // A directory with an odd name has none.
	return slices.ContainsFunc(s.Node.KubeletArgs, func(arg config.Arg) bool { return ownReserves.MatchString(arg.String()) }) ||
		slices.ContainsFunc(files, func(file string) bool {
			content, _ := ignored.Read(file) // The kubelet says what it cannot read.
			return ownReserves.Match(content)
		})
}

func quantity(amount memory.Bytes) map[string]string {
	if amount < memory.MiB {
		return nil
	}
	return map[string]string{"memory": fmt.Sprintf("%dMi", amount/memory.MiB)}
}
