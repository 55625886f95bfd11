package status

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/datadir"
	"skerry/pkg/diag/screen"
	"skerry/pkg/network/ipfamily"
	"skerry/pkg/network/plan"
	"skerry/pkg/network/servicelb/model"
	"skerry/pkg/nodeapi"
	"skerry/pkg/nodemeta"
)

func at(addr string, port uint16) model.Socket {
	return model.Socket{Addr: netip.MustParseAddr(addr), Port: model.Port{Protocol: corev1.ProtocolTCP, Number: port}}
}

func only(ranges ...string) model.Sources {
	sources := model.Sources{Restricted: true}
	for _, text := range ranges {
		sources.Ranges = append(sources.Ranges, netip.MustParsePrefix(text))
	}
	return sources
}

func wantPorts(t *testing.T, node nodeapi.Status, want ...string) {
	t.Helper()
	var got []string
	for _, p := range Ports(node) {
		got = append(got, fmt.Sprint(p.Number, p.Addrs, p.Clients, p.Held))
	}
	if !slices.Equal(got, want) {
		t.Errorf("the ports are %q, want %q", got, want)
	}
}

func TestAServicesPortSaysWhoCanReachIt(t *testing.T) {
	for _, c := range []struct {
		sources         model.Sources
		inside, outside int
		want            string
	}{
		{model.Sources{}, 1, 1, "anyone"}, {model.Sources{}, 0, 0, "nobody"},
		{model.Sources{}, 1, 0, "this node and its pods"},
		{only("10.0.0.0/8", "fd00::/8"), 1, 1, "10.0.0.0/8"}, {only("fd00::/8"), 1, 1, "nobody"},
	} {
		target := func(endpoints int) model.Target {
			return model.Target{Family: ipfamily.IPv4, Sources: c.sources, Endpoints: make([]model.Endpoint, endpoints)}
		}
		wantPorts(t, nodeapi.Status{Balancer: model.State{
			Targets: map[string]model.Target{"in": target(c.inside), "out": target(c.outside)},
			Frontends: []model.Frontend{
				{Socket: at("192.0.2.1", 80), Inside: "in", Outside: "out"},
				{Socket: at("192.0.2.9", 80), Inside: "in"},
				{Socket: at("192.0.2.2", 80), Inside: "in", Outside: "out"},
			},
		}}, "80 [192.0.2.1 192.0.2.2] ["+c.want+"] false")
	}
}

func TestNodePortsHostPortsAndHeldPortsAreListedOnceByNumber(t *testing.T) {
	reserved := func(addr string, port uint16, holder string) model.Reservation {
		return model.Reservation{Socket: at(addr, port), Holder: model.Holder{Name: holder}}
	}
	limit := func(port uint16, sources model.Sources, narrowed bool) model.Limit {
		sockets := []model.Socket{at("0.0.0.0", port)}
		return model.Limit{
			Entrance: model.NodePorts, Family: ipfamily.IPv4, Sockets: sockets, Sources: sources, Narrowed: narrowed,
		}
	}
	held := func(node string, port uint16) plan.Node {
		report := model.Report{Held: []model.Held{{Port: at("::", port).Port}}}
		return plan.Node{Name: node, Annotations: nodemeta.Encode(nodemeta.ServiceLB, report)}
	}
	wantPorts(t, nodeapi.Status{
		Plan: plan.Plan{NodeName: "self"}, Nodes: []plan.Node{held("self", 443), held("other", 444)},
		Limits: []model.Limit{limit(30001, only("10.0.0.0/8"), false), limit(30002, model.Sources{}, true)},
		API: &nodeapi.API{Reserved: []model.Reservation{
			reserved("0.0.0.0", 30000, "NodePort a"), reserved("::", 30000, "NodePort a"),
			reserved("::", 10250, "kubelet"),
			reserved("0.0.0.0", 30001, "NodePort b"), reserved("0.0.0.0", 30002, "NodePort c"),
			reserved("192.0.2.1", 53, "hostPort d"),
		}},
	}, "53 [192.0.2.1] [anyone] false", "443 [] [nobody] true", "30000 [] [anyone] false",
		"30001 [] [10.0.0.0/8] false", "30002 [] [nobody] false")
}

func TestAStatusSaysWhenTheNodeIsDownOrTheAPISilent(t *testing.T) {
	for name, c := range map[string]struct {
		node          nodeapi.Status
		down, partial bool
	}{
		"new":       {},
		"stopped":   {node: nodeapi.Status{Joined: true}, down: true},
		"healthy":   {node: nodeapi.Status{Joined: true, Started: time.Now(), API: &nodeapi.API{}}},
		"cut off":   {node: nodeapi.Status{Joined: true, Started: time.Now()}, partial: true},
		"agentless": {node: nodeapi.Status{Joined: true, Started: time.Now(), Agentless: true}},
	} {
		c.node.DataDir = datadir.Dir(t.TempDir())
		status := Of(c.node)
		var shown strings.Builder
		Print(screen.New(&shown), status)
		if status.Partial != c.partial || strings.Contains(shown.String(), "not-running") != c.down {
			t.Errorf("%s is partial: %v, and shows\n%s", name, status.Partial, &shown)
		}
		text, err := json.Marshal(status)
		for _, list := range []string{
			"internal", "external", "pods", "peers", "tunnels", "ports", "certificates", "problems",
		} {
			if !strings.Contains(string(text), `"`+list+`":[`) {
				t.Errorf("%s has no list of %s: %s, %v", name, list, text, err)
			}
		}
	}
}
