package kubelet

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	kubeletconfig "k8s.io/kubelet/config/v1beta1"
	"sigs.k8s.io/yaml"

	"skerry/pkg/config"
	"skerry/pkg/ignored"
	"skerry/pkg/memory"
)

// What skerry and the system need on an idle node, with the pages of their programs.
const agentNeeds, serverNeeds = 128 * memory.MiB, 320 * memory.MiB

// leastForPods holds CoreDNS and a small application.
const leastForPods = 48 * memory.MiB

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
	own := min(needs+min(m.Usable/32, 1024*memory.MiB), max(m.Usable/2, m.Usable-leastForPods), spare-withheld)
	return quantity(own), quantity(withheld)
}

// Squeezed reports whether the pods' requests leave the node less than its reserve.
func (s Spec) Squeezed() bool {
	kube, _ := s.Memory.reserves(s.OnServer)
	wanted, _ := Memory{Machine: s.Memory.Machine}.reserves(s.OnServer)
	return !s.userReserves() && kube["memory"] != wanted["memory"]
}

// userReserves reports whether an argument or a drop-in sets memory aside. skerry's reserves would come on top.
func (s Spec) userReserves() bool {
	files, _ := filepath.Glob(filepath.Join(s.configDir(), "*.conf")) // A directory with an odd name has none.
	return slices.ContainsFunc(s.Node.KubeletArgs, func(arg config.Arg) bool {
		return slices.Contains([]string{"kube-reserved", "system-reserved", "eviction-hard"}, arg.Name) && strings.Contains(arg.Value, "memory")
	}) || slices.ContainsFunc(files, func(file string) bool {
		var set kubeletconfig.KubeletConfiguration
		content, _ := ignored.Read(file)
		_ = yaml.Unmarshal(content, &set) // The kubelet says what it cannot read.
		return set.KubeReserved["memory"]+set.SystemReserved["memory"]+set.EvictionHard["memory.available"] != ""
	})
}

// reserveArgs repeat the file's reserves where a user's flag, as for the CPU, would replace their whole map.
func (s Spec) reserveArgs(defaults kubeletconfig.KubeletConfiguration) (args []config.Arg) {
	for name, own := range map[string]map[string]string{"kube-reserved": defaults.KubeReserved, "system-reserved": defaults.SystemReserved} {
		if _, given := config.LastArg(s.Node.KubeletArgs, name); given && own != nil {
			args = append(args, config.Arg{Name: name, Merge: config.Prepend, Value: joinPairs(own, "=")})
		}
	}
	return args
}

func quantity(amount memory.Bytes) map[string]string {
	if amount < memory.MiB {
		return nil
	}
	return map[string]string{"memory": fmt.Sprintf("%dMi", amount/memory.MiB)}
}
