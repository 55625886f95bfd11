// Package kubelet configures the child process that holds the kubelet and kube-proxy. Neither can be
// stopped in-process, so a change of their settings restarts it.
package kubelet

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"skerry/pkg/agent/containerd"
	"skerry/pkg/atomicfile"
	"skerry/pkg/config"
	"skerry/pkg/datadir"
	"skerry/pkg/lifecycle"
	"skerry/pkg/lifecycle/child"
	"skerry/pkg/localpath"
	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/plan"
	"skerry/pkg/pki"
	"skerry/pkg/upstream/cmdline"
)

// Name is the process's name.
const Name = "kubelet"

const defaultPort = 10250

// Spec is all that the kubelet and kube-proxy are told.
type Spec struct {
	Dir     datadir.Dir
	Node    config.Node
	Logging config.Logging
	Bind    netip.Addr
	Runtime containerd.Sockets
	// OnServer says that a control plane shares the machine.
	OnServer bool
	// Memory is filled in by the process itself.
	Memory Memory

	// From the plan.
	Internal  []netip.Addr
	DNS       []netip.Addr
	Domain    string
	PodRanges []netip.Prefix // the cluster's
	ProxyMode plan.ProxyMode // empty turns kube-proxy off
	// NFTables says that skerry's firewall does the work of the kubelet's iptables chains.
	NFTables bool
	// Path goes in front of the PATH on which both look for iptables.
	Path []string
	// Restarts is raised to restart the process with nothing else changed.
	Restarts int

	Kubelet, Proxy                    pki.Access
	ServingCert, ServingKey, ClientCA string
}

// DefaultRootDir is the kubelet's own.
const DefaultRootDir = "/var/lib/kubelet"

// RootDir returns where the kubelet keeps its pods' files.
func RootDir(node config.Node) string {
	if dir, given := config.LastArg(node.KubeletArgs, "root-dir"); given {
		return dir
	}
	return DefaultRootDir
}

// LocalAddr returns where this machine can connect to its own kubelet.
func LocalAddr(cfg config.Config) netip.AddrPort { return localAddr(cfg.Network.BindAddress, cfg.Node) }

// LocalAddr is as the function of that name.
func (s Spec) LocalAddr() netip.AddrPort { return localAddr(s.Bind, s.Node) }

func localAddr(addr netip.Addr, node config.Node) netip.AddrPort {
	port := uint16(defaultPort)
	for _, arg := range node.KubeletArgs {
		if parsed, err := strconv.ParseUint(arg.Value, 10, 16); err == nil && arg.Name == "port" {
			port = uint16(parsed)
		}
	}
	if !addr.IsValid() || addr.IsUnspecified() {
		addr = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	return netip.AddrPortFrom(addr, port)
}

// AwaitListening returns once the kubelet takes connections at its LocalAddr.
func AwaitListening(ctx context.Context, at netip.AddrPort) error {
	return lifecycle.Poll(ctx, 100*time.Millisecond, func() bool {
		conn, err := net.DialTimeout("tcp", at.String(), time.Second)
		return err == nil && conn.Close() == nil
	})
}

// Probe returns what asks the kubelet for its health. One whose health port is elsewhere never seems to have started,
// and so is never taken for hung.
func Probe(cfg config.Config) func(context.Context) error {
	port, _ := config.LastArg(cfg.Node.KubeletArgs, "healthz-port")
	return child.HTTPProbe(&http.Transport{}, "http://127.0.0.1:"+cmp.Or(port, "10248")+"/healthz")
}

// Env returns additions to the process's environment.
func (s Spec) Env() []string {
	// The kubelet must reach pods for their probes, and the API on loopback, with no proxy.
	return []string{child.Path(s.Path...), "NO_PROXY=*", "no_proxy=*"}
}

// WriteFiles writes the configuration and the kubeconfigs that the arguments name.
func (s Spec) WriteFiles() error {
	return errors.Join(
		s.writeConfig(),
		writeKubeconfig(s.kubeconfig("kubelet"), s.Kubelet),
		localpath.InstallGate(s.kubeconfig("kubelet")),
		writeKubeconfig(s.kubeconfig("kube-proxy"), s.Proxy),
	)
}

func (s Spec) kubeconfig(component string) string { return s.Dir.Agent("pki", component+".kubeconfig") }

func writeKubeconfig(path string, access pki.Access) error {
	content, err := access.Kubeconfig()
	if err != nil {
		return err
	}
	return atomicfile.Write(path, content, 0o600)
}

// KubeletArgs returns the kubelet's command line.
func (s Spec) KubeletArgs() []string {
	flags := cmdline.Flags{
		// Without a base file the kubelet keeps its old defaults, an open read-only port among them.
		"config":            s.defaultsFile(),
		"config-dir":        s.configDir(),
		"kubeconfig":        localpath.GatedKubeconfig,
		"hostname-override": s.Node.Name,
		"node-ip":           cmdline.List(s.Internal),
		// A server writes the Node's addresses; otherwise the kubelet would drop the external ones.
		"cloud-provider": "external",
	}
	if providers := s.Node.CredentialProviders; providers.Config != "" {
		flags["image-credential-provider-config"], flags["image-credential-provider-bin-dir"] = providers.Config, providers.BinDir
	}
	if len(s.Node.Taints) > 0 {
		flags["register-with-taints"] = strings.Join(s.Node.Taints, ",")
	}
	// A flag replaces the file's whole map, so an argument that is to add to one needs skerry's part as a flag too.
	defaults := s.defaults()
	pairs := map[string]string{
		"eviction-hard": joinPairs(defaults.EvictionHard, "<"), "eviction-minimum-reclaim": joinPairs(defaults.EvictionMinimumReclaim, "="),
	}
	for _, arg := range s.Node.KubeletArgs {
		if own := pairs[arg.Name]; arg.Merge != config.Replace && own != "" {
			flags[arg.Name] = own
		}
	}
	taken := func(arg config.Arg) bool { return isConfigSource(arg) || arg.Name == "node-labels" }
	return flags.Logging(s.Logging).With(slices.DeleteFunc(slices.Concat(s.Node.KubeletArgs, s.reserveArgs(defaults)), taken))
}

func joinPairs(pairs map[string]string, sign string) string {
	var texts []string
	for _, name := range slices.Sorted(maps.Keys(pairs)) {
		texts = append(texts, name+sign+pairs[name])
	}
	return strings.Join(texts, ",")
}

// Labels returns those of node-label, and of the argument node-labels. The kubelet gets neither.
func Labels(node config.Node) map[string]string {
	labels := map[string]string{}
	for _, arg := range node.KubeletArgs {
		for pair := range strings.SplitSeq(arg.Value, ",") {
			if name, value, isPair := strings.Cut(pair, "="); isPair && arg.Name == "node-labels" {
				labels[strings.TrimSpace(name)] = strings.TrimSpace(value)
			}
		}
	}
	maps.Copy(labels, node.Labels)
	return labels
}

// ProxyArgs returns kube-proxy's command line, or nil if it is off.
func (s Spec) ProxyArgs() []string {
	if s.ProxyMode == "" {
		return nil
	}
	var everywhere []netip.Prefix
	for _, prefix := range s.PodRanges {
		if s.ProxyMode == plan.ProxyNFTables { // It serves loopback only if that is named.
			everywhere = append(everywhere, ipfamily.Of(prefix.Addr()).Loopback())
		}
		everywhere = append(everywhere, netip.PrefixFrom(prefix.Addr(), 0).Masked())
	}
	flags := cmdline.Flags{
		"kubeconfig":        s.kubeconfig("kube-proxy"),
		"hostname-override": s.Node.Name,
		"proxy-mode":        string(s.ProxyMode),
		"cluster-cidr":      cmdline.List(s.PodRanges),
		// In nftables mode the default is the node's primary address alone.
		"nodeport-addresses":   cmdline.List(everywhere),
		"healthz-bind-address": "127.0.0.1",
		// kube-proxy would exit in a container, where these are read-only. widenTracking sets them.
		"conntrack-max-per-core":            "0",
		"conntrack-tcp-timeout-established": "0s",
		"conntrack-tcp-timeout-close-wait":  "0s",
	}
	if s.ProxyMode == plan.ProxyNFTables { // It writes only what has changed, so a change need not wait a second for others.
		flags["iptables-min-sync-period"] = "250ms"
	}
	return flags.With(s.Node.KubeProxyArgs)
}
