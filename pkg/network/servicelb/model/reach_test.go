package model

import (
	"fmt"
	"net/netip"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"skerry/pkg/nodemeta"
	"skerry/tests/mutate"
)

func TestAServiceIsServedOnlyIfAClientWouldGetAnAnswer(t *testing.T) {
	pod := []netip.AddrPort{netip.MustParseAddrPort("10.42.1.5:8080")}
	everywhere := func(r *Report) {
		for _, a := range r.Addresses {
			r.Blocked = append(r.Blocked, Socket{a.Addr, web})
		}
	}
	nothing := func(*Report) {}
	for name, c := range map[string]struct {
		server, agent func(*Report)
		want          string
	}{
		"all is well":                  {nothing, nothing, ""},
		"the backend refuses":          {nothing, func(r *Report) { r.Refusing = pod }, "backend-refuses"},
		"another node says so":         {func(r *Report) { r.Refusing = pod }, nothing, ""},
		"one node blocks":              {everywhere, nothing, ""},
		"both block":                   {everywhere, everywhere, "clients-blocked"},
		"only other nodes' are shut":   {nothing, func(r *Report) { r.ShutOff = pod }, ""},
		"the backend's node stops all": {nothing, func(r *Report) { r.ShutOff = pod; everywhere(r) }, "clients-blocked"},
		"the server does not hear it":  {func(r *Report) { r.Unheard = []string{"n001"} }, nothing, "backend-silent"},
		"an agent does not":            {nothing, func(r *Report) { r.Unheard = []string{"n001"} }, ""},
	} {
		w := newWorld(2)
		w.add("web", 1)
		w.nodes[0].Server = true
		for i, change := range []func(*Report){c.server, c.agent} {
			w.run(i)
			report := ReportOf(w.nodes[i])
			change(&report)
			w.nodes[i].Annotations = nodemeta.Encode(nodemeta.ServiceLB, report)
		}
		var got string
		for _, status := range Statuses(Services(w.services, w.slices), w.nodes, nil) {
			for _, outage := range status.Outages {
				got += string(outage.Code)
			}
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAServiceThatIsTooLargeFailsAlone(t *testing.T) {
	w := newWorld(1)
	for _, size := range []int32{maxPorts, 3000, 1} {
		service := w.add(fmt.Sprint("of-", size), 0)
		for i := int32(1); i < size; i++ {
			service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{Name: fmt.Sprint("p", i), Protocol: "UDP", Port: size + i})
		}
		service.Spec.Ports[0].Port = size
	}
	for name, want := range map[string]string{"of-16384": "too-large", "of-3000": "192.168.0.0", "of-1": "192.168.0.0"} {
		if got := w.status(name); got != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
	if sockets := w.run(0).Sockets(); len(sockets.Wide) != 3*3000 || len(sockets.Narrow) != 3 {
		t.Errorf("there are %d wide sockets and %d narrow ones", len(sockets.Wide), len(sockets.Narrow))
	}
}

func TestAnEndpointThatIsNoMachinesIsSetAside(t *testing.T) {
	for _, c := range [][2]string{
		{"FQDN", "127.0.0.1"}, {"FQDN", "10.42.0.5"}, {"FQDN", "a.test"}, {"IPv4", "169.254.1.1"}, {"IPv4", "0.0.0.0"},
		{"IPv4", "224.0.0.1"}, {"IPv6", "::ffff:10.42.0.5"}, {"IPv6", "fd00::1%lo"},
	} {
		w := newWorld(1)
		w.add("web", 0)
		w.slices[0].AddressType, w.slices[0].Endpoints[0].Addresses[0] = discoveryv1.AddressType(c[0]), c[1]
		if s := Services(w.services, w.slices)[0]; len(s.backends[web]) > 0 || len(s.SetAside) != 1 {
			t.Errorf("%v gives %v", c, s.backends)
		}
	}
}

func FuzzANodesReport(f *testing.F) {
	mutate.Add(f,
		`{"addresses": [{"address": "::ffff:1.2.3.4"}, {"address": "203.0.113.9", "behind": "::1"}], "ports": {"TCP": [80]}}`,
		`{"held": [{"protocol": "TCP", "port": 80, "addresses": [""]}], "returnPath": true, "blocked": [{}], "unheard": ["n000"]}`,
	)
	f.Fuzz(func(t *testing.T, report string) {
		w := newWorld(2)
		w.add("web", 0)
		w.nodes[1].Annotations = map[string]string{string(nodemeta.ServiceLB): report}
		if target, found := targetAt(w.run(0), "192.168.0.0", "192.168.0.9"); !found || len(target.Endpoints) != 1 {
			t.Errorf("the other node serves %v", target)
		}
		Statuses(Services(w.services, w.slices), w.nodes, nil)
	})
}
