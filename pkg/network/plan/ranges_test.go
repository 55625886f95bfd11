package plan

import (
	"fmt"
	"testing"

	"skerry/pkg/config"
)

func TestARangeOnTheHostsOwnNetworkIsRefused(t *testing.T) {
	wantRejection(t, serverOn(only4, "eth0 10.42.7.5/24 >0.0.0.0/0"), "range-collision", "10.42.7.0/24", "eth0", "cluster-cidr: 10.52.0.0/16")
	wantRejection(t, serverOn(only4, lan4, "eth1 10.43.0.9/24", "eth2 10.52.0.1/24"), "range-collision", "service-cidr: 10.53.0.0/16")
	wantRejection(t, serverOn(only4, "eth0 10.1.2.3/8 >0.0.0.0/0"), "range-collision", "cluster-cidr: 172.31.0.0/16")
	wantRejection(t, agentOn(only6, "eth0 fd00:42::5/64"), "range-collision", "cluster-cidr: fd00:52::/56")
}

func TestRangeWarnings(t *testing.T) {
	otherCNI := serverOn(only4, lan4, "cilium_host:veth 10.42.0.77/32")
	otherCNI.Cluster.Backend = config.BackendNone
	running := serverOn(only4, lan4, "eth1 10.42.7.5/24")
	running.Previous, _ = mustCompute(t, serverOn(only4, lan4))

	for name, c := range map[string]struct {
		in   Inputs
		want string
	}{
		"a VPN's wider route":    {serverOn(only4, lan4, "tun0:tuntap 172.20.0.2/24 >10.0.0.0/8"), "range-covered,range-covered"},
		"a VPN's wider link":     {serverOn(only4, lan4, "tun0 10.8.0.2/8"), "range-covered,range-covered"},
		"a halved default route": {serverOn(only4, lan4, "tun0:tuntap 172.20.0.2/24 >0.0.0.0/1 >128.0.0.0/1"), ""},
		"an earlier run": {serverOn(only4, lan4+" >10.42.2.0/24", "cni0:bridge 10.42.0.1/24 >10.43.0.0/16",
			"flannel.1:vxlan 10.42.0.0/32 >10.42.1.0/24", "kube-ipvs0:dummy 10.43.0.1/32"), ""},
		"another CNI":          {otherCNI, ""},
		"a collision, running": {running, "range-collision"},
	} {
		if _, warnings := mustCompute(t, c.in); codesOf(warnings) != c.want {
			t.Errorf("%s: got %v, want %q", name, warnings, c.want)
		}
	}
}

func TestServiceRangesGetARouteWhereTheHostHasNone(t *testing.T) {
	p, _ := mustCompute(t, serverOn(first4, lan4, "cni0:bridge >fd00:43::/112"))
	if got := fmt.Sprint(p.ServiceRoutes); got != "[fd00:43::/112]" {
		t.Errorf("got %s", got)
	}
}
