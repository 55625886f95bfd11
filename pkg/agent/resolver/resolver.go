// Package resolver gives pods the host's real DNS resolvers, and follows them when they change.
// It never falls back to a public one.
package resolver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"skerry/pkg/atomicfile"
	"skerry/pkg/config"
	"skerry/pkg/datadir"
	"skerry/pkg/health"
	"skerry/pkg/latest"
	"skerry/pkg/lifecycle"
	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/plan"
	"skerry/pkg/nodeapi"
)

const (
	// File is the resolv.conf that the kubelet hands to pods.
	File = datadir.ResolverDir + "/resolv.conf"
	// forwardFile is imported by the Corefile.
	forwardFile = datadir.ResolverDir + "/host.forward"

	hostFile    = "/etc/resolv.conf"
	systemdFile = "/run/systemd/resolve/resolv.conf"
	// The C library uses no more.
	maxServers   = 3
	pollInterval = 2 * time.Second
)

var systemdStubs = []netip.Addr{netip.MustParseAddr("127.0.0.53"), netip.MustParseAddr("127.0.0.54")}

// Run keeps the pods' files in step with the host's, or with configured if that is set.
func Run(
	ctx context.Context, configured string, plans *latest.Value[plan.Plan], nodes *latest.Value[[]plan.Node],
	problems *health.Tracker, ready func(),
) error {
	for ; ctx.Err() == nil; lifecycle.Sleep(ctx, pollInterval) {
		chosen, trouble := choose(configured, plans.Get().Cluster, os.ReadFile)
		err := chosen.write()
		// Until the API is heard, the last names stay: CoreDNS could not reload without it.
		if known := nodes.Get(); err == nil && len(known) > 0 {
			err = atomicfile.Write(nodesFile, renderNodes(known), 0o644)
		}
		if err != nil {
			trouble = append(trouble, health.New("resolver-unwritable", "cannot give pods their resolvers: %v", err).Fix("make room in /run"))
		}
		problems.Set("resolver", trouble...)
		ready()
	}
	return nil
}

// Survey returns the choice that Run makes, and writes nothing.
func Survey(configured string, cluster config.Cluster) (nodeapi.Resolvers, []health.Problem) {
	chosen, trouble := choose(configured, cluster, os.ReadFile)
	return nodeapi.Resolvers{File: chosen.path, Listed: chosen.listed, Used: chosen.servers}, trouble
}

// resolvConf is a resolv.conf, with its other lines kept as they are.
type resolvConf struct {
	servers []netip.Addr
	other   []string
	// path is the file that it came from, and listed are all the servers there.
	path   string
	listed []netip.Addr
}

func choose(configured string, cluster config.Cluster, read func(string) ([]byte, error)) (resolvConf, []health.Problem) {
	path := cmp.Or(configured, hostFile)
	content, err := read(path)
	conf := parse(content)
	if configured == "" && slices.ContainsFunc(conf.servers, func(a netip.Addr) bool { return slices.Contains(systemdStubs, a) }) {
		path = systemdFile
		content, err = read(path)
		conf = parse(content)
	}
	conf.path, conf.listed = path, slices.Clone(conf.servers)
	conf.servers = slices.DeleteFunc(conf.servers, func(addr netip.Addr) bool { return !reachableFromPods(addr, cluster) })
	conf.servers = conf.servers[:min(len(conf.servers), maxServers)]
	if len(conf.servers) > 0 {
		return conf, nil
	}
	cause := fmt.Sprintf("%s names no resolver that pods can reach (it has %v)", path, conf.listed)
	if err != nil {
		cause = err.Error()
	}
	return conf, []health.Problem{health.New("no-resolver", "pods cannot look up names outside the cluster: %s", cause).
		Fix("set resolv-conf to a file that names a resolver by an address other than loopback")}
}

// reachableFromPods also rules out the cluster's own DNS, which would forward to itself.
func reachableFromPods(addr netip.Addr, cluster config.Cluster) bool {
	_, podsHaveFamily := ipfamily.Of(addr).Prefix(cluster.PodRanges)
	// Clouds put their resolvers at IPv4 link-local addresses, which the node routes.
	routed := addr.IsGlobalUnicast() || addr.Is4() && addr.IsLinkLocalUnicast()
	return podsHaveFamily && routed && addr.Zone() == "" && !slices.Contains(cluster.DNS, addr)
}

func parse(content []byte) resolvConf {
	var conf resolvConf
	for line := range strings.Lines(string(content)) {
		if comment := strings.IndexAny(line, "#;"); comment >= 0 {
			line = line[:comment]
		}
		fields := strings.Fields(line)
		if len(fields) < 2 {
			continue
		}
		switch fields[0] {
		case "nameserver":
			if addr, err := netip.ParseAddr(fields[1]); err == nil && !slices.Contains(conf.servers, addr.Unmap()) {
				conf.servers = append(conf.servers, addr.Unmap())
			}
		case "search", "domain", "options":
			conf.other = append(conf.other, strings.Join(fields, " "))
		}
	}
	return conf
}

func (c resolvConf) render() (resolv, forward string) {
	for _, server := range c.servers {
		resolv += "nameserver " + server.String() + "\n"
		forward += " " + netip.AddrPortFrom(server, 53).String()
	}
	for _, line := range c.other {
		resolv += line + "\n"
	}
	if forward == "" {
		return resolv, "# The host has no resolver that pods can reach.\n"
	}
	// In the host's order: a home resolver that is listed first knows names that the others lack.
	return resolv, "forward ." + forward + " {\n    policy sequential\n}\n"
}

func (c resolvConf) write() error {
	resolv, forward := c.render()
	return errors.Join(atomicfile.Write(File, []byte(resolv), 0o644), atomicfile.Write(forwardFile, []byte(forward), 0o644))
}
