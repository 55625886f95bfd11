package doctor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"skerry/pkg/atomicfile"
	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/network/sysctl"
)

// feature is a kernel module that the node needs.
type feature struct {
	module, purpose string
	// missing says what shows that the running kernel lacks it. It is empty if nothing does.
	missing string
	// onDemand is true if missing only shows that it is not loaded yet.
	onDemand bool
}

func (e exam) features() []feature {
	unless := func(present bool, evidence string) string {
		if present {
			return ""
		}
		return evidence
	}
	noSysctl := func(key sysctl.Key) string { return unless(sysctl.Get(key) != "", "there is no sysctl "+key.String()) }
	filesystems, err := os.ReadFile("/proc/filesystems")
	all := []feature{
		{"nf_conntrack", "Services", noSysctl("net/netfilter/nf_conntrack_max"), true},
		{"nf_tables", "keeping clients' addresses", unless(e.facts.Firewall.NFTables, "the kernel does not answer a request for its nftables"), false},
	}
	if e.Snapshotter == "overlayfs" && err == nil {
		all = append(all, feature{"overlay", "containers' files", unless(slices.Contains(strings.Fields(string(filesystems)), "overlay"), "/proc/filesystems has no overlay"), true})
	}
	backend := e.Plan.Cluster.Backend
	if backend == config.BackendNone {
		return all
	}
	links := []netlink.Link{
		&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "a"}, PeerName: "b"},
		&netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "c"}},
	}
	if backend == config.BackendVXLAN || e.Plan.Cluster.Enabled(config.ServiceLB) {
		links = append(links, &netlink.Vxlan{LinkAttrs: netlink.LinkAttrs{Name: "d"}, VxlanId: 1})
	}
	for _, kind := range unsupported(links) {
		all = append(all, feature{kind, "the pod network", "the kernel cannot make a " + kind + " device", false})
	}
	return append(all, feature{"br_netfilter", "Services between pods of one node", noSysctl("net/bridge/bridge-nf-call-iptables"), true})
}

// unsupported tries to make links in a network namespace that ends with the attempt, and returns
// the kinds that the kernel does not know.
func unsupported(links []netlink.Link) []string {
	result := make(chan []string)
	go func() {
		runtime.LockOSThread()
		own, err := os.Open("/proc/thread-self/ns/net")
		if err != nil {
			result <- nil
			return
		}
		defer func() { _ = own.Close() }() // It is only read.
		var kinds []string
		if unix.Unshare(unix.CLONE_NEWNET) == nil {
			for _, link := range links {
				if errors.Is(netlink.LinkAdd(link), unix.EOPNOTSUPP) {
					kinds = append(kinds, link.Type())
				}
			}
			// The thread may be the process's first, whose namespace /proc/self shows. It stays locked in any case.
			_ = unix.Setns(int(own.Fd()), unix.CLONE_NEWNET) // A locked thread is never used again.
		}
		result <- kinds
	}()
	return <-result
}

func (e exam) kernelFeatures(context.Context) (findings []health.Finding) {
	if e.Agentless {
		return nil
	}
	release := e.facts.Firewall.Kernel
	installed, _ := os.ReadFile("/lib/modules/" + release + "/modules.dep") // Without it no module can be loaded.
	for _, f := range e.features() {
		loadable := strings.Contains(string(installed), "/"+f.module+".ko")
		if f.missing == "" || f.onDemand && loadable && !e.Running() {
			continue
		}
		findings = append(findings, health.Finding{
			Problem: health.New(codeKernel, "the kernel lacks %s, which is needed for %s", f.module, f.purpose).
				Fix("load the module; if there is none, install %s, or reboot into a kernel that has it", sysctl.ModulePackage(release)),
			Evidence: []string{f.missing}, Commands: []string{"modprobe " + f.module},
		})
	}
	return findings
}

const cgroupRoot = "/sys/fs/cgroup"

// cgroups leaves the memory controller to the start's own check.
func (e exam) cgroups(context.Context) []health.Finding {
	unified, err := os.ReadFile(cgroupRoot + "/cgroup.controllers")
	evidence := fmt.Sprintf("%s/cgroup.controllers has: %s", cgroupRoot, strings.TrimSpace(string(unified)))
	missing := slices.DeleteFunc([]string{"cpu", "cpuset", "pids"}, func(controller string) bool {
		return atomicfile.Exists(cgroupRoot+"/"+controller+"/cgroup.procs") ||
			slices.Contains(strings.Fields(string(unified)), controller)
	})
	if len(missing) == 0 || e.Agentless {
		return nil
	}
	finding := health.Finding{
		Problem: health.New(codeCgroup, "the kubelet needs the cgroup controllers %s", strings.Join(missing, ", ")).
			Fix("take cgroup_disable off the kernel's command line; in a container, have the host delegate them"),
		Evidence: []string{evidence},
	}
	if err != nil {
		finding.Evidence, finding.Remedy = []string{"nothing is mounted for them under " + cgroupRoot}, "mount them, and have that done at each boot"
		for _, controller := range missing {
			finding.Commands = append(finding.Commands, fmt.Sprintf("mkdir -p %s/%s && mount -t cgroup -o %[2]s cgroup %[1]s/%[2]s", cgroupRoot, controller))
		}
	}
	return []health.Finding{finding}
}
