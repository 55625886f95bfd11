package config

import (
	"errors"
	"net/netip"
	"regexp"
	"testing"
)

func TestRangesFollowTheNodesFamily(t *testing.T) {
	ipv6 := []string{"cluster-cidr=fd00:42::/56", "service-cidr=fd00:43::/112", "cluster-dns=fd00:43::a", "flannel-ipv6-masq=true"}
	setup{v6Only: true}.gives(t, ipv6...)
	setup{yaml: "node-ip: 2001:db8::1,192.0.2.1"}.gives(t, ipv6...)
	setup{yaml: "service-cidr: fd00:43::/112"}.gives(t, ipv6...)
	setup{yaml: "node-ip: 192.0.2.1,2001:db8::1"}.gives(t, "cluster-cidr=10.42.0.0/16", "flannel-ipv6-masq=false")
	setup{yaml: "cluster-cidr: 2001:db8::/56,10.8.0.1/16"}.gives(t, "cluster-cidr=2001:db8::/56,10.8.0.0/16",
		"service-cidr=fd00:43::/112,10.43.0.0/16", "cluster-dns=fd00:43::a,10.43.0.10", "flannel-ipv6-masq=false")
	setup{yaml: "cluster-cidr: 2001:db8::/56\nflannel-ipv6-masq: true"}.gives(t, "flannel-ipv6-masq=true")
	setup{v6Only: true, yaml: "flannel-ipv6-masq: false"}.gives(t, "flannel-ipv6-masq=false")
}

func TestNodeMask(t *testing.T) {
	for text, want := range map[string]int{
		"10.0.0.0/8": 24, "10.42.0.0/16": 24, "10.42.0.0/22": 24, "10.42.0.0/24": 26, "10.42.0.0/26": 28,
		"fd00::/32": 48, "fd00::/48": 64, "fd00::/56": 64, "fd00::/60": 64, "fd00::/64": 72, "fd00::/112": 120,
	} {
		if got := (Cluster{}).NodeMask(netip.MustParsePrefix(text)); got != want {
			t.Errorf("%s: got /%d, want /%d", text, got, want)
		}
	}
	s := setup{yaml: "cluster-cidr: 10.42.0.0/16,fd00::/56\nkube-controller-manager-arg: [node-cidr-mask-size=22, node-cidr-mask-size-ipv6=60]"}
	s.gives(t, "kube-controller-manager-arg=node-cidr-mask-size-ipv4=22,node-cidr-mask-size-ipv6=60")
	if c := s.mustLoad(t).Config.Cluster; c.NodeMask(c.PodRanges[0]) != 22 || c.NodeMask(c.PodRanges[1]) != 60 {
		t.Errorf("the user's masks are lost: %+v", c)
	}
}

func TestRangeThatCannotWorkIsRefusedWithOneThatWould(t *testing.T) {
	suggestion := regexp.MustCompile(`(?:such as|write service-cidr:|; use) ([0-9a-f][0-9a-f.:/,]+[0-9a-f])`)
	for _, c := range []struct{ rest, key, value string }{
		{"", "cluster-cidr", "10.42.0.0/28"},
		{"", "cluster-cidr", "10.42.0.0"},
		{"", "cluster-cidr", "127.0.0.0/16"},
		{"", "cluster-cidr", "fd00:42::/120"},
		{"", "service-cidr", "fd00:43::/56"},
		{"", "service-cidr", "10.43.0.0/29"},
		{"", "service-cidr", "10.42.0.0/16"},
		{"cluster-cidr: 10.43.0.0/16", "service-cidr", "10.43.0.0/16"},
		{"cluster-cidr: 10.42.0.0/16,fd00:42::/56", "service-cidr", "10.9.0.0/16"},
		{"cluster-cidr: 10.42.0.0/16,fd00:42::/56", "service-cidr", "fd00:9::/112,10.9.0.0/16"},
		{"", "cluster-dns", "10.43.0.1"},
		{"service-cidr: 10.9.0.0/16", "cluster-dns", "10.43.0.10"},
	} {
		s := setup{yaml: c.key + ": " + c.value + "\n" + c.rest}
		s.refused(t, `^config.yaml:1: `+c.key)
		if _, err := s.load(t); err != nil {
			if better := suggestion.FindStringSubmatch(err.Error()); better == nil {
				t.Errorf("no value is suggested: %v", err)
			} else {
				setup{yaml: c.key + ": " + better[1] + "\n" + c.rest}.warned(t)
			}
		}
	}
}

func TestRangesAgainstEachOther(t *testing.T) {
	setup{yaml: "cluster-cidr: 2001:db8::/56\nservice-cidr: 2001:db8:0:1::/112"}.warned(t, `service-cidr .* inside cluster-cidr .*2001:db8:0:1::/64`)
	setup{yaml: "disable: coredns\ncluster-dns: 169.254.20.10"}.gives(t, "cluster-dns=169.254.20.10")
	setup{yaml: "servicelb-pool: fd00::/120\ndisable: servicelb"}.warned(t, `no effect`, `family`)
	for yaml, want := range map[string]string{
		"cluster-cidr: 10.1.0.0/16,10.2.0.0/16":            `at most one for IPv4`,
		"node-ip: 10.42.3.4":                               `node-ip 10.42.3.4 overlaps cluster-cidr`,
		"servicelb-pool: 10.43.0.0/24":                     `overlaps service-cidr`,
		"servicelb-pool: 192.0.2.0/24\nnode-ip: 192.0.2.1": `holds node-ip`,
		"kube-controller-arg: node-cidr-mask-size=12":      `from 16 to 29`,
		"kube-controller-arg: node-cidr-mask-size-ipv6=64": `family that cluster-cidr lacks`,
	} {
		setup{yaml: yaml}.refused(t, want)
	}
}

func TestCheckChange(t *testing.T) {
	stored := setup{}.mustLoad(t).Config.Cluster
	for yaml, want := range map[string][]string{
		"flannel-backend: host-gw\nservicelb-pool: 192.0.2.8/30": nil,
		"cluster-cidr: 10.40.0.0/14":                             nil,
		"cluster-cidr: 10.42.0.0/17":                             {`set cluster-cidr: 10.42.0.0/16`},
		"cluster-cidr: 10.50.0.0/16":                             {`cluster-cidr is 10.50.0.0/16`},
		"cluster-cidr: 10.42.0.0/16,fd00:42::/56":                {`set cluster-cidr`, `set service-cidr: 10.43.0.0/16,`},
		"service-cidr: 10.44.0.0/16":                             {`service-cidr`},
		"cluster-dns: 10.43.0.53":                                {`set cluster-dns: 10.43.0.10`},
		"cluster-dns: 10.43.0.53\ndisable: coredns":              nil,
	} {
		problems, _ := errors.AsType[Errors](setup{yaml: yaml}.mustLoad(t).Config.Cluster.CheckChange(stored))
		match(t, yaml, problems, want)
	}
}
