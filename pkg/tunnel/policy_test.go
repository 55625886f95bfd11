package tunnel

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/config"
)

var modes = []config.EgressMode{config.EgressDisabled, config.EgressAgent, config.EgressPod, config.EgressCluster}

func addrs(texts ...string) (list []netip.Addr) {
	for _, text := range texts {
		list = append(list, netip.MustParseAddr(text))
	}
	return list
}

func to(t testing.TB, text string) Destination {
	t.Helper()
	d, err := ParseDestination(text)
	if err != nil {
		t.Fatal(err)
	}
	return d
}

func always(mode config.EgressMode) func(string) config.EgressMode {
	return func(string) config.EgressMode { return mode }
}

func twoSites() []Site {
	return []Site{
		{Name: "agent", Addrs: addrs("192.168.1.11", "2001:db8::11"), KubeletPort: 10250, HostPorts: []uint16{8443},
			PodRanges: []netip.Prefix{netip.MustParsePrefix("10.42.1.0/24")}},
		{Name: "server", Addrs: addrs("192.168.1.10"), KubeletPort: 10250, HostPorts: []uint16{8443},
			PodRanges: []netip.Prefix{netip.MustParsePrefix("10.42.0.0/24")}},
	}
}

func TestEachModeTunnelsWhatTheManualSays(t *testing.T) {
	for destination, want := range map[string]string{ // disabled, agent, pod, cluster
		"agent:10250": "-TTT", "192.168.1.11:10250": "-TTT", "[2001:db8::11]:10250": "-TTT",
		"10.42.1.5:443": "--TT", "192.168.1.11:8443": "--TT", "192.168.1.11:22": "---T",
		"agent:22": "----", "192.168.1.99:443": "----", "example.test:443": "----",
		"server:10250": "----", "10.42.0.5:443": "----", "192.168.1.10:8443": "----",
	} {
		for i, mode := range modes {
			path, err := decide(twoSites(), "server", always(mode), to(t, destination))
			if err != nil || path.tunneled != (want[i] == 'T') {
				t.Errorf("%s in mode %s: tunneled %v, %v", destination, mode, path.tunneled, err)
			}
		}
	}
}

func TestANodeCannotAttractAnothersTraffic(t *testing.T) {
	greedy := Site{Name: "greedy", KubeletPort: 10250, Addrs: addrs("192.168.1.10", "192.168.1.11", "10.42.1.5"), PodAddrs: addrs("10.42.1.6")}
	sites := append([]Site{greedy}, twoSites()...)
	for destination, want := range map[string]string{
		"agent:10250": "agent", "greedy:10250": "greedy", "10.42.1.5:443": "agent", "10.42.1.6:443": "agent", "192.168.1.10:8443": "server",
	} {
		if path, err := decide(sites, "server", always(config.EgressCluster), to(t, destination)); err != nil || path.site.Name != want {
			t.Errorf("%s goes to %q, %v", destination, path.site.Name, err)
		}
	}
	_, err := decide(sites, "server", always(config.EgressCluster), to(t, "192.168.1.11:8443"))
	if !strings.Contains(fmt.Sprint(err), "ambiguous: the nodes agent and greedy") {
		t.Errorf("a shared address gave %v", err)
	}
}

func TestAReusedPodAddressGoesToItsNewNode(t *testing.T) {
	podAt := func(phase corev1.PodPhase) []*corev1.Pod {
		return []*corev1.Pod{{Status: corev1.PodStatus{Phase: phase, PodIPs: []corev1.PodIP{{IP: "172.16.0.5"}}}}}
	}
	sites := []Site{Site{Name: "old"}.WithPods(podAt(corev1.PodSucceeded)), Site{Name: "new"}.WithPods(podAt(corev1.PodRunning))}
	if path, err := decide(sites, "", always(config.EgressPod), to(t, "172.16.0.5:443")); err != nil || path.site.Name != "new" {
		t.Errorf("it goes to %q, %v", path.site.Name, err)
	}
}

func TestAnExternalAddressIsDialledInside(t *testing.T) {
	offer := Offer{Mode: config.EgressCluster, Internal: addrs("192.168.1.11"), Site: Site{Name: "a", Addrs: addrs("192.168.1.11", "203.0.113.11")}}
	if got, err := offer.admit(to(t, "203.0.113.11:8443")); err != nil || got.String() != "192.168.1.11:8443" {
		t.Errorf("got %s, %v", got, err)
	}
}

// What the server tunnels to a node, that node admits; and what a node admits, the server tunnels
// to it, unless another node has the same address.
func TestBothEndsAgreeForAnyCluster(t *testing.T) {
	random := rand.New(rand.NewPCG(6, 6))
	anyAddr := func() netip.Addr {
		return netip.AddrFrom4([4]byte{10, byte(random.IntN(2)), byte(random.IntN(5)), byte(random.IntN(3))})
	}
	anyPort := func() uint16 { return []uint16{22, 8443, 10250, 10260}[random.IntN(4)] }
	tunneled := 0
	for range 2000 {
		var sites []Site
		modeOf := map[string]config.EgressMode{}
		for i := range 1 + random.IntN(5) {
			sites = append(sites, Site{
				Name: fmt.Sprint("n", i), Addrs: []netip.Addr{anyAddr(), anyAddr()}, KubeletPort: anyPort(), HostPorts: []uint16{anyPort()},
				PodRanges: []netip.Prefix{netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 1, byte(i), 0}), 24)}, PodAddrs: []netip.Addr{anyAddr()},
			})
			modeOf[sites[i].Name] = modes[random.IntN(len(modes))]
		}
		d := Destination{Addr: anyAddr(), Port: anyPort()}
		if random.IntN(4) == 0 {
			d = Destination{Name: fmt.Sprint("n", random.IntN(6)), Port: anyPort()}
		}
		path, _ := decide(sites, "n0", func(node string) config.EgressMode { return modeOf[node] }, d) // Rejections count.
		owners := 0
		for _, site := range sites {
			if site.classify(d) != elsewhere {
				owners++
			}
		}
		for _, site := range sites[1:] {
			_, rejection := Offer{Mode: modeOf[site.Name], Site: site}.admit(d)
			sent := path.tunneled && path.site.Name == site.Name
			if sent {
				tunneled++
			}
			if sent && rejection != nil || !sent && rejection == nil && owners == 1 {
				t.Fatalf("%s: sent to %s: %v, refused: %v; sites %+v", d, site.Name, sent, rejection, sites)
			}
		}
	}
	if tunneled < 100 {
		t.Errorf("only %d cases went through a tunnel", tunneled)
	}
}
