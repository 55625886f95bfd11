package config

import (
	"errors"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"skerry/pkg/health"
	"skerry/pkg/ignored"
)

var argPattern = regexp.MustCompile(`^-{0,2}([A-Za-z0-9](?:[\w.-]*[A-Za-z0-9])?)(?:([+-]?)=(.*))?$`)

func parseArg(text string) (Arg, error) {
	match := argPattern.FindStringSubmatch(text)
	if match == nil {
		return Arg{}, errors.New("write one name=value an item, with no space before the =")
	}
	arg := Arg{Name: strings.ReplaceAll(match[1], "_", "-"), Merge: Merge(match[2]), Value: match[3]}
	if !strings.Contains(text, "=") {
		arg.Value = "true"
	}
	return arg, nil
}

func (a Arg) String() string { return a.Name + string(a.Merge) + "=" + a.Value }

// component is an upstream program that takes pass-through arguments, under the key NAME-arg.
type component struct {
	name string
	// planned maps its flags to the keys that decide them. An argument may only repeat the key's value.
	planned map[string]string
	// fixed maps the flags that no key decides to the values that an argument may give them.
	fixed map[string][]string
}

var components = []component{
	{
		name: "kubelet",
		planned: map[string]string{
			"node-ip": "node-ip", "hostname-override": "node-name", "address": "bind-address",
			"cluster-dns": "cluster-dns", "cluster-domain": "cluster-domain", "pod-cidr": "cluster-cidr",
			"container-runtime-endpoint": "container-runtime-endpoint",
		},
		fixed: map[string][]string{"cloud-provider": {"external"}, "kubeconfig": nil},
	},
	{
		name:    "kube-proxy",
		planned: map[string]string{"cluster-cidr": "cluster-cidr", "hostname-override": "node-name", "bind-address": "node-ip"},
		fixed:   map[string][]string{"proxy-mode": {"nftables", "iptables", "ipvs"}, "kubeconfig": nil, "config": nil},
	},
	{
		name: "kube-apiserver",
		planned: map[string]string{
			"secure-port": "https-listen-port", "bind-address": "bind-address", "advertise-address": "advertise-address",
			"service-cluster-ip-range": "service-cidr", "service-node-port-range": "service-node-port-range",
			"egress-selector-config-file": "egress-selector-mode",
		},
		fixed: map[string][]string{"etcd-servers": nil},
	},
	{
		name:    "kube-controller-manager",
		planned: map[string]string{"cluster-cidr": "cluster-cidr", "service-cluster-ip-range": "service-cidr"},
		fixed:   map[string][]string{"allocate-node-cidrs": {"true"}, "kubeconfig": nil},
	},
	{name: "kube-scheduler", fixed: map[string][]string{"kubeconfig": nil}},
}

func (l *loader) checkArgs() {
	for _, c := range components {
		name := c.name + "-arg"
		items := l.items(name)
		if len(items) == 0 || len(items) > maxItems || !keysByName[name].suits(l.config.Role) {
			continue
		}
		var known []string
		if l.in.FlagNames != nil {
			known = l.in.FlagNames(c.name)
		}
		for _, it := range items {
			if arg, err := parseArg(it.text); err == nil {
				l.checkArg(c, known, arg, it.at)
			}
		}
	}
}

func (l *loader) checkArg(c component, known []string, arg Arg, at origin) {
	if owner, planned := c.planned[arg.Name]; planned {
		k := keysByName[owner]
		value := display(k.value.get(&l.config))
		everywhere := owner == "bind-address" && value == "" && (arg.Value == "0.0.0.0" || arg.Value == "::")
		if everywhere || (arg.Merge == Replace && strings.TrimPrefix(arg.Value, "unix://") == value && value != "") {
			return
		}
		if value != "" {
			value = " (" + value + ")"
		}
		problem := health.New(codeConflict, "%s-arg %s contradicts %s%s, which decides this for all components", c.name, quote(arg.String()), owner, value)
		if k.suits(l.config.Role) {
			l.fail(at, problem.Fix("remove the argument, and set %s", owner))
		} else {
			l.fail(at, problem.Fix("remove the argument, and set %s on the server", owner))
		}
		return
	}
	if allowed, fixed := c.fixed[arg.Name]; fixed && (arg.Merge != Replace || !slices.Contains(allowed, arg.Value)) {
		problem := health.New(codeConflict, "%s-arg %s contradicts how skerry runs %[1]s", c.name, quote(arg.String())).Fix("remove the argument")
		if len(allowed) > 0 {
			problem = problem.Fix("remove the argument, or give it %s", strings.Join(allowed, " or "))
		}
		l.fail(at, problem)
		return
	}
	if len(known) > 0 && !slices.Contains(known, arg.Name) {
		problem := health.New(codeValue, "%s-arg: %[1]s has no flag %s", c.name, quote(arg.Name)).Fix("remove the argument")
		if near, ok := ignored.Nearest(arg.Name, known); ok {
			problem = problem.Fix("did you mean %s?", near)
		}
		l.fail(at, problem)
	}
}

const nodeMaskFlag = "node-cidr-mask-size"

// adoptNodeMasks makes a node mask among the controller manager's arguments a cluster setting,
// and names it by its family, the one form that upstream takes in every cluster.
func (l *loader) adoptNodeMasks() {
	c, at := &l.config.Cluster, l.where("kube-controller-manager-arg")
	for i := range l.config.Control.ControllerArgs {
		arg := &l.config.Control.ControllerArgs[i]
		suffix, isMask := strings.CutPrefix(arg.Name, nodeMaskFlag)
		if !isMask || !slices.Contains([]string{"", "-ipv4", "-ipv6"}, suffix) {
			continue
		}
		is4 := suffix == "-ipv4" || (suffix == "" && c.PodRanges[0].Addr().Is4())
		index := slices.IndexFunc(c.PodRanges, func(p netip.Prefix) bool { return p.Addr().Is4() == is4 })
		if index < 0 {
			l.fail(at, health.New(codeConflict, "kube-controller-manager-arg %s is for an IP family that cluster-cidr lacks", arg.Name).Fix("remove the argument"))
			continue
		}
		pods := c.PodRanges[index]
		field, family, longest := &c.NodeMaskIPv4, "-ipv4", 29
		if !is4 {
			field, family, longest = &c.NodeMaskIPv6, "-ipv6", min(124, pods.Bits()+maxIPv6NodeBits)
		}
		mask, err := between(pods.Bits(), longest)(arg.Value)
		if err != nil {
			l.fail(at, health.New(codeConflict, "kube-controller-manager-arg %s does not fit cluster-cidr %s", quote(arg.String()), pods).Fix("%v", err))
			continue
		}
		*field, *arg = mask, Arg{Name: nodeMaskFlag + family, Value: strconv.Itoa(mask)}
	}
}
